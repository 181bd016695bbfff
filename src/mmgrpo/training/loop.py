"""The order of a run: step, save, validate, record."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from mmgrpo.data.sample import Split
from mmgrpo.errors import Interrupted, RunError
from mmgrpo.settings.cache_policy import CacheDecision
from mmgrpo.settings.schema import Settings
from mmgrpo.training.trainer import Metrics, Trainer


class Recorder(Protocol):
    """Where the loop's results go."""

    def begin(self, phase: str) -> None: ...
    def record_replies(self, step: int, split: Split, replies: list[dict[str, Any]]) -> None: ...
    def record_step(self, step: int, metrics: Metrics) -> None: ...
    def checkpoint(self, step: int, metrics: Metrics) -> AbstractContextManager[Path]: ...
    def stop_requested(self) -> bool: ...


def confirm_caches(live: list[tuple[bool, float]], cache: CacheDecision) -> None:
    for prefix_caching, mm_cache_gb in live:
        if (prefix_caching, mm_cache_gb) != (cache.prefix_caching, cache.mm_cache_gb):
            raise RunError(
                f"vLLM started with prefix caching {'on' if prefix_caching else 'off'} and a processor cache of "
                f"{mm_cache_gb:g} GB, but the run asked for {cache}.",
                "Drop any engine_kwargs.vllm override that touches the caches, and check vLLM's version.",
            )


def run_steps(trainer: Trainer, recorder: Recorder, settings: Settings, start: int, unrecorded: Metrics | None) -> None:
    """`unrecorded` holds the metrics of step `start` if its line is still to be written."""

    def due(step: int, every: int) -> bool:
        return step == settings.steps or (every > 0 and step % every == 0)

    def save(step: int, metrics: Metrics) -> None:
        recorder.begin("saving")
        with recorder.checkpoint(step, metrics) as folder:
            trainer.save(folder)

    def validate_and_record(step: int, metrics: Metrics) -> None:
        if trainer.config.trainer.val_before_train if step == 0 else due(step, settings.val_every):
            recorder.begin("validating")
            metrics = metrics | trainer.validate()
            recorder.record_replies(step, "val", trainer.last_replies())
        recorder.record_step(step, metrics)

    if unrecorded is not None:
        validate_and_record(start, unrecorded)
    for step in range(start + 1, settings.steps + 1):
        recorder.begin("training")
        metrics = trainer.train_step(step)
        recorder.record_replies(step, "train", trainer.last_replies())
        # Before validation, so that a fault there costs no training.
        if saved := recorder.stop_requested() or due(step, settings.save_every):
            save(step, metrics)
        validate_and_record(step, metrics)
        if recorder.stop_requested() and step < settings.steps:
            if not saved:
                save(step, metrics)
            raise Interrupted(f"Stopped on request; step {step} is saved.", "Run the same command to resume.")
