"""A SkyPilot managed job."""

import getpass
import hashlib
import os
import re
import shlex
import socket
import tempfile
from pathlib import Path
from typing import Any

from mmgrpo.cloud.client import call
from mmgrpo.cloud.job import COMMAND, STORAGE, CloudJob, Platform
from mmgrpo.cloud.retries import bounded_retries
from mmgrpo.cloud.spec_yaml import as_yaml
from mmgrpo.errors import ExitCode, InputError

USUAL_GPUS = ("A100-80GB", "H100", "L40S")
BUCKET = re.compile(r"((s3|gs|r2)://)?[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]")
COPY = {"s3": "aws s3 sync", "gs": "gcloud storage rsync --recursive"}


def render(job: CloudJob) -> str:
    request, bucket = job.request, _bucket(job)
    resources: dict[str, Any] = {"infra": request.infra} if request.infra else {}
    if job.gpus:
        kinds = [request.gpu_type] if request.gpu_type else USUAL_GPUS
        choices = [{"accelerators": f"{kind}:{job.gpus}"} for kind in kinds]
        resources |= choices[0] if len(choices) == 1 else {"any_of": choices}
    resources |= {
        "image_id": f"docker:{request.image}",
        "cpus": f"{job.cpus}+",
        "memory": f"{job.memory_gb}+",
        "disk_size": job.disk_gb,
        "use_spot": request.spot,
        # Restarts on errors would take exit code 2 too, so the script counts them itself.
        "job_recovery": {"recover_on_exit_codes": [int(ExitCode.INTERRUPTED)], "max_restarts_on_errors": 0},
    }
    # A plain mount of S3 can't append to a file.
    storage = {"source" if "://" in bucket else "name": bucket, "mode": "MOUNT_CACHED", "persistent": True}
    task = {
        "name": job.name,
        "num_nodes": job.nodes,
        "resources": resources,
        "config": {"docker": {"run_options": [f"--shm-size={job.shared_memory_gb}g"]}},
        "file_mounts": {str(STORAGE): storage, **{str(share.remote): str(share.local) for share in job.shares}},
        "envs": job.variables,
        **({"secrets": dict.fromkeys(secrets)} if (secrets := _secrets(job)) else {}),
        "run": _script(job),
    }
    return as_yaml(task)


def hand_over(job: CloudJob, spec: str) -> dict[str, str]:
    if unset := [name for name in _secrets(job) if not os.environ.get(name)]:
        raise InputError(f"The job needs {unset[0]}, which is not set here.", "Set it; SkyPilot takes it from there.")
    with tempfile.TemporaryDirectory() as folder:
        (task := Path(folder, f"{job.name}.yaml")).write_text(spec, encoding="utf-8")
        secrets = [f"--secret={name}" for name in _secrets(job)]
        call(["sky", "jobs", "launch", "--yes", "--detach-run", *secrets, str(task)], shown=True)
    bucket, below = _bucket(job), job.run_dir.relative_to(STORAGE)
    copy = COPY.get(bucket.partition("://")[0])
    return {
        "Logs": f"sky jobs logs --name {job.name}",
        "Cancel": f"sky jobs cancel --name {job.name}",
        "Results": f"{copy} {shlex.quote(f'{bucket}/{below}')} {job.name}"
        if copy
        else f"sky storage ls    # then copy {str(below)!r} from {bucket}",
    }


def notes(job: CloudJob) -> list[str]:
    made = [] if job.request.storage else [f"SkyPilot makes the bucket {_bucket(job)}; --storage names your own."]
    return [*made, *(f"{share.local} is uploaded." for share in job.shares)]


def _script(job: CloudJob) -> str:
    # Neither exec nor exit: SkyPilot appends the upload of what the bucket's cache still holds.
    return f"""\
{shlex.join(COMMAND)}
code=$?
# The leader speaks for the job: SkyPilot would end it at another node's failure.
[[ $SKYPILOT_NODE_RANK == 0 ]] || code=0
{bounded_retries(job, "SKYPILOT_MANAGED_JOB_ID")}
(exit "$code")
"""


def _bucket(job: CloudJob) -> str:
    # Buckets' names are global, and the same user must get the same one again.
    owner = hashlib.sha256(f"{getpass.getuser()}@{socket.gethostname()}".encode()).hexdigest()[:12]
    bucket = (job.request.storage or f"mmgrpo-{owner}").rstrip("/")
    if not BUCKET.fullmatch(bucket):
        raise InputError(f"--storage is {bucket!r}.", "Give s3://BUCKET, gs://BUCKET, r2://BUCKET, or a name alone.")
    return bucket


def _secrets(job: CloudJob) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*job.secrets, *["HF_TOKEN"] * bool(os.environ.get("HF_TOKEN"))]))


PLATFORM = Platform("skypilot", ("gpu_type", "spot", "infra"), "upload", render, hand_over, notes, USUAL_GPUS)
