"""Renders and submits a SkyPilot managed job."""

import getpass
import hashlib
import json
import os
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmgrpo.cloud.client import CORRECT_IT, call, find_client
from mmgrpo.cloud.environment import require_secrets_here, secret_names_from_here, secrets_from_here
from mmgrpo.cloud.job import GONE, STORAGE, CloudJob, Controls, JobState, Platform, Request
from mmgrpo.cloud.record import JobRecord
from mmgrpo.cloud.retries import bounded_retries, bounded_retries_in_bucket
from mmgrpo.cloud.spec_yaml import as_yaml
from mmgrpo.errors import ExitCode, InputError, RunError

USUAL_GPUS = ("A100-80GB", "H100", "L40S")
BUCKET = re.compile(r"((s3|gs|r2)://)?[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]")
COPY_COMMANDS = {"s3": "aws s3 sync", "gs": "gcloud storage rsync --recursive"}
# SkyPilot's names for the kinds of bucket that it can make for a run.
STORES = {"s3": "s3", "gs": "gcs"}
OWN_BUCKET_FIX = "Give --storage a bucket of your own, as s3://, gs:// or az://."
CLOUDS_WITHOUT_MOUNTS = ("runpod", "vast", "hyperbolic", "seeweb", "shadeform", "verda", "yotta")
CLOUDS_WITH_ONE_NODE = ("runpod", "vast")
ACTIVE_STATES = ("PENDING", "SUBMITTED", "STARTING", "RUNNING", "WINDING_DOWN", "RECOVERING")
# `sky jobs logs` exits with the job's outcome: failed, not finished, or cancelled.
JOB_OUTCOME_CODES = (100, 101, 103)


def render(job: CloudJob) -> str:
    """Returns SkyPilot's task as YAML."""
    _check_cloud(job)
    task: dict[str, object] = {
        "name": job.name,
        "num_nodes": job.nodes,
        "resources": _resources(job),
        "config": {"docker": {"run_options": [f"--shm-size={job.shared_memory_gb}g"]}},
    }
    file_mounts = _file_mounts(job)
    if file_mounts:
        task["file_mounts"] = file_mounts
    task["envs"] = job.variables
    secrets = secret_names_from_here(job)
    if secrets:
        # The values stay null here. `sky jobs launch --secret NAME` fills them in from the environment.
        task["secrets"] = dict.fromkeys(secrets)
    task["run"] = _script(job)
    return as_yaml(task)


def hand_over(job: CloudJob, spec: str) -> dict[str, str]:
    """Launches the task with `sky jobs launch`, and returns SkyPilot's own commands for the job."""
    require_secrets_here(job)
    secrets = secrets_from_here(job)
    launch = ["sky", "jobs", "launch", "--yes", "--detach-run", *(f"--secret={name}" for name in secrets)]
    with _task_file(job, spec) as task_file:
        call([*launch, task_file], shown=True, variables=secrets)
    return {
        "Logs": f"sky jobs logs --name {job.name}",
        "Cancel": shlex.join(_cancel_command(job.name)),
        "Results": _fetch_command(job),
    }


def notes(job: CloudJob) -> list[str]:
    """Returns a note on the bucket, if SkyPilot will make it."""
    if job.bucket:
        return []
    return [
        f"SkyPilot makes the bucket {mounted_bucket(job.request)} unless it exists. With a URL of your own for "
        "--storage, clouds that can't mount a bucket work too, such as RunPod and Vast."
    ]


def mounted_bucket(request: Request) -> str:
    """Returns the URL of the bucket that SkyPilot makes for a job whose --storage is a name alone, or is not given."""
    # A bucket's name must be unique among all customers, yet the same each time that this user submits.
    owner = hashlib.sha256(f"{getpass.getuser()}@{socket.gethostname()}".encode()).hexdigest()[:12]
    name = (request.storage or f"mmgrpo-{owner}").rstrip("/")
    if name.startswith("r2://"):
        raise InputError(
            "SkyPilot would mount an r2:// bucket, where a preemption can lose every checkpoint.",
            "Write it as s3://BUCKET, and set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to R2's.",
        )
    if not BUCKET.fullmatch(name):
        raise InputError(f"--storage is {name!r}.", f"{OWN_BUCKET_FIX} Or give a name alone.")
    return f"{_usual_scheme(request)}://{name}"


def price(job: CloudJob) -> str:
    """Has SkyPilot print its table of the machines that it would choose among, with their prices."""
    resources = {name: value for name, value in _resources(job).items() if name != "job_recovery"}
    with _task_file(job, as_yaml({"num_nodes": job.nodes, "resources": resources})) as task_file:
        try:
            call(["sky", "launch", "--dryrun", "--yes", task_file], shown=True)
        except InputError:
            raise
        except RunError:
            return "SkyPilot could not tell it; see above."
    return "SkyPilot's table above has it, in dollars an hour. Its jobs controller is a small machine of its own."


def state(record: JobRecord) -> JobState:
    """Returns the state of the newest managed job of this name."""
    output = call(["sky", "jobs", "queue", "--all", "--output=json"], fix=CORRECT_IT)
    # SkyPilot may print messages before the list, such as that it is starting its server.
    start = re.search(r"^\[\]?$", output, re.MULTILINE)
    if start is None:
        raise RunError(f"`sky jobs queue` printed no list: {output[-200:]}", "Use SkyPilot 0.14 or newer.")
    listed, _ = json.JSONDecoder().raw_decode(output, start.start())
    jobs = [job for job in listed if job["job_name"] == record.name]
    if not jobs:
        return GONE
    status = max(jobs, key=lambda job: job["job_id"])["status"]
    return JobState(status, status in ACTIVE_STATES)


def show_logs(record: JobRecord, follow: bool) -> None:
    """Has SkyPilot print the job's output."""
    command = [find_client("sky"), "jobs", "logs", "--name", record.name, "--follow" if follow else "--no-follow"]
    exit_code = subprocess.run(command, check=False).returncode
    if exit_code not in (0, *JOB_OUTCOME_CODES):
        raise RunError(f"sky exited with code {exit_code}: see above.", CORRECT_IT)


def cancel(record: JobRecord) -> None:
    """Cancels the managed job."""
    call([*_cancel_command(record.name), "--yes"], fix=CORRECT_IT, shown=True)


def _cancel_command(name: str) -> list[str]:
    # Without --graceful, SkyPilot removes the machine before a mounted bucket has received what was written to it.
    return ["sky", "jobs", "cancel", "--graceful", "--name", name]


@contextmanager
def _task_file(job: CloudJob, text: str) -> Iterator[str]:
    """Yields the path of a temporary file that holds `text`."""
    with tempfile.TemporaryDirectory() as folder:
        task_file = Path(folder, f"{job.name}.yaml")
        task_file.write_text(text, encoding="utf-8")
        yield str(task_file)


def _check_cloud(job: CloudJob) -> None:
    cloud = _cloud(job.request)
    if cloud in CLOUDS_WITHOUT_MOUNTS and not job.bucket:
        raise InputError(f"SkyPilot makes a bucket only to mount it, and can't mount one on {cloud}.", OWN_BUCKET_FIX)
    if cloud in CLOUDS_WITH_ONE_NODE and job.nodes > 1:
        raise InputError(f"A SkyPilot job on {cloud} has one node.", "Use more --gpus, or another --infra.")


def _resources(job: CloudJob) -> dict[str, object]:
    request = job.request
    resources: dict[str, object] = {}
    if request.infra:
        resources["infra"] = request.infra
    if job.gpus and request.gpu_type:
        resources["accelerators"] = f"{request.gpu_type}:{job.gpus}"
    elif job.gpus:
        resources["any_of"] = [{"accelerators": f"{gpu_type}:{job.gpus}"} for gpu_type in USUAL_GPUS]
    return resources | {
        "image_id": f"docker:{request.image}",
        "cpus": f"{job.cpus}+",
        "memory": f"{job.memory_gb}+",
        "disk_size": job.disk_gb,
        "use_spot": request.spot,
        # SkyPilot's restarts on errors would also retry exit code 2, bad input, so the script counts retries itself.
        "job_recovery": {"recover_on_exit_codes": [int(ExitCode.INTERRUPTED)], "max_restarts_on_errors": 0},
    }


def _file_mounts(job: CloudJob) -> dict[str, object]:
    uploads: dict[str, object] = {str(share.remote): str(share.local) for share in job.shares}
    if job.bucket:
        return uploads
    scheme, _, name = mounted_bucket(job.request).partition("://")
    # SkyPilot makes a bucket only for a mount. The run doesn't write through it, but the count of failures does, and
    # the mount is cached because a plain mount of S3 can't append to a file.
    storage = {"name": name, "store": STORES[scheme], "mode": "MOUNT_CACHED", "persistent": True}
    return {str(STORAGE): storage, **uploads}


def _fetch_command(job: CloudJob) -> str:
    """Returns a shell command that copies the run folder to this machine, or else the folder's URL."""
    scheme = job.run.partition("://")[0]
    if scheme not in COPY_COMMANDS:
        return job.run
    return f"{COPY_COMMANDS[scheme]} {shlex.quote(job.run)} {job.name}"


def _script(job: CloudJob) -> str:
    # The script must not call exec or exit: SkyPilot appends commands that upload what a mount's cache still holds.
    retries = bounded_retries_in_bucket(job) if job.bucket else bounded_retries(job, "SKYPILOT_MANAGED_JOB_ID")
    return f"""\
# SkyPilot copies your cloud logins to the home folder, and the entrypoint changes HOME.
aws=~/.aws/credentials google=~/.config/gcloud/application_default_credentials.json
[[ ! -f $aws ]] || export AWS_SHARED_CREDENTIALS_FILE=$aws
[[ ! -f $google || -v GOOGLE_SERVICE_ACCOUNT_KEY ]] || export GOOGLE_APPLICATION_CREDENTIALS=$google
{shlex.join(job.command(keeps_time=True))}
code=$?
# The leader speaks for the job: SkyPilot would end it at another node's failure.
[[ $SKYPILOT_NODE_RANK == 0 ]] || code=0
{retries}
(exit "$code")
"""


def _cloud(request: Request) -> str:
    return (request.infra or "").partition("/")[0].lower()


def _usual_scheme(request: Request) -> str:
    """Returns the kind of bucket for the job's cloud, or else for the cloud that this machine is logged in to."""
    cloud = _cloud(request)
    if cloud in ("aws", "gcp"):
        return "s3" if cloud == "aws" else "gs"
    if cloud == "azure":
        raise InputError("The address of a bucket that SkyPilot makes on Azure can't be known here.", OWN_BUCKET_FIX)
    has_aws = "AWS_ACCESS_KEY_ID" in os.environ or (Path.home() / ".aws").exists()
    has_google = (Path.home() / ".config/gcloud").exists()
    return "gs" if has_google and not has_aws else "s3"


PLATFORM = Platform(
    name="skypilot",
    options=("gpu_type", "spot", "infra"),
    local_files="upload",
    render=render,
    hand_over=hand_over,
    notes=notes,
    usual_gpu_types=lambda _gpus: USUAL_GPUS,
    mounted_bucket=mounted_bucket,
    takes_secrets_from_here=True,
    gives_time_to_save=False,
    check=require_secrets_here,
    price=price,
    controls=Controls(state, show_logs, cancel),
)
