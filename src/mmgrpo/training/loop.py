"""The order of a run: step, save, validate, record."""

import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from mmgrpo.data.sample import Split
from mmgrpo.errors import Interrupted, RunError
from mmgrpo.settings.cache_policy import CacheDecision
from mmgrpo.settings.schema import Settings
from mmgrpo.training.alarms import Alarm, Alarms
from mmgrpo.training.trainer import Metrics, Trainer


class Recorder(Protocol):
    """Where the loop's results go."""

    def begin(self, phase: str) -> None: ...
    def record_replies(self, step: int, split: Split, replies: list[dict[str, Any]]) -> None: ...
    def record_step(self, step: int, metrics: Metrics) -> None: ...
    def checkpoint(self, step: int, metrics: Metrics) -> AbstractContextManager[Path]: ...
    def stop_requested(self) -> bool: ...


class Watch(Protocol):
    """Who is told of progress within a step, and of alarms that don't stop the run."""

    def count_rollouts(self, done: int, total: int) -> None: ...
    def sound(self, alarm: Alarm) -> None: ...


def confirm_caches(live: list[tuple[bool, float]], cache: CacheDecision) -> None:
    for prefix_caching, mm_cache_gb in live:
        if (prefix_caching, mm_cache_gb) != (cache.prefix_caching, cache.mm_cache_gb):
            raise RunError(
                f"vLLM started with prefix caching {'on' if prefix_caching else 'off'} and a processor cache of "
                f"{mm_cache_gb:g} GB, but the run asked for {cache}.",
                "Drop any engine_kwargs.vllm override that touches the caches, and check vLLM's version.",
            )


def run_steps(
    trainer: Trainer,
    recorder: Recorder,
    settings: Settings,
    start: int,
    unrecorded: Metrics | None,
    watch: Watch | None = None,
) -> None:
    """`unrecorded` holds the metrics of step `start` if its line is still to be written."""
    loop = _Loop(trainer, recorder, settings, start, watch)
    trainer.on_wait = loop.on_wait
    try:
        if unrecorded is not None:
            loop.validate_and_record(start, unrecorded)
        for step in range(start + 1, settings.steps + 1):
            loop.run_step(step)
    except _StopRequested:
        loop.save()
        saved = f"; step {loop.saved_step} is saved" if loop.saved_step else ""
        raise Interrupted(f"Stopped on request{saved}.", "Run the same command to resume.") from None


class _StopRequested(Exception):
    """Raised only where the weights are those of a finished step."""


class _Loop:
    def __init__(
        self, trainer: Trainer, recorder: Recorder, settings: Settings, start: int, watch: Watch | None
    ) -> None:
        self._trainer, self._recorder, self._settings, self._watch = trainer, recorder, settings, watch
        self._alarms = Alarms(settings)
        self._finished: tuple[int, Metrics] = start, {}
        self._saved_at = time.monotonic()
        self._counted: tuple[int, int] | None = None
        self.saved_step = start

    def on_wait(self, done: int, total: int) -> None:
        if self._watch and self._counted != (done, total):
            self._watch.count_rollouts(done, total)
        self._counted = done, total
        # Rollouts can outlast any notice, and giving them up loses no finished step.
        if self._recorder.stop_requested():
            raise _StopRequested

    def run_step(self, step: int) -> None:
        self._recorder.begin("training")
        metrics = self._trainer.train_step(step)
        self._recorder.record_replies(step, "train", self._trainer.last_replies())
        self._finished = step, metrics
        alarms = self._alarms.check(metrics)
        for alarm in alarms:
            if alarm.stops and (alarm.spoils_weights or step < self._settings.steps):
                if not alarm.spoils_weights:
                    self.save()
                self._recorder.record_step(step, metrics)
                raise RunError(alarm.cause, alarm.fix, alarm.id)
        minutes = self._settings.save_every_minutes
        # Before validation, so that a fault there costs no training.
        if self._due(step, self._settings.save_every) or 0 < minutes <= (time.monotonic() - self._saved_at) / 60:
            self.save()
        self.validate_and_record(step, metrics)
        if self._watch:
            for alarm in alarms:
                self._watch.sound(alarm)
        if self._recorder.stop_requested() and step < self._settings.steps:
            raise _StopRequested

    def save(self) -> None:
        step, metrics = self._finished
        if step > self.saved_step:
            self._recorder.begin("saving")
            with self._recorder.checkpoint(step, metrics) as folder:
                self._trainer.save(folder)
            self.saved_step, self._saved_at = step, time.monotonic()

    def validate_and_record(self, step: int, metrics: Metrics) -> None:
        if self._trainer.config.trainer.val_before_train if step == 0 else self._due(step, self._settings.val_every):
            self._recorder.begin("validating")
            metrics = metrics | self._trainer.validate()
            self._recorder.record_replies(step, "val", self._trainer.last_replies())
            self._finished = step, metrics
        self._recorder.record_step(step, metrics)

    def _due(self, step: int, every: int) -> bool:
        return step == self._settings.steps or (every > 0 and step % every == 0)
