"""Renders and submits a Hugging Face Job, through huggingface_hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

from mmgrpo.cloud.client import CORRECT_IT
from mmgrpo.cloud.environment import (
    HUB_TOKEN,
    has_bucket_keys,
    require_secrets_here,
    secret_names_from_here,
    secrets_from_here,
)
from mmgrpo.cloud.job import GONE, CloudJob, Controls, JobState, Platform
from mmgrpo.cloud.record import JOB_ID, NAMESPACE, JobRecord
from mmgrpo.errors import InputError, RunError

if TYPE_CHECKING:
    from huggingface_hub import HfApi


class Flavor(NamedTuple):
    """A kind of machine that the Hub rents out."""

    name: str
    gpu_type: str | None
    gpus: int
    cpus: int
    memory_gb: int


# If the user names no GPU type, the first flavor that is large enough is taken. The T4 is too old to be listed.
FLAVORS = (
    Flavor("cpu-upgrade", None, 0, 8, 32),
    Flavor("cpu-xl", None, 0, 16, 124),
    Flavor("a100-large", "a100", 1, 12, 142),
    Flavor("a100x4", "a100", 4, 48, 568),
    Flavor("a100x8", "a100", 8, 96, 1136),
    Flavor("h200", "h200", 1, 23, 256),
    Flavor("h200x2", "h200", 2, 46, 512),
    Flavor("h200x4", "h200", 4, 92, 1024),
    Flavor("h200x8", "h200", 8, 184, 2048),
    Flavor("rtx-pro-6000", "rtx-pro-6000", 1, 23, 256),
    Flavor("rtx-pro-6000x2", "rtx-pro-6000", 2, 46, 512),
    Flavor("rtx-pro-6000x4", "rtx-pro-6000", 4, 92, 1024),
    Flavor("rtx-pro-6000x8", "rtx-pro-6000", 8, 184, 2048),
    Flavor("l40sx1", "l40s", 1, 8, 62),
    Flavor("l40sx4", "l40s", 4, 48, 382),
    Flavor("l40sx8", "l40s", 8, 192, 1534),
    Flavor("a10g-large", "a10g", 1, 12, 46),
    Flavor("a10g-largex2", "a10g", 2, 24, 92),
    Flavor("a10g-largex4", "a10g", 4, 48, 184),
    Flavor("l4x1", "l4", 1, 8, 30),
    Flavor("l4x4", "l4", 4, 48, 186),
)
GPU_MEMORY_GB = {"a100": 80, "h200": 140, "rtx-pro-6000": 95, "l40s": 45, "a10g": 22.5, "l4": 22.5}
GPU_MEMORY_GB_BY_FLAVOR = {flavor.name: GPU_MEMORY_GB[flavor.gpu_type] for flavor in FLAVORS if flavor.gpu_type}
# The Hub's own default is 30 minutes, in which few runs finish.
USUAL_TIME_LIMIT_MINUTES = 24 * 60
ENDED_STAGES = ("COMPLETED", "CANCELED", "ERROR", "DELETED")
UNITS_IN_AN_HOUR = {"second": 3600, "minute": 60, "hour": 1}
STORAGE_FIX = "Give --storage a bucket, as s3://, gs:// or az://."


def render(job: CloudJob) -> str:
    """Returns the arguments of huggingface_hub's `run_job` as JSON. `secrets` holds only their names."""
    if job.nodes > 1:
        raise InputError("An hf-jobs job has one node.", "Use more --gpus, or another platform.")
    if job.request.retries:
        raise InputError("Hugging Face does not retry a job.", "Leave out --retries, and submit it again to resume.")
    if job.request.storage and not job.bucket:
        raise InputError(f"--storage is {job.request.storage!r}.", STORAGE_FIX)
    minutes = job.request.time_limit or USUAL_TIME_LIMIT_MINUTES
    limited_job = replace(job, request=replace(job.request, time_limit=minutes))
    arguments = {
        "name": job.name,
        "namespace": job.request.namespace,
        "image": job.request.image,
        "command": limited_job.command(keeps_time=True),
        "flavor": flavor_of(job).name,
        "timeout": 60 * minutes,
        "env": job.variables,
        "secrets": list(secret_names_from_here(job)),
    }
    return json.dumps(arguments, indent=2) + "\n"


def flavor_of(job: CloudJob) -> Flavor:
    """Returns the machine for the job. `--gpu-type` names a GPU or a flavor. Raises an InputError if none suits."""
    request = job.request
    with_gpus = [flavor for flavor in FLAVORS if flavor.gpus == job.gpus]
    if not with_gpus:
        raise InputError(f"Hugging Face has no machine with {job.gpus} GPUs.", "Set --gpus to 1, 2, 4 or 8.")
    wanted = (request.gpu_type or "").lower()
    of_type = [flavor for flavor in with_gpus if not wanted or wanted in (flavor.gpu_type, flavor.name)]
    if not of_type:
        raise InputError(
            f"Hugging Face has no machine with {job.gpus} x {request.gpu_type}.",
            f"With that many GPUs, --gpu-type is one of: {', '.join(str(flavor.gpu_type) for flavor in with_gpus)}.",
        )
    for flavor in of_type:
        if flavor.cpus >= (request.cpus or 0) and flavor.memory_gb >= (request.memory_gb or 0):
            return flavor
    raise InputError(
        f"The machine {of_type[-1].name} has {of_type[-1].cpus} CPUs and {of_type[-1].memory_gb} GB.",
        "Lower --cpus and --memory-gb, or choose another --gpu-type.",
    )


def usual_gpu_types(gpus: int) -> tuple[str, ...]:
    """Returns the GPU type of the first flavor with that many GPUs, or nothing if there is no such flavor."""
    for flavor in FLAVORS:
        if flavor.gpu_type and flavor.gpus == gpus:
            return (flavor.gpu_type,)
    return ()


def notes(job: CloudJob) -> list[str]:
    """Returns what the user should know about this job on the Hub."""
    found = []
    if not job.run_url:
        found.append(f"The run folder would be lost with the job's machine. {STORAGE_FIX}")
    if not job.request.time_limit:
        found.append(f"The job saves and stops after {USUAL_TIME_LIMIT_MINUTES // 60} hours; --time-limit sets that.")
    flavor = flavor_of(job)
    if flavor.memory_gb < job.memory_gb:
        found.append(f"{flavor.name} has {flavor.memory_gb} GB of RAM, and the run may need {job.memory_gb} GB.")
    return found


def check(job: CloudJob) -> list[str]:
    """Raises an InputError if the job lacks a bucket, the keys to it, or the user's token."""
    if not job.run_url:
        raise InputError("Without --storage, the run folder would be lost with the job's machine.", STORAGE_FIX)
    warnings = require_secrets_here(job)
    secrets = secrets_from_here(job)
    if HUB_TOKEN not in secrets:
        raise InputError("You are not logged in to Hugging Face.", "Run `hf auth login`, or set HF_TOKEN.")
    if not has_bucket_keys(job, secrets):
        raise InputError(
            f"The job would have no keys to {job.run_url}, since Hugging Face's machines have no role in your cloud.",
            "Set the bucket's keys in this shell, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
        )
    return warnings


def price(job: CloudJob) -> str:
    """Returns a sentence with the Hub's present price of the job's machine."""
    name = flavor_of(job).name
    try:
        with _hub() as hub:
            offers = [offer for offer in hub.list_jobs_hardware() if offer.name == name]
    except RunError:
        offers = []
    if not offers or offers[0].unit_label not in UNITS_IN_AN_HOUR:
        return f"The Hub did not tell it for {name}."
    hourly = offers[0].unit_cost_usd * UNITS_IN_AN_HOUR[offers[0].unit_label]
    hours = (job.request.time_limit or USUAL_TIME_LIMIT_MINUTES) / 60
    return f"${hourly:.2f} an hour for {name}, and ${hourly * hours:.2f} if it runs to its time limit."


def hand_over(job: CloudJob, spec: str) -> dict[str, str]:
    """Starts the job, and returns its id and the `hf` commands for it."""
    check(job)
    arguments = json.loads(spec) | {"secrets": secrets_from_here(job)}
    with _hub() as hub:
        started = hub.run_job(**arguments)
    on_hub = f"--namespace {started.owner.name} {started.id}"
    return {
        JOB_ID: started.id,
        NAMESPACE: started.owner.name,
        "Page": started.url,
        "Logs": f"hf jobs logs --follow {on_hub}",
        "Cancel": f"hf jobs cancel {on_hub}",
        "Results": job.run,
    }


def state(record: JobRecord) -> JobState:
    """Returns the job's stage."""
    from huggingface_hub.errors import HfHubHTTPError

    with _hub() as hub:
        try:
            stage = hub.inspect_job(job_id=record.details[JOB_ID], namespace=record.details[NAMESPACE]).status.stage
        except HfHubHTTPError as error:
            if error.response.status_code == HTTPStatus.NOT_FOUND:
                return GONE
            raise
    return JobState(stage, stage not in ENDED_STAGES)


def show_logs(record: JobRecord, follow: bool) -> None:
    """Prints the job's output."""
    with _hub() as hub:
        lines = hub.fetch_job_logs(job_id=record.details[JOB_ID], namespace=record.details[NAMESPACE], follow=follow)
        for line in lines:
            print(line, flush=True)


def cancel(record: JobRecord) -> None:
    """Cancels the job."""
    with _hub() as hub:
        hub.cancel_job(job_id=record.details[JOB_ID], namespace=record.details[NAMESPACE])


@contextmanager
def _hub() -> Iterator["HfApi"]:
    """Yields the Hub's client, and turns its errors into a RunError."""
    import httpx
    from huggingface_hub import HfApi
    from huggingface_hub.errors import LocalTokenNotFoundError, OfflineModeIsEnabled

    try:
        yield HfApi()
    except (httpx.HTTPError, LocalTokenNotFoundError, OfflineModeIsEnabled) as error:
        raise RunError(f"Hugging Face Jobs can't be used: {error}", CORRECT_IT) from error


PLATFORM = Platform(
    name="hf-jobs",
    options=("gpu_type", "namespace"),
    local_files="refuse",
    render=render,
    hand_over=hand_over,
    notes=notes,
    usual_gpu_types=usual_gpu_types,
    gpu_memory_gb=GPU_MEMORY_GB | GPU_MEMORY_GB_BY_FLAVOR,
    takes_secrets_from_here=True,
    gives_time_to_save=False,
    check=check,
    price=price,
    controls=Controls(state, show_logs, cancel),
)
