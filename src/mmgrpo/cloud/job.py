"""What the user asks for, the job that follows from it, and what a platform has to supply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple
from urllib.parse import quote

from mmgrpo.cloud.record import JobRecord

ENTRYPOINT = "/usr/local/bin/entrypoint.sh"
# What trains in the image.
COMMAND = (ENTRYPOINT, "train")
# What a job runs. It trains in the same way, and then tells the platform whether to try again.
JOB_COMMAND = (ENTRYPOINT, "mmgrpo", "job")
# Where a job sees its durable storage, except on Slurm, where the storage keeps its own path. If the storage is a
# bucket that is not mounted, this is a local folder, into which the job downloads what it needs.
STORAGE = PurePosixPath("/storage")
USUAL_RETRIES = 3


class JobExit(IntEnum):
    """The exit codes that a job has beside those of `mmgrpo train`."""

    STOPPED = 3
    """An alarm or the time limit stopped the run on purpose, so it must not be retried."""
    BAD_HOST = 69
    """This machine can't train, and another one may."""


@dataclass(frozen=True)
class Request:
    """The options of `mmgrpo submit` that are not settings. docs/cloud/ explains them for each platform."""

    image: str
    name: str = "mmgrpo"
    storage: str | None = None
    gpu_type: str | None = None
    cpus: int | None = None
    memory_gb: int | None = None
    spot: bool = False
    retries: int | None = None
    secret: tuple[str, ...] = ()
    secret_store: str | None = None
    queue: str | None = None
    namespace: str | None = None
    infra: str | None = None
    execution_role: str | None = None
    runtime: str | None = None
    time_limit: int | None = None
    """In minutes."""
    job_role: str | None = None


@dataclass(frozen=True)
class Share:
    """A file or folder of the user's that is uploaded or mounted."""

    local: Path
    remote: PurePosixPath
    """The path at which the job sees it."""


@dataclass(frozen=True)
class CloudJob:
    """A job in terms that every platform shares. The amounts of GPUs, CPUs, memory and disk are for each node."""

    request: Request
    nodes: int
    gpus: int
    """0 for a run on the CPU."""
    cpus: int
    memory_gb: int
    shared_memory_gb: int
    disk_gb: int
    ray_resources: dict[str, int]
    grace_seconds: int
    """How long the platform should wait between asking the job to stop and killing it."""
    storage_root: PurePosixPath
    """Where the job sees its durable storage."""
    run_dir: PurePosixPath
    variables: dict[str, str]
    """The job's environment: printable ASCII without `$`, backquotes or single quotes, so that nothing is expanded."""
    secrets: tuple[str, ...]
    """The names of the secret variables that the job needs, never their values."""
    shares: tuple[Share, ...]
    notes: tuple[str, ...] = ()
    """What the user should know before paying, on any platform."""
    bucket: str | None = None
    """The URL of the job's storage, if that is a bucket that the job reads and writes without a mount."""
    run_url: str | None = None
    """The run folder's URL, if it is in a bucket. It then takes the place of `run_dir`."""
    downloads: tuple[str, ...] = ()
    """The files and folders within `bucket` that the job downloads before it trains."""
    optional_secrets: tuple[str, ...] = ()
    """The secrets that the job uses if they are there: the Hub's token, and the keys of its buckets."""

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def retries(self) -> int:
        """How often the platform starts the job again after a failure."""
        return USUAL_RETRIES if self.request.retries is None else self.request.retries

    @property
    def run(self) -> str:
        """The run folder's URL, or else its path in the job."""
        return self.run_url or str(self.run_dir)

    @property
    def counters(self) -> str:
        """The URL or the folder below which the job notes its first start and its failures."""
        return f"{self.bucket or self.storage_root}/jobs/{self.name}"

    def command(self, *, keeps_time: bool = False) -> list[str]:
        """Returns what each node runs. With `keeps_time`, the job itself saves and stops before its time limit."""
        command = list(JOB_COMMAND)
        if keeps_time and self.request.time_limit:
            seconds = 60 * self.request.time_limit - self.grace_seconds
            command += [f"--stop-after={seconds}", f"--counters={self.counters}"]
        if self.downloads:
            command.append(f"--bucket={self.bucket}")
            command += [f"--download={quote(name)}" for name in self.downloads]
        return command

    @property
    def cache(self) -> PurePosixPath:
        """The job's cache folder. It is on the storage, so that a retry finds the model and the prepared images."""
        return self.storage_root / "runs" / ".cache"


class JobState(NamedTuple):
    """What a platform says of a job."""

    text: str
    """In the platform's own words, such as RUNNING."""
    is_active: bool
    """Whether the job is waiting or running."""


# The state of a job that its platform has deleted or forgotten.
GONE = JobState("gone", is_active=False)


@dataclass(frozen=True)
class Controls:
    """How a platform follows and ends a job that was submitted."""

    state: Callable[[JobRecord], JobState]
    show_logs: Callable[[JobRecord, bool], None]
    """Prints the job's output. The flag says to go on printing as more arrives."""
    cancel: Callable[[JobRecord], None]
    """Ends the job for good."""
    cancel_saves: bool = False
    """Whether `cancel` lets the run save, and waits for that. If not, the run is stopped through its bucket first."""
    download: Callable[[JobRecord, Path, Sequence[str]], None] | None = None
    """Copies a run folder that only the platform can reach into a folder, without the entries that are named."""
    keeps_name: bool = False
    """Whether a job that has ended must be removed, by `cancel`, before another can have its name."""


@dataclass(frozen=True)
class Platform:
    """What a platform's module supplies. To add a platform, write such a module and list it in `submit.PLATFORMS`."""

    name: str
    options: tuple[str, ...]
    """The fields of Request that it uses, beside those that every platform uses."""
    local_files: Literal["upload", "mount", "copy", "refuse"]
    """What becomes of a file on this machine: the platform uploads it or mounts it, or we copy it to the storage.

    "refuse" is for storage that can't be reached from here. A bucket always can, so files are then copied after all.
    """
    render: Callable[[CloudJob], str]
    """Returns the job's spec, as the platform's client reads it."""
    hand_over: Callable[[CloudJob, str], dict[str, str]]
    """Submits the spec, and returns how the platform knows the job and its own commands for it, by their purpose."""
    notes: Callable[[CloudJob], list[str]] = lambda _: []
    """Returns what the user should know about the job on this platform."""
    usual_gpu_types: Callable[[int], tuple[str, ...]] = lambda _: ()
    """Returns the GPU types among which it chooses for a node with that many GPUs, if the request names none."""
    gpu_memory_gb: Mapping[str, float] = field(default_factory=dict)
    """The memory of its GPU types, where their usual names would mislead."""
    mounted_bucket: Callable[[Request], str | None] = lambda _: None
    """Returns the URL of the bucket that it mounts as the storage, if it does. The run is written to that URL."""
    takes_secrets_from_here: bool = False
    """Whether its client passes on secrets from this machine. If not, they are in a store of the platform's."""
    gives_time_to_save: bool = True
    """Whether a job that loses its machine gets the grace period first."""
    check: Callable[[CloudJob], list[str]] = lambda _: []
    """Asks the platform whether the job could start. Raises an error if not, and returns any warnings."""
    price: Callable[[CloudJob], str] = lambda _: "This platform does not tell it."
    """Returns a sentence on what the job costs an hour."""
    controls: Controls | None = None
