"""A Slurm batch script, which runs the image by pyxis or Apptainer, and requeues itself."""

import re
import shlex
from pathlib import Path, PurePosixPath

from mmgrpo.cloud.client import call
from mmgrpo.cloud.job import COMMAND, CloudJob, Platform
from mmgrpo.cloud.retries import bounded_retries
from mmgrpo.errors import InputError

# A turn that ends before the stack is up would be requeued for ever.
LEAST_TURN_SECONDS = 300
# Each runtime has a syntax of its own for mounts, without a way to quote.
MOUNTABLE = {"pyxis": r"[\w./+@=-]+", "apptainer": r"[\w./+@= -]+"}
# They would name places that the container lacks.
THE_HOSTS_OWN = "PYTHONHOME PYTHONPATH HF_HOME HF_HUB_CACHE HF_DATASETS_CACHE TMPDIR XDG_CACHE_HOME"


def render(job: CloudJob) -> str:
    directives = "\n".join(f"#SBATCH --{directive}" for directive in _directives(job))
    exports = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in job.variables.items())
    required = "".join(f'[[ -v {name} ]] || {{ echo "Error: {name} is not set."; exit 2; }}\n' for name in job.secrets)
    srun = ["srun", f"--cpus-per-task={job.cpus}", "--kill-on-bad-exit=0", *_container(job), *COMMAND]
    return f"""\
#!/bin/bash
{directives}

# Secrets come with the environment of sbatch.
{required}unset "${{!MMGRPO_@}}" {THE_HOSTS_OWN}
{exports}
mkdir -p {shlex.join(map(str, (job.run_dir, job.cache)))} || exit 2

# The warning before the time limit reaches this shell alone, and only while it waits.
warned='' cancelled=''
trap 'warned=1; kill -USR1 "$step"' USR1
trap 'cancelled=1' TERM
{shlex.join(srun)} &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done
wait "$step"
code=$?

# After scancel the job stays ended; after a preemption Slurm requeues it.
[[ ! $cancelled ]] || exit "$code"
[[ ! $warned || $code == 0 || $code == 2 ]] || code=75
{bounded_retries(job, "SLURM_JOB_ID")}
[[ $code != 75 ]] || scontrol requeue "$SLURM_JOB_ID"
exit "$code"
"""


def hand_over(job: CloudJob, spec: str) -> dict[str, str]:
    if not Path(job.storage_root).is_dir():
        raise InputError(f"There is no folder {job.storage_root}.", "Give --storage one that the nodes mount too.")
    job_id = call(["sbatch", "--parsable"], spec).splitlines()[-1].partition(";")[0]
    return {
        "Logs": f"tail -F {job.name}-{job_id}.log",
        "Cancel": f"scancel {job_id}",
        "Results": f"ls {shlex.quote(str(job.run_dir))}",
    }


def _directives(job: CloudJob) -> list[str]:
    request = job.request
    if request.time_limit and 60 * request.time_limit < (least := job.grace_seconds + LEAST_TURN_SECONDS):
        raise InputError(
            f"In {request.time_limit} minutes the run could not start, train and save.",
            f"Give --time-limit at least {-(-least // 60)}.",
        )
    return [
        f"job-name={job.name}",
        *[f"partition={request.queue}"] * bool(request.queue),
        f"nodes={job.nodes}",
        "ntasks-per-node=1",
        *[f"gpus-per-node={f'{request.gpu_type}:' * bool(request.gpu_type)}{job.gpus}"] * bool(job.gpus),
        f"cpus-per-task={job.cpus}",
        f"mem={job.memory_gb}G",
        *[f"time={request.time_limit}"] * bool(request.time_limit),
        f"signal=B:USR1@{job.grace_seconds}",
        "requeue",
        "export=ALL",
        f"output={job.name}-%j.log",
        "open-mode=append",
    ]


def _container(job: CloudJob) -> list[str]:
    image = job.request.image
    runtime = job.request.runtime or ("apptainer" if image.endswith(".sif") else "pyxis")
    is_file = image.startswith(("/", ".")) or image.endswith((".sif", ".sqsh"))
    if is_file and "://" not in image:
        image = str(Path(image).absolute())
    mounts = _mounts(job, runtime)
    if runtime == "apptainer":
        source = image if is_file or "://" in image else f"docker://{image}"
        # It shares the host's /dev/shm.
        options = [*["--nv"] * bool(job.gpus), "--no-eval", f"--home={job.cache}:/cache", "--pwd=/workspace"]
        return ["apptainer", "exec", *options, *(f"--bind={mount}" for mount in mounts), source]
    registry, _, rest = image.partition("/")
    if not is_file and "#" not in image and rest and ("." in registry or ":" in registry):
        image = f"{registry}#{rest}"
    mounts.append(f"{job.cache}:/cache")
    options = [f"--container-mounts={','.join(mounts)}", "--container-workdir=/workspace", "--no-container-mount-home"]
    return [f"--container-image={image}", *options]


def _mounts(job: CloudJob, runtime: str) -> list[str]:
    """Each at the path that it has outside."""
    modes: dict[PurePosixPath, str] = {job.storage_root: ""}
    for folder, mode in ((job.run_dir, ""), *((share.remote, ":ro") for share in job.shares)):
        if not any(folder.is_relative_to(mounted) for mounted in modes):
            modes[folder] = mode
    for folder in modes:
        if not re.fullmatch(MOUNTABLE[runtime], str(folder)) or folder == folder.parent:
            raise InputError(
                f"{runtime} can't mount {str(folder)!r}.",
                "Use a folder whose path has only letters, digits and ./+@=-. Below --storage, any name will do.",
            )
    return [f"{folder}:{folder}{mode}" for folder, mode in sorted(modes.items())]


PLATFORM = Platform("slurm", ("gpu_type", "queue", "runtime", "time_limit"), "mount", render, hand_over)
