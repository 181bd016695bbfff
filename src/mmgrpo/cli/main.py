"""The mmgrpo command. Commands import their work when they run, so that --help is quick."""

import sys

import typer

from mmgrpo.cli import data
from mmgrpo.cli.acceptance import acceptance
from mmgrpo.cli.config import config
from mmgrpo.cli.diagnose import diagnose
from mmgrpo.cli.doctor import doctor
from mmgrpo.cli.evaluate import evaluate
from mmgrpo.cli.export import export
from mmgrpo.cli.probe import probe
from mmgrpo.cli.report import report
from mmgrpo.cli.score import score
from mmgrpo.cli.serve import serve
from mmgrpo.cli.status import status
from mmgrpo.cli.stop import stop
from mmgrpo.cli.submit import submit
from mmgrpo.cli.train import train
from mmgrpo.errors import ExitCode, Interrupted, RunError

app = typer.Typer(
    help="Train a vision-language model with GRPO on Agent Lightning, verl and vLLM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
RUNNING = (train, submit, config, status, stop, diagnose, report)
for command in (*RUNNING, score, evaluate, export, serve, doctor, probe, acceptance):
    app.command("eval" if command is evaluate else None)(command)
app.add_typer(data.app, name="data")


def main() -> None:
    try:
        app(prog_name="mmgrpo")
    except RunError as error:
        typer.echo(f"{error.cause} {error.fix}" if isinstance(error, Interrupted) else f"Error: {error}", err=True)
        sys.exit(error.exit_code)
    except OSError as error:
        typer.echo(f"Error: {error}\nFix: Check the path, its permissions and the free space there.", err=True)
        sys.exit(ExitCode.FAILED)
