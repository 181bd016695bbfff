"""What the user asks for, the job that follows from it, and what a platform has to supply."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

COMMAND = ("/usr/local/bin/entrypoint.sh", "train")
# Where a job sees the durable storage. Slurm's keeps its own path.
STORAGE = PurePosixPath("/storage")
USUAL_RETRIES = 3


@dataclass(frozen=True)
class Request:
    """The options of `mmgrpo submit` that are no settings."""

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


@dataclass(frozen=True)
class Share:
    """A file or folder of the user's that is uploaded or mounted."""

    local: Path
    remote: PurePosixPath


@dataclass(frozen=True)
class CloudJob:
    request: Request
    nodes: int
    gpus: int
    """On each node, like the four below. None on the CPU."""
    cpus: int
    memory_gb: int
    shared_memory_gb: int
    disk_gb: int
    ray_resources: dict[str, int]
    grace_seconds: int
    storage_root: PurePosixPath
    run_dir: PurePosixPath
    variables: dict[str, str]
    """Printable ASCII without `$`, backquotes or single quotes, which leaves no platform anything to expand."""
    secrets: tuple[str, ...]
    """Names of variables."""
    shares: tuple[Share, ...]
    notes: tuple[str, ...] = ()
    """What the user should know before paying, on any platform."""

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def retries(self) -> int:
        return USUAL_RETRIES if self.request.retries is None else self.request.retries

    @property
    def cache(self) -> PurePosixPath:
        """On the storage, so that a retry neither fetches the model nor prepares the pictures again."""
        return self.storage_root / "runs" / ".cache"


@dataclass(frozen=True)
class Platform:
    name: str
    options: tuple[str, ...]
    """The fields of Request that it heeds, beside those that all do."""
    local_files: Literal["upload", "mount", "refuse"]
    render: Callable[[CloudJob], str]
    hand_over: Callable[[CloudJob, str], dict[str, str]]
    """Submits the spec, and returns the commands that follow, by what they do."""
    notes: Callable[[CloudJob], list[str]] = lambda _: []
    usual_gpu_types: tuple[str, ...] = ()
    """Those among which it chooses where the request names none."""
