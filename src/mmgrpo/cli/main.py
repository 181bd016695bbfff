"""The mmgrpo command. Each command imports its work when it runs, so that --help is quick."""

import sys
from collections.abc import Callable
from contextlib import suppress

import typer

from mmgrpo.cli import data
from mmgrpo.cli.acceptance import acceptance_command
from mmgrpo.cli.ask import ask_command
from mmgrpo.cli.config import config_command
from mmgrpo.cli.diagnose import diagnose_command
from mmgrpo.cli.doctor import doctor_command
from mmgrpo.cli.evaluate import evaluate_command
from mmgrpo.cli.export import export_command
from mmgrpo.cli.help_page import CommandWithHeadings
from mmgrpo.cli.init import init_command
from mmgrpo.cli.job import job_command
from mmgrpo.cli.jobs import cancel_command, fetch_command, jobs_command, logs_command
from mmgrpo.cli.probe import probe_command
from mmgrpo.cli.report import report_command
from mmgrpo.cli.score import score_command
from mmgrpo.cli.serve import serve_command
from mmgrpo.cli.setup import setup_command
from mmgrpo.cli.status import status_command
from mmgrpo.cli.stop import stop_command
from mmgrpo.cli.submit import submit_command
from mmgrpo.cli.train import train_command
from mmgrpo.cli.trial import trial_command
from mmgrpo.errors import ExitCode, Interrupted, RunError
from mmgrpo.meter import bars_on_a_terminal

app = typer.Typer(
    help="Train a vision-language model with GRPO on Agent Lightning, verl and vLLM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS_BY_HEADING: dict[str, dict[str, Callable[..., None]]] = {
    "Before a run": {
        "setup": setup_command,
        "init": init_command,
        "trial": trial_command,
        "config": config_command,
        "score": score_command,
    },
    "Training": {"train": train_command, "status": status_command, "stop": stop_command},
    "In a cluster or a cloud": {
        "submit": submit_command,
        "jobs": jobs_command,
        "logs": logs_command,
        "cancel": cancel_command,
        "fetch": fetch_command,
    },
    "After a run": {"report": report_command, "diagnose": diagnose_command},
    "Using the model": {"eval": evaluate_command, "export": export_command, "serve": serve_command, "ask": ask_command},
    "Checking a machine": {"doctor": doctor_command, "probe": probe_command, "acceptance": acceptance_command},
}
for heading, commands in COMMANDS_BY_HEADING.items():
    for name, command in commands.items():
        app.command(name, cls=CommandWithHeadings, rich_help_panel=heading)(command)
app.command("job", hidden=True)(job_command)
app.add_typer(data.app, name="data", rich_help_panel="Before a run")


def main() -> None:
    """Runs the command line, and turns an error into its cause, its fix and its exit code."""
    try:
        with bars_on_a_terminal():
            app(prog_name="mmgrpo")
    except Interrupted as error:
        _exit_with(f"{error.cause} {error.fix}", error.exit_code)
    except RunError as error:
        _exit_with(f"Error: {error}", error.exit_code)
    except OSError as error:
        _exit_with(f"Error: {error}\nFix: Check the path, its permissions and the free space there.", ExitCode.FAILED)


def _exit_with(message: str, exit_code: ExitCode) -> None:
    # The exit code must be right even when the terminal is gone.
    with suppress(OSError):
        typer.echo(message, err=True)
    sys.exit(exit_code)
