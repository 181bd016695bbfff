"""An AWS Batch job definition, on EC2."""

import json
import re
from typing import Any

from mmgrpo.cloud.client import call
from mmgrpo.cloud.job import COMMAND, STORAGE, CloudJob, Platform
from mmgrpo.errors import ExitCode, InputError

MOST_ATTEMPTS, MOST_BYTES = 10, 24 * 1024
NO_FILE_SYSTEM = "fs-00000000"
STORAGE_FIX = "Give --storage an EFS id, fs-…, or the path at which every machine of the queue mounts shared storage."
SECRET_ARN = r"arn:aws[\w-]*:secretsmanager:[\w-]+:\d{12}:secret:[\w/+=.@-]+"


def render(job: CloudJob) -> str:
    if job.nodes > 1:
        raise InputError("An aws-batch job has one node.", "Use more --gpus, or skypilot, which reaches AWS too.")
    amounts = {"VCPU": job.cpus, "MEMORY": 1024 * job.memory_gb, "GPU": job.gpus}
    variables = job.variables | {"XDG_CACHE_HOME": str(job.cache)}
    container = {
        "image": job.request.image,
        # Batch keeps the image's entrypoint.
        "command": list(COMMAND[1:]),
        "resourceRequirements": [{"type": kind, "value": str(amount)} for kind, amount in amounts.items() if amount],
        "linuxParameters": {"sharedMemorySize": 1024 * job.shared_memory_gb, "initProcessEnabled": True},
        "environment": [{"name": name, "value": value} for name, value in variables.items()],
        **_secrets(job),
        "volumes": [{"name": "storage", **_volume(job.request.storage or NO_FILE_SYSTEM)}],
        "mountPoints": [{"sourceVolume": "storage", "containerPath": str(STORAGE)}],
    }
    definition = {
        "jobDefinitionName": job.name,
        "type": "container",
        "platformCapabilities": ["EC2"],
        "containerProperties": container,
        "retryStrategy": _retry_strategy(job),
    }
    if len(json.dumps(definition)) > MOST_BYTES:
        raise InputError("The job definition is over Batch's 24 KB.", "Shorten the prompts or the verl overrides.")
    return json.dumps(definition, indent=2) + "\n"


def hand_over(job: CloudJob, spec: str) -> dict[str, str]:
    if not job.request.storage:
        raise InputError("Without --storage, the run folder would be lost with the job's machine.", STORAGE_FIX)
    if not job.request.queue:
        raise InputError("aws-batch needs --queue.", "`aws batch describe-job-queues` lists yours.")

    def batch(action: str, answer: str, *options: str) -> str:
        return call(["aws", "batch", action, *options, f"--query={answer}", "--output=text"])

    definition = batch("register-job-definition", "jobDefinitionArn", "--cli-input-json", spec)
    where = (f"--job-name={job.name}", f"--job-queue={job.request.queue}", f"--job-definition={definition}")
    job_id = batch("submit-job", "jobId", *where)
    return {
        "Logs": f"aws logs tail /aws/batch/job --follow --log-stream-name-prefix {job.name}/",
        "State": f"aws batch describe-jobs --jobs {job_id} --query 'jobs[0].[status,statusReason]'",
        "Cancel": f"aws batch terminate-job --job-id {job_id} --reason cancelled",
        "Results": f"{job.run_dir.relative_to(STORAGE)} on {job.request.storage}, from any machine that mounts it",
    }


def notes(job: CloudJob) -> list[str]:
    return [
        *[f"{NO_FILE_SYSTEM} stands for your storage. {STORAGE_FIX}"] * (not job.request.storage),
        f"The grace period is 30 s, unless the machines have ECS_CONTAINER_STOP_TIMEOUT={job.grace_seconds}s.",
    ]


def _retry_strategy(job: CloudJob) -> dict[str, Any]:
    # Preemptions use up attempts too, so there are as many as Batch allows.
    attempts = MOST_ATTEMPTS if job.request.retries is None else job.request.retries + 1
    if attempts > MOST_ATTEMPTS:
        raise InputError(f"Batch retries {MOST_ATTEMPTS - 1} times at most.", "Lower --retries.")
    rules = [
        {"onStatusReason": "Host EC2*", "action": "RETRY"},
        {"onExitCode": str(int(ExitCode.INTERRUPTED)), "action": "RETRY"},
        {"onExitCode": str(int(ExitCode.BAD_INPUT)), "action": "EXIT"},
        # 1, and death by a signal.
        {"onExitCode": "1*", "action": "RETRY"},
        # Batch retries whatever no rule matches.
        {"onReason": "*", "action": "EXIT"},
    ]
    return {"attempts": attempts, "evaluateOnExit": rules}


def _volume(storage: str) -> dict[str, Any]:
    if re.fullmatch(r"fs-[0-9a-f]{8,40}", storage):
        return {"efsVolumeConfiguration": {"fileSystemId": storage, "transitEncryption": "ENABLED"}}
    if re.fullmatch(r"/[\w./-]+", storage, re.ASCII):
        return {"host": {"sourcePath": storage}}
    raise InputError(f"--storage is {storage!r}.", STORAGE_FIX)


def _secrets(job: CloudJob) -> dict[str, Any]:
    store, role = job.request.secret_store, job.request.execution_role
    with_role = {"executionRoleArn": role} if role else {}
    if not (job.secrets or store):
        return with_role
    if not (store and role and re.fullmatch(SECRET_ARN, store, re.ASCII)):
        raise InputError(
            "Batch reads secrets from Secrets Manager, with a role.",
            "Give --secret-store the ARN of a secret with each name as a key, and --execution-role a role to read it.",
        )
    return with_role | {"secrets": [{"name": n, "valueFrom": f"{store}:{n}::"} for n in job.secrets or ["HF_TOKEN"]]}


PLATFORM = Platform("aws-batch", ("queue", "secret_store", "execution_role"), "refuse", render, hand_over, notes)
