"""MkDocs hooks that add the README and the examples to the site, so that links work there and in the repository."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
# The target of a Markdown link to another file, without its anchor.
LINK_TARGET = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_config(config: MkDocsConfig) -> None:
    """Adds each example to the navigation."""
    examples = [_site_path(page) for page in sorted(ROOT.glob("examples/*/README.md"))]
    config.nav = [*(config.nav or []), {"Examples": examples}]


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Adds the pages from outside docs/, and each file outside docs/ that a page links to."""
    paths = {ROOT / "README.md", *ROOT.glob("examples/*/README.md")}
    for page in [*paths, *ROOT.glob("docs/**/*.md")]:
        paths.update((page.parent / target).resolve() for target in LINK_TARGET.findall(page.read_text()))
    for path in sorted(paths):
        if path.is_file() and not path.is_relative_to(ROOT / "docs"):
            files.append(File.generated(config, _site_path(path), abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Page, **_others: object) -> str:
    """Turns each link's path in the repository into its path in the site."""
    folder = Path(page.file.abs_src_path or "").parent

    def in_the_site(link: re.Match[str]) -> str:
        target = _site_path((folder / link[0]).resolve())
        return posixpath.relpath(target, posixpath.dirname(page.file.src_uri))

    return LINK_TARGET.sub(in_the_site, markdown)


def _site_path(path: Path) -> str:
    name = path.relative_to(ROOT).as_posix()
    return "index.md" if name == "README.md" else name.removeprefix("docs/")
