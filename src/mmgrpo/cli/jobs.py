"""`mmgrpo jobs`, `logs`, `cancel` and `fetch`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmgrpo.cli import options

if TYPE_CHECKING:
    from mmgrpo.cloud.manage import JobSummary

NEWEST_JOBS = 20
Job = Annotated[str, typer.Argument(metavar="JOB", help="The job's name, or its id on the platform.")]


def jobs_command(
    show_all: Annotated[bool, typer.Option("--all", help=f"List all jobs, not only the newest {NEWEST_JOBS}.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the jobs that were submitted from this machine, with their states."""
    from mmgrpo.cloud.manage import summarize
    from mmgrpo.cloud.record import all_records

    records = all_records()
    summaries = summarize(records if show_all else records[:NEWEST_JOBS])
    if as_json:
        typer.echo(json.dumps([asdict(summary) for summary in summaries], indent=2))
    elif summaries:
        _print_table(summaries)
    else:
        typer.echo("No job has been submitted from this machine.")
    for summary in summaries:
        if summary.problem:
            typer.echo(f"Warning: The state of {summary.name} is unknown: {summary.problem}", err=True)


def logs_command(
    job: Job,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")] = False,
) -> None:
    """Print a job's output."""
    from mmgrpo.cloud.manage import show_logs
    from mmgrpo.cloud.record import require_record

    show_logs(require_record(job), follow)


def cancel_command(job: Job) -> None:
    """Let a job save, and then end it. Submit it again under the same --name to resume."""
    from mmgrpo.cloud.manage import cancel
    from mmgrpo.cloud.record import require_record

    cancel(require_record(job), options.printer())


def fetch_command(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A job's name, or a run's URL or folder.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty folder, or an earlier copy of this run.")],
    everything: Annotated[bool, typer.Option("--all", help="Copy the checkpoints too.")] = False,
) -> None:
    """Copy a run's model, report, metrics and logs to this machine, without its checkpoints."""
    from mmgrpo.cloud.manage import fetch

    folder = fetch(run, out, everything, options.printer(to_stderr=True))
    typer.echo(f"The run is in {folder}")
    for title, path in (("model", folder / "model"), ("report", folder / "report.html")):
        if path.exists():
            typer.echo(f"The {title} is in {path}")


def _print_table(summaries: list["JobSummary"]) -> None:
    rows = [("NAME", "PLATFORM", "ID", "SUBMITTED", "STATE", "PROGRESS", "RUN")]
    for job in summaries:
        rows.append((job.name, job.platform, job.id or "-", job.submitted_at, job.state, job.progress or "-", job.run))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
