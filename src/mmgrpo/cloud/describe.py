"""Works out a job from the settings and the options of `mmgrpo submit`, in terms that every platform shares."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from mmgrpo.cloud import environment
from mmgrpo.cloud.environment import FORWARDED_VARIABLES as FORWARDED_VARIABLES
from mmgrpo.cloud.gpu_types import gpu_memory_gb
from mmgrpo.cloud.job import CloudJob, Platform, Request
from mmgrpo.cloud.request_checks import check_request
from mmgrpo.cloud.storage_choice import bucket_of, storage_root_of, with_run_in_bucket
from mmgrpo.cloud.user_files import UserFiles
from mmgrpo.cloud.variables import as_variables
from mmgrpo.doctor import estimates
from mmgrpo.doctor.host import ADVISED_SHARED_BYTES
from mmgrpo.errors import InputError
from mmgrpo.settings.fit import describe_memory, require_fit
from mmgrpo.settings.pins import pins
from mmgrpo.settings.plan import Plan, make_plan, with_time_to_save
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.sizing import GB, parameter_count

# Time for the stop signal to arrive, and for the processes to end after the save.
GRACE_MARGIN_SECONDS = 20
IMAGE_DISK_GB = 100
# The size that is assumed for a model when neither its files nor its name give one.
UNKNOWN_MODELS_PARAMETERS = 4_000_000_000
# A job whose GPUs may be of any type has to fit this size, since few clusters have larger ones.
USUAL_LARGEST_GPU_GB = 80
# The least time limit, apart from the grace period. A shorter job would end before training starts.
LEAST_TRAINING_SECONDS = 300
# The default of save_every_minutes where a machine can be taken away without time to save.
UNWARNED_SAVE_MINUTES = 10.0


def describe_job(
    settings: Settings, request: Request, platform: Platform, environ: Mapping[str, str] = os.environ
) -> CloudJob:
    """Returns the job that trains with `settings`. Raises an InputError if it can't work on `platform`."""
    check_request(request, platform, settings.device)
    settings = _with_job_defaults(settings, platform)
    bucket = bucket_of(request, settings)
    storage_root = storage_root_of(request, platform, bucket)
    files = UserFiles(platform, storage_root, bucket)
    plan = plan_for_job(settings, files)
    notes = (*plan.warnings, *_memory_notes(plan, request, platform))
    job_settings = files.as_the_job_sees(settings, request.name)
    run_dir = storage_root if job_settings.run_url else PurePosixPath(job_settings.run_dir)
    runs_bucket = bucket or platform.mounted_bucket(request)
    if runs_bucket and not job_settings.run_url:
        job_settings = with_run_in_bucket(job_settings, storage_root, runs_bucket)
    # A run in a bucket needs more disk, and more time to save.
    plan = replace(plan, settings=plan.settings.model_copy(update={"run_dir": job_settings.run_dir}))
    schemes = environment.schemes_in(job_settings, bucket)
    parameters = parameter_count(plan.settings.model) or UNKNOWN_MODELS_PARAMETERS
    grace_seconds = math.ceil(with_time_to_save(job_settings, parameters).stop_grace_seconds) + GRACE_MARGIN_SECONDS
    _require_time_to_train(request.time_limit, grace_seconds)
    gpus = plan.gpus_per_node if settings.device == "cuda" else 0
    shared_memory_gb = 2 * ADVISED_SHARED_BYTES[settings.device] // GB
    default_cpus = 4 + 4 * gpus if gpus else 2
    default_memory_gb = math.ceil(estimates.ram_bytes(plan, parameters) / GB + shared_memory_gb / 2)
    return CloudJob(
        request=request,
        nodes=settings.nodes,
        gpus=gpus,
        cpus=request.cpus or default_cpus,
        memory_gb=request.memory_gb or default_memory_gb,
        shared_memory_gb=shared_memory_gb,
        disk_gb=IMAGE_DISK_GB + math.ceil(estimates.disk_bytes(plan, parameters) / GB),
        ray_resources=plan.ray_resources,
        grace_seconds=grace_seconds,
        storage_root=storage_root,
        run_dir=run_dir,
        variables=as_variables(job_settings) | environment.forwarded_variables(schemes, environ),
        secrets=environment.required_secrets(settings, request, environ),
        shares=files.shares,
        notes=notes,
        bucket=bucket,
        run_url=job_settings.run_url,
        downloads=files.downloads,
        optional_secrets=environment.optional_secrets(schemes),
    )


def _with_job_defaults(settings: Settings, platform: Platform) -> Settings:
    defaults: dict[str, float] = {}
    if settings.device == "cuda" and not settings.gpus:
        # Left unset, it would follow the number of GPUs in this machine.
        defaults["gpus"] = settings.tensor_parallel or 1
    if not platform.gives_time_to_save and "save_every_minutes" not in settings.model_fields_set:
        defaults["save_every_minutes"] = UNWARNED_SAVE_MINUTES
    return settings.model_copy(update=defaults)


def _require_time_to_train(minutes: int | None, grace_seconds: int) -> None:
    least_minutes = math.ceil((grace_seconds + LEAST_TRAINING_SECONDS) / 60)
    if minutes and minutes < least_minutes:
        raise InputError(
            f"In {minutes} minutes the run could not start, train and save.",
            f"Give --time-limit at least {least_minutes}.",
        )


def plan_for_job(settings: Settings, files: UserFiles) -> Plan:
    """Makes the plan that `train` will make, with the same checks, for the vLLM of the default image."""
    if files.on_storage(settings.model):
        # Only the folder's name is known here. Written as a Hub name, it still gives the model's family and size.
        name = re.sub(r"[^A-Za-z0-9]+", "-", Path(settings.model).name).strip("-")[:90] or "model"
        settings = settings.model_copy(update={"model": f"on-storage/{name}"})
    return make_plan(settings, pins()["vllm"]["current"])


def _memory_notes(plan: Plan, request: Request, platform: Platform) -> list[str]:
    """Returns notes on whether the job fits the GPUs that it asks for. Raises an InputError if it can't."""
    settings = plan.settings
    parameters = parameter_count(settings.model)
    if settings.device != "cuda" or not parameters:
        return []
    size_gb = settings.gpu_memory_gb or _smallest_gpu_gb(request, platform, plan.gpus_per_node)
    if size_gb:
        return require_fit(settings, parameters, plan.gpus, round(size_gb * GB))
    try:
        require_fit(settings, parameters, plan.gpus, USUAL_LARGEST_GPU_GB * GB)
    except InputError as error:
        raise InputError(error.cause, f"{error.fix} If its GPUs are larger, set gpu_memory_gb.") from error
    return [f"{describe_memory(settings, parameters, plan.gpus, None)} Set gpu_memory_gb to have that checked."]


def _smallest_gpu_gb(request: Request, platform: Platform, gpus_per_node: int) -> float | None:
    """Returns the memory of the smallest GPU that the job may get, or None if that is unknown."""
    gpu_types = (request.gpu_type,) if request.gpu_type else platform.usual_gpu_types(gpus_per_node)
    sizes = [platform.gpu_memory_gb.get(gpu_type.lower()) or gpu_memory_gb(gpu_type) for gpu_type in gpu_types]
    return min((size for size in sizes if size), default=None)
