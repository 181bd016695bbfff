"""Where a run stands: kept in status.json, and told in one line a step."""

import statistics
import time
from collections import deque
from contextlib import suppress
from datetime import timedelta

from mmgrpo.errors import Interrupted, RunError
from mmgrpo.run.folder import RunFolder, State
from mmgrpo.run.metrics import Line
from mmgrpo.settings.schema import Settings


class Progress:
    def __init__(self, folder: RunFolder, step: int, settings: Settings) -> None:
        self._folder = folder
        self._step = step
        self._steps = settings.steps
        self._phase_timeout_seconds = settings.phase_timeout_seconds
        self._phase = ""
        self._phase_began = time.monotonic()
        self._recent_seconds: deque[float] = deque(maxlen=10)
        self.has_unsaved_work = False
        """Whether stopping is worth a wait: only once a step has begun."""

    def begin(self, phase: str) -> None:
        self._phase, self._phase_began = phase, time.monotonic()
        self.has_unsaved_work |= phase == "training"
        self._folder.write_status("running", self._step, phase=phase)

    def require_movement(self) -> None:
        if time.monotonic() - self._phase_began > self._phase_timeout_seconds:
            raise RunError(
                f"The run has been {self._phase} for {self._phase_timeout_seconds:g} s, after step {self._step}.",
                f"If {self._folder.logs / 'trainer.log'} shows a hang, start the run again; "
                "if it is only slow, raise phase_timeout_seconds.",
            )

    def finish_step(self, line: Line) -> str:
        self._step = line["step"]
        self.begin(self._phase)
        parts = [f"step {self._step:>{len(str(self._steps))}}/{self._steps}"]
        if seconds := line.get("step_seconds"):
            self._recent_seconds.append(seconds)
            left = timedelta(seconds=round(statistics.median(self._recent_seconds) * (self._steps - self._step)))
            gap = "not finite" if line["logprob_gap"] is None else f"{line['logprob_gap']:.4f}"
            parts += [
                f"reward {line['reward']:.3f}",
                f"logprob_gap {gap}",
                f"{seconds:.1f} s",
                f"{left} left",
            ]
        if "val_score" in line:
            parts.append(f"validation {line['val_score']:.3f}")
        if failed := line.get("failed_rollouts", 0) + line.get("val_failed_rollouts", 0):
            parts.append(f"({failed} rollouts failed and were left out)")
        if line.get("weights_updated") == 0:
            parts.append("(no update)")
        return "  ".join(parts)

    def finish(self) -> None:
        self._folder.write_status("finished", self._steps)

    def end_early(self, error: BaseException) -> None:
        with suppress(OSError):  # a full disk must not hide the error itself
            state: State = "interrupted" if isinstance(error, Interrupted) else "failed"
            self._folder.write_status(state, self._step, reason=str(error))
