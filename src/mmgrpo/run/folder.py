"""The run folder: its layout, its manifest and status, and who may write to it."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

from mmgrpo.errors import InputError
from mmgrpo.files import write_atomically
from mmgrpo.run.checkpoints import Checkpoint, Checkpoints
from mmgrpo.run.claim import Claim, Taken
from mmgrpo.run.history import History
from mmgrpo.run.metrics import MetricsLog
from mmgrpo.settings.paths import BUILT_IN_TASKS
from mmgrpo.settings.pins import stack_versions
from mmgrpo.settings.plan import Plan

FORMAT_VERSION = 1
State = Literal["running", "finished", "interrupted", "failed"]
NEW_FOLDER = "choose another folder with --run-dir or MMGRPO_RUN_DIR"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.manifest = path / "manifest.json"
        self.status = path / "status.json"
        self.metrics = MetricsLog(path / "metrics.jsonl")
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.samples = path / "samples"
        self.logs = path / "logs"
        self.tensorboard = path / "tensorboard"
        self.model = path / "model"
        self.history = History(path / "history.jsonl")
        self.baseline = path / "baseline.json"
        self.times = path / "times.json"
        self.report = path / "report.html"
        self._claim = Claim(path)

    @contextmanager
    def claim(self, say: Callable[[str], None] = lambda _: None) -> Iterator[None]:
        """Hold the folder for one run."""
        self._refuse_foreign_content()
        with ExitStack() as held:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(self._claim.held(say))
            except Taken as error:
                cause = f"Another run, on {error}, is using {self.path}."
                raise InputError(cause, f"Stop it, or {NEW_FOLDER}.") from error
            except OSError as error:
                raise InputError(
                    f"Can't write to {self.path}: {error.strerror}.", f"Make it writable, or {NEW_FOLDER}."
                ) from error
            yield

    def claim_is_lost(self) -> bool:
        return self._claim.lost

    def stop_is_asked(self) -> bool:
        return self._claim.stop_is_asked

    def require_run(self) -> None:
        """For the commands that read a run."""
        if not self.manifest.exists():
            raise InputError(f"{self.path} is not a run folder.", "Name the folder that holds manifest.json.")
        self._refuse_foreign_content()

    def resume_point(self, plan: Plan, data_fingerprint: str | None = None) -> Checkpoint | None:
        """The checkpoint to go on from, if any. Raises if it belongs to a different run."""
        checkpoint = self.checkpoints.newest_whole()
        if checkpoint is None:
            if self.model.exists() or self.checkpoints.any_sealed():
                raise InputError(
                    f"{self.path} holds a trained run, but no whole checkpoint to resume from.",
                    f"Starting over would replace it: delete it yourself, or {NEW_FOLDER}.",
                )
            return None
        recorded = read_json(self.manifest)
        wanted = _identity(plan) | ({"data_fingerprint": data_fingerprint} if data_fingerprint else {})
        if recorded.get("data") not in BUILT_IN_TASKS and plan.settings.data not in BUILT_IN_TASKS:
            del wanted["data"]  # files may move; the fingerprint tells whether their rows are the same
        for name, value in wanted.items():
            if recorded.get(name) != value:
                difference = f"{name} {recorded.get(name)}, and this one has {value}"
                if name == "data_fingerprint":
                    difference = "another data_fingerprint: its rows, pictures or prompts were not these"
                raise InputError(
                    f"{self.path} holds a run with {difference}.",
                    f"Resume with the run's own settings, which are in {self.config}. Or {NEW_FOLDER}; "
                    "to start there from these weights, give --model the folder that `mmgrpo export` writes.",
                )
        if checkpoint.step > plan.settings.steps:
            raise InputError(
                f"{self.path} is already at step {checkpoint.step}, past the {plan.settings.steps} asked for.",
                f"Raise --steps, or {NEW_FOLDER}.",
            )
        return checkpoint

    def write_config(self, plan: Plan) -> None:
        write_atomically(self.config, plan.as_recipe())

    def write_manifest(self, plan: Plan, data_fingerprint: str) -> None:
        manifest = {"format_version": FORMAT_VERSION, **_identity(plan), "data_fingerprint": data_fingerprint}
        _write_json(self.manifest, manifest | {"versions": stack_versions()})

    def write_status(self, state: State, step: int, **details: Any) -> None:
        _write_json(self.status, {"state": state, "step": step, **details})

    def read_status(self) -> dict[str, Any]:
        status = read_json(self.status) if self.status.exists() else {}
        if not isinstance(status.get("step", 0), int):
            raise InputError(f"Can't read {self.status}: its step is not a whole number.", "Restore it, or delete it.")
        return status

    def is_finished(self) -> bool:
        return self.read_status().get("state") == "finished" and self.model.is_dir()

    def finished_at(self, step: int) -> bool:
        return self.is_finished() and self.read_status().get("step") == step

    def rewind_to(self, step: int | None) -> None:
        """Forget the steps after `step`, or all for None: they are about to be made again."""
        self.metrics.keep_through(step)
        self.samples.mkdir(exist_ok=True)
        for replies in self.samples.glob("*-[0-9]*.jsonl"):
            made_at = replies.stem.rpartition("-")[2]
            if made_at.isdecimal() and (step is None or int(made_at) > step):
                replies.unlink()

    def _refuse_foreign_content(self) -> None:
        if self.manifest.exists():
            version = read_json(self.manifest).get("format_version")
            if version != FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format version {version}, and this mmgrpo reads {FORMAT_VERSION}.",
                    f"Upgrade mmgrpo, or {NEW_FOLDER}.",
                )
            return
        for entry in (self.model, self.checkpoints.path, self.metrics.path, self.samples):
            if entry.exists():
                raise InputError(
                    f"{self.path} is not a run folder, and a run would write over its {entry.name}.",
                    f"Move that away, or {NEW_FOLDER}.",
                )


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Can't read {path}: {error}.", f"Restore it, or {NEW_FOLDER}.") from error


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=2) + "\n")


def _identity(plan: Plan) -> dict[str, Any]:
    """What a checkpoint fixes: its weights and their shards, its optimizer's state, and its place in the data."""
    names = ("device", "model", "learning_rate", "data", "seed", "train_size", "val_size", "image_size", "batch_size")
    return {name: getattr(plan.settings, name) for name in (*names, "lora_rank", "lora_alpha")} | {"gpus": plan.gpus}
