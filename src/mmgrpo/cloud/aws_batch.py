"""Renders and submits an AWS Batch job definition that runs on EC2."""

import json
import re
import time

from mmgrpo.cloud.client import CORRECT_IT, call
from mmgrpo.cloud.environment import HUB_TOKEN, has_bucket_keys, secrets_from_here
from mmgrpo.cloud.job import GONE, STORAGE, CloudJob, Controls, JobExit, JobState, Platform
from mmgrpo.cloud.record import JOB_ID, REGION, JobRecord
from mmgrpo.errors import ExitCode, InputError, RunError

# Batch's own limits, on a job's attempts and on the size of its definition.
MOST_ATTEMPTS = 10
MOST_BYTES = 24 * 1024
# The placeholder that a dry run shows when --storage is not given.
NO_FILE_SYSTEM = "fs-00000000"
STORAGE_FIX = (
    "Give --storage a bucket such as s3://BUCKET, an EFS id, fs-…, or the path at which every machine of the queue "
    "mounts shared storage."
)
ENDED_STATES = ("SUCCEEDED", "FAILED")
LOG_GROUP = "/aws/batch/job"
# Picks the log streams of a job's past attempts and of its present one.
LOG_STREAMS = "jobs[0].[attempts[].container.logStreamName, container.logStreamName][]"
POLL_SECONDS = 5
SECRET_ARN = r"arn:aws[\w-]*:secretsmanager:[\w-]+:\d{12}:secret:[\w/+=.@-]+"


def render(job: CloudJob) -> str:
    """Returns the job definition as JSON. Raises an InputError if the job exceeds one of Batch's limits."""
    if job.nodes > 1:
        raise InputError("An aws-batch job has one node.", "Use more --gpus, or skypilot, which reaches AWS too.")
    definition: dict[str, object] = {
        "jobDefinitionName": job.name,
        "type": "container",
        "platformCapabilities": ["EC2"],
        "containerProperties": _container(job),
        "retryStrategy": _retry_strategy(job),
    }
    if job.request.time_limit:
        # This limits one attempt, in case the job fails to stop itself.
        definition["timeout"] = {"attemptDurationSeconds": 60 * job.request.time_limit}
    if len(json.dumps(definition)) > MOST_BYTES:
        raise InputError("The job definition is over Batch's 24 KB.", "Shorten the prompts or the verl overrides.")
    return json.dumps(definition, indent=2) + "\n"


def check(job: CloudJob) -> list[str]:
    """Raises an InputError if the job lacks its storage or its queue. Warns of a token that stays on this machine."""
    if not job.request.storage and not job.bucket:
        raise InputError("Without --storage, the run folder would be lost with the job's machine.", STORAGE_FIX)
    if not job.request.queue:
        raise InputError("aws-batch needs --queue.", "`aws batch describe-job-queues` lists yours.")
    if HUB_TOKEN in secrets_from_here(job) and HUB_TOKEN not in _secret_names(job):
        return [
            "The job won't have your Hugging Face token. Put it in Secrets Manager, and give --secret-store and "
            f"--secret {HUB_TOKEN}."
        ]
    return []


def hand_over(job: CloudJob, spec: str) -> dict[str, str]:
    """Registers the definition and submits a job of it. Returns the job's id, and the AWS CLI's commands for it."""
    check(job)
    definition = _call_batch("register-job-definition", "--cli-input-json", spec, field="jobDefinitionArn")
    options = (f"--job-name={job.name}", f"--job-queue={job.request.queue}", f"--job-definition={definition}")
    job_id = _call_batch("submit-job", *options, field="jobId")
    on_file_system = f"{job.run_dir.relative_to(STORAGE)} on {job.request.storage}, from any machine that mounts it"
    return {
        JOB_ID: job_id,
        REGION: definition.split(":")[3],
        "Logs": f"aws logs tail {LOG_GROUP} --follow --log-stream-name-prefix {job.name}/",
        "State": f"aws batch describe-jobs --jobs {job_id} --query 'jobs[0].[status,statusReason]'",
        "Cancel": f"aws batch terminate-job --job-id {job_id} --reason cancelled",
        "Results": job.run_url or on_file_system,
    }


def notes(job: CloudJob) -> list[str]:
    """Returns what the user should know about this job on Batch."""
    found = [f"The grace period is 30 s, unless the machines have ECS_CONTAINER_STOP_TIMEOUT={job.grace_seconds}s."]
    if not job.request.storage and not job.bucket:
        found.insert(0, f"{NO_FILE_SYSTEM} stands for your storage. {STORAGE_FIX}")
    if job.run_url and not job.request.job_role and not has_bucket_keys(job, job.secrets):
        found.append("The job reaches its bucket with its machine's role. --job-role gives it a role of its own.")
    return found


def state(record: JobRecord) -> JobState:
    """Returns the job's state. Batch forgets a job about a week after it has ended."""
    status = json.loads(_describe(record, "jobs[0].status"))
    return JobState(status, status not in ENDED_STATES) if status else GONE


def show_logs(record: JobRecord, follow: bool) -> None:
    """Prints the output of each of the job's attempts, and with `follow` what is added until the job ends."""
    tokens: dict[str, str | None] = {}
    while True:
        is_last_look = not follow or not state(record).is_active
        streams = json.loads(_describe(record, LOG_STREAMS))
        for stream in dict.fromkeys(streams or []):
            tokens[stream] = _show_stream(record, stream, tokens.get(stream))
        if is_last_look:
            break
        time.sleep(POLL_SECONDS)
    if not tokens:
        raise RunError(f"Batch has no log of {record.name}.", "It keeps one once the job starts; --follow waits.")


def cancel(record: JobRecord) -> None:
    """Terminates the job, which Batch then does not retry."""
    _call_aws(record, "batch", "terminate-job", f"--job-id={record.details[JOB_ID]}", "--reason=cancelled")


def _show_stream(record: JobRecord, stream: str, token: str | None) -> str | None:
    """Prints a log stream from the place that `token` marks, and returns the token that marks its end."""
    command = ["logs", "get-log-events", f"--log-group-name={LOG_GROUP}", f"--log-stream-name={stream}"]
    while True:
        place = [f"--next-token={token}"] if token else []
        try:
            page = json.loads(_call_aws(record, *command, "--start-from-head", *place))
        except RunError as error:
            if "ResourceNotFoundException" in error.cause:  # The stream is named before its container starts.
                return token
            raise
        for event in page["events"]:
            print(event["message"], flush=True)
        if page["nextForwardToken"] == token:
            return token
        token = page["nextForwardToken"]


def _describe(record: JobRecord, query: str) -> str:
    return _call_aws(record, "batch", "describe-jobs", f"--jobs={record.details[JOB_ID]}", f"--query={query}")


def _call_aws(record: JobRecord, *arguments: str) -> str:
    """Runs the AWS CLI in the job's region, and returns its answer as JSON."""
    return call(["aws", *arguments, f"--region={record.details[REGION]}", "--output=json"], fix=CORRECT_IT)


def _call_batch(action: str, *options: str, field: str) -> str:
    """Runs `aws batch ACTION`, and returns one field of its answer."""
    return call(["aws", "batch", action, *options, f"--query={field}", "--output=text"])


def _container(job: CloudJob) -> dict[str, object]:
    amounts = {"VCPU": job.cpus, "MEMORY": 1024 * job.memory_gb, "GPU": job.gpus}
    variables = job.variables | {"XDG_CACHE_HOME": str(job.cache)}
    roles = {"executionRoleArn": job.request.execution_role, "jobRoleArn": job.request.job_role}
    return {
        "image": job.request.image,
        # Batch keeps the image's entrypoint, so this holds only the arguments.
        "command": job.command(keeps_time=True)[1:],
        "resourceRequirements": [{"type": kind, "value": str(amount)} for kind, amount in amounts.items() if amount],
        "linuxParameters": {"sharedMemorySize": 1024 * job.shared_memory_gb, "initProcessEnabled": True},
        "environment": [{"name": name, "value": value} for name, value in variables.items()],
        **{key: role for key, role in roles.items() if role},
        **_secrets(job),
        **_mount(job),
    }


def _mount(job: CloudJob) -> dict[str, object]:
    if job.bucket:
        return {}
    return {
        "volumes": [{"name": "storage", **_volume(job.request.storage or NO_FILE_SYSTEM)}],
        "mountPoints": [{"sourceVolume": "storage", "containerPath": str(STORAGE)}],
    }


def _retry_strategy(job: CloudJob) -> dict[str, object]:
    # Preemptions use up attempts too, so by default the job gets as many as Batch allows.
    attempts = MOST_ATTEMPTS if job.request.retries is None else job.request.retries + 1
    if attempts > MOST_ATTEMPTS:
        raise InputError(f"Batch retries {MOST_ATTEMPTS - 1} times at most.", "Lower --retries.")
    rules = [
        {"onStatusReason": "Host EC2*", "action": "RETRY"},
        {"onExitCode": str(int(ExitCode.INTERRUPTED)), "action": "RETRY"},
        {"onExitCode": str(int(JobExit.BAD_HOST)), "action": "RETRY"},
        # This matches exit code 1, and the codes from 129 on of a process that a signal killed.
        {"onExitCode": "1*", "action": "RETRY"},
        # This ends the job at bad input, 2, and at a stop on purpose, 3. Batch takes five rules at most.
        {"onReason": "*", "action": "EXIT"},
    ]
    return {"attempts": attempts, "evaluateOnExit": rules}


def _volume(storage: str) -> dict[str, object]:
    if re.fullmatch(r"fs-[0-9a-f]{8,40}", storage):
        return {"efsVolumeConfiguration": {"fileSystemId": storage, "transitEncryption": "ENABLED"}}
    if re.fullmatch(r"/[\w./-]+", storage, re.ASCII):
        return {"host": {"sourcePath": storage}}
    raise InputError(f"--storage is {storage!r}.", STORAGE_FIX)


def _secrets(job: CloudJob) -> dict[str, object]:
    store = job.request.secret_store
    if not job.secrets and not store:
        return {}
    if not store or not job.request.execution_role or not re.fullmatch(SECRET_ARN, store, re.ASCII):
        raise InputError(
            "Batch reads secrets from Secrets Manager, and needs a role to do so.",
            "Give --secret-store the ARN of a secret with each name as a key, and --execution-role a role to read it.",
        )
    return {"secrets": [{"name": name, "valueFrom": f"{store}:{name}::"} for name in _secret_names(job)]}


def _secret_names(job: CloudJob) -> tuple[str, ...]:
    """Returns the keys that the job reads from its store. Batch fails a job if one is missing, so none is optional."""
    if not job.request.secret_store:
        return ()
    return job.secrets or (HUB_TOKEN,)


PLATFORM = Platform(
    name="aws-batch",
    options=("queue", "secret_store", "execution_role", "job_role"),
    local_files="refuse",
    render=render,
    hand_over=hand_over,
    notes=notes,
    gives_time_to_save=False,
    check=check,
    controls=Controls(state, show_logs, cancel),
)
