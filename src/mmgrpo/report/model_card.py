"""README.md beside exported weights. It may be published, so it names the user's files without their folders."""

import re
from pathlib import Path
from typing import Any

from mmgrpo.files import write_atomically
from mmgrpo.report import wording
from mmgrpo.report.record import RunRecord
from mmgrpo.report.verdict import judge_run
from mmgrpo.settings.paths import hub_dataset, moved_paths
from mmgrpo.settings.yaml_text import format_yaml


def write_model_card(run: RunRecord, model: Path, step: int) -> None:
    """One that is there stays: the user may have added to it."""
    if not (model / "README.md").exists():
        write_atomically(model / "README.md", _card(run, step).encode(errors="replace"))


def _card(run: RunRecord, step: int) -> str:
    def short(name: str) -> str:
        return Path(name).name if name.startswith("/") else name

    base, data = (str(run.manifest.get(name, "unknown")) for name in ("model", "data"))
    settings = {name: value for name, value in run.settings.items() if value not in (None, {}) and name != "run_dir"}
    settings |= moved_paths(settings, short) | {"model": short(base)}
    about: dict[str, Any] = {"library_name": "transformers", "pipeline_tag": "image-text-to-text"}
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", base):
        about |= {"base_model": base, "base_model_relation": "finetune"}
    if dataset := hub_dataset(data):
        about["datasets"] = [dataset[0]]
    versions = {name: version for name, version in run.manifest.get("versions", {}).items() if version}
    return f"""\
---
{format_yaml(about | {"tags": ["grpo", "mmgrpo"]})}---

# {_text(run.name)}

{_text(short(base))}, trained with GRPO on {_text(short(data))} for {step:,} steps, by mmgrpo. The base model's licence
and limits apply.

## Scores

{_scores(run)}

## Settings

{_indented(settings)}
## Versions

{_indented(versions)}"""


def _scores(run: RunRecord) -> str:
    verdict, lines = judge_run(run), []
    if verdict.scores:
        lines += [f"The mean reward of greedy replies to {verdict.rows:,} held-out rows.", ""]
        lines += ["| | Score | 95% interval |", "|---|---|---|"]
        lines += [
            f"| Step {s.step:,} | {s.estimate.mean:.3f} | {wording.interval(s.estimate)} |" for s in verdict.scores
        ]
        if change := verdict.change:
            lines.append(f"| Change, paired | {change.mean:+.3f} | {wording.interval(change, '+')} |")
        if baseline := run.baseline:
            lines.append(f"| Always answering {_text(baseline.answer[:60])} | {baseline.score:.3f} | |")
        lines.append("")
    return "\n".join([*lines, " ".join([verdict.headline, *map(_text, verdict.remarks)])])


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(text.split()))


def _indented(values: dict[str, Any]) -> str:
    """Not a fence, which the user's text could close."""
    return "".join(f"    {line}\n" for line in format_yaml(values).splitlines())
