# scripts/site builds this. manual/hooks.py adds the README and the examples to the pages in docs/.
site_name: mmgrpo
strict: true
# With plain file names, the built site also opens from a folder.
use_directory_urls: false
hooks: [manual/hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false # Material would load its fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
plugins: [search]
markdown_extensions:
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
nav:
  - Home: index.md
  - Getting started:
      - tutorial.md
      - install.md
      - first-steps.md
      - choosing.md
      - evidence.md
  - Data:
      - data.md
      - files.md
      - mixtures.md
      - video.md
  - Rewards:
      - rewards.md
      - judge.md
      - grounding.md
      - episodes.md
  - Training:
      - models.md
      - algorithms.md
      - dynamic-sampling.md
      - runs.md
      - report.md
      - using-the-model.md
      - python.md
  - Containers and clouds:
      - image.md
      - cloud/README.md
      - Platforms:
          - cloud/skypilot.md
          - cloud/kubernetes.md
          - cloud/rayjob.md
          - cloud/slurm.md
          - cloud/aws-batch.md
          - cloud/hf-jobs.md
      - storage.md
      - hub.md
      - nodes.md
  - When things go wrong:
      - breakdowns.md
      - troubleshooting.md
  - Reference:
      - settings.md
      - commands.md
      - api.md
  - The project:
      - demo.md
      - performance.md
      - versions.md
      - architecture.md
      - contributing.md
