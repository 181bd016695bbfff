"""`mmgrpo submit`."""

import os
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmgrpo.cli import options
from mmgrpo.cli.flags import with_setting_flags
from mmgrpo.errors import ExitCode, InputError
from mmgrpo.settings.schema import Settings, variable_name

if TYPE_CHECKING:
    from mmgrpo.cloud.submit import Submission


def _job(metavar: str, help_text: str, min: int | None = None, max: int | None = None) -> object:
    return typer.Option(
        metavar=metavar, help=help_text, show_default=False, rich_help_panel="The job", min=min, max=max
    )


@with_setting_flags(Settings)
def submit_command(
    context: typer.Context,
    platform: Annotated[
        str, typer.Argument(metavar="PLATFORM", help="skypilot, kubernetes, rayjob, slurm, aws-batch or hf-jobs.")
    ],
    image: Annotated[
        str | None, _job("NAME", "The container image, in a registry that the job can reach. Default: MMGRPO_IMAGE.")
    ] = None,
    arguments: options.Arguments = None,
    name: Annotated[
        str | None, _job("NAME", "The name of the job and its run folder. Reuse a name to resume. Default: a new name.")
    ] = None,
    storage: Annotated[
        str | None,
        _job("PLACE", "Where the run is kept: a bucket's URL, a volume claim, a shared folder or an EFS id."),
    ] = None,
    gpu_type: Annotated[str | None, _job("TYPE", "The GPU type, as the platform names it.")] = None,
    cpus: Annotated[int | None, _job("N", "CPUs on each node. Default: 4, plus 4 for each GPU.", min=1)] = None,
    memory_gb: Annotated[
        int | None, _job("N", "RAM on each node. Default: an estimate from the model's size.", min=1)
    ] = None,
    spot: Annotated[bool, typer.Option("--spot", help="Use spot machines.", rich_help_panel="The job")] = False,
    retries: Annotated[
        int | None, _job("N", "How often to retry after a failure other than bad input.", min=0, max=100)
    ] = None,
    secret: Annotated[
        list[str] | None, _job("NAME", "A variable that the job receives as a secret. Repeat it for more.")
    ] = None,
    secret_store: Annotated[str | None, _job("NAME", "The Kubernetes Secret, or the Secrets Manager ARN.")] = None,
    queue: Annotated[str | None, _job("NAME", "Slurm's partition, or Batch's job queue.")] = None,
    namespace: Annotated[str | None, _job("NAME", "Kubernetes' namespace, or the Hub's organization.")] = None,
    infra: Annotated[str | None, _job("CLOUD", "SkyPilot's cloud, as in aws or gcp/us-central1.")] = None,
    execution_role: Annotated[str | None, _job("ARN", "The role with which Batch reads secrets.")] = None,
    job_role: Annotated[str | None, _job("ARN", "The role with which a Batch job reaches its bucket.")] = None,
    runtime: Annotated[str | None, _job("pyxis|apptainer", "How Slurm runs the image.")] = None,
    time_limit: Annotated[
        int | None, _job("MINUTES", "Save and stop by this time. Slurm then requeues the job.", min=1)
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the spec, and submit nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Submit without asking.")] = False,
    skip_checks: Annotated[
        bool, typer.Option("--skip-checks", help="Don't check the adapter, data, reward, Hub access and bucket first.")
    ] = False,
    **flags: object,
) -> None:
    """Send a run to a cluster or a cloud. On a terminal, it asks for confirmation first."""
    from mmgrpo.cloud.input_checks import check_inputs
    from mmgrpo.cloud.job import Request
    from mmgrpo.cloud.naming import unique_name
    from mmgrpo.cloud.submit import prepare_submission

    say = options.printer(to_stderr=True)
    recipe, _ = options.recipe_and_overrides(context)
    given = {field.name: context.params[field.name] for field in fields(Request)}
    given.update(image=_image(image), name=unique_name(recipe) if name is None else name, secret=tuple(secret or ()))
    request = Request(**given)
    settings = _with_own_run_folder(context, options.settings_from(context), request.name)
    submission = prepare_submission(platform, settings, request)
    if not skip_checks:
        check_inputs(settings, submission.job, submission.platform, say)
    for note in submission.notes():
        say(f"Note: {note}")
    if dry_run:
        typer.echo(submission.spec, nl=False)
        return
    warnings = submission.check_platform()
    if not skip_checks:
        warnings += submission.check_remote_inputs()
    for warning in warnings:
        say(f"Warning: {warning}")
    _confirm(submission, is_agreed=yes)
    submission.hand_over(typer.echo)


def _image(given: str | None) -> str:
    from mmgrpo.settings.load import IMAGE_VARIABLE

    image = os.environ.get(IMAGE_VARIABLE, "").strip() if given is None else given
    if not image:
        fix = f"Give --image, or set {IMAGE_VARIABLE}. docs/cloud/README.md shows how to publish one."
        raise InputError("No image is named.", fix)
    return image


def _with_own_run_folder(context: typer.Context, settings: Settings, name: str) -> Settings:
    """Ends a recipe's relative run_dir as the job's made-up name ends, so that two jobs of one recipe don't meet."""
    from mmgrpo.cloud.naming import unique_suffix
    from mmgrpo.settings.recipe import read_recipe

    recipe, overrides = options.recipe_and_overrides(context)
    words = [word.lstrip("+").replace("-", "_").lower() for word in overrides]
    is_given_apart = (
        context.params.get("run_dir")
        or os.environ.get(variable_name("run_dir"))
        or any(word.startswith("run_dir=") for word in words)
    )
    if recipe is None or is_given_apart:
        return settings
    in_recipe = Path(str(read_recipe(recipe).get("run_dir")))
    if in_recipe.is_absolute() or in_recipe.absolute() != settings.run_dir:
        return settings
    return settings.model_copy(update={"run_dir": Path(f"{settings.run_dir}{unique_suffix(name)}")})


def _confirm(submission: "Submission", is_agreed: bool) -> None:
    """Says what will be rented, and asks. Without a terminal it doesn't ask, so that scripts go on working."""
    from mmgrpo.wording import counted

    job = submission.job
    hardware = counted(job.gpus, "GPU") if job.gpus else counted(job.cpus, "CPU")
    typer.echo(f"Job: {job.name} on {submission.platform.name}, {counted(job.nodes, 'node')} of {hardware}", err=True)
    typer.echo(f"Run folder: {job.run}", err=True)
    typer.echo(f"Price: {submission.platform.price(job)}", err=True)
    if is_agreed or not (sys.stdin and sys.stdin.isatty()):
        return
    if not typer.confirm("Submit it?", err=True):
        typer.echo("Nothing was submitted.", err=True)
        raise typer.Exit(ExitCode.FAILED)
