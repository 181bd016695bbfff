"""Follows a run's progress: keeps status.json up to date, notices stalls, and words one line for each step."""

import statistics
import time
from collections import deque
from contextlib import suppress

from mmgrpo.errors import Breakdown, InputError, Interrupted, RunError
from mmgrpo.meter import clock_time
from mmgrpo.run.folder import RunFolder, State, StatusDetails
from mmgrpo.run.metrics import Numbers
from mmgrpo.run.phase_times import PhaseTimes
from mmgrpo.run.phases import Phase
from mmgrpo.run.terms import recorded
from mmgrpo.settings.schema import Activity, Settings
from mmgrpo.supervisor.stop_signals import StopRequest
from mmgrpo.supervisor.watch.deadlines import Deadlines
from mmgrpo.wording import counted

# The activity with which each phase begins. Deadlines are kept by activity.
ACTIVITY_BY_PHASE: dict[Phase, Activity] = {
    Phase.PREPARING: "start",
    Phase.FETCHING_MODEL: "download",
    Phase.WAITING_FOR_NODES: "download",
    Phase.STARTING: "start",
    Phase.TRAINING: "rollouts",
    Phase.VALIDATING: "rollouts",
    Phase.SAVING: "save",
    Phase.EXPORTING: "export",
}
# The phases that have more than one activity.
ACTIVITIES_BY_PHASE: dict[Phase, tuple[Activity, ...]] = {
    Phase.TRAINING: ("rollouts", "update"),
    Phase.VALIDATING: ("rollouts", "update"),
}
STATUS_SECONDS = 5


class Progress:
    """The progress of one start of the run in `folder`, from `step` on. `began` is a time.monotonic."""

    def __init__(self, folder: RunFolder, step: int, settings: Settings, began: float | None = None) -> None:
        self._folder = folder
        self._times = PhaseTimes(folder.times, began)
        self._settings = settings
        self._deadlines = Deadlines(settings)
        self._phase_began = self._written_at = time.monotonic()
        self.rollouts: tuple[int, int] | None = None
        """How many rollouts of the present phase have finished, and how many it has."""
        self._incidents: StatusDetails = {}
        self._recent_step_seconds: deque[float] = deque(maxlen=10)
        self.stop = StopRequest(settings.stop_grace_seconds)
        """The request to stop, whose grace time covers both the save and the uploads."""
        self.step = step
        self.phase = Phase.PREPARING
        self.has_unsaved_work = False
        """Whether a stop should wait for a save, which it should once a step has begun."""

    def begin(self, phase: Phase) -> None:
        """Records that the run has entered `phase`."""
        self.phase = phase
        self._phase_began = time.monotonic()
        self.rollouts = None
        self._times.begin(phase)
        if phase == Phase.TRAINING:
            self.has_unsaved_work = True
        self._deadlines.moved(ACTIVITY_BY_PHASE.get(phase, "update"))
        self._write_running()

    def count_rollouts(self, done: int, total: int) -> None:
        """Records that `done` of `total` rollouts have finished. After the last, the update's deadline holds."""
        self.rollouts = done, total
        self._deadlines.moved("rollouts" if done < total else "update")

    def begin_stopping(self, error: RunError) -> None:
        """Shows the fault in status.json at once, since ending the processes takes a while."""
        self._incidents["last_fault"] = error.cause
        self._write_running()

    def prepare_restart(self) -> None:
        """Allows a start's time for verifying the checkpoint, so that `status` doesn't call the run stuck."""
        self._deadlines.start_again(after_a_stall=False)
        self.begin(Phase.PREPARING)

    def start_again(self, step: int, after: RunError) -> None:
        """Records a restart from the checkpoint of `step`, after that error."""
        self.step = step
        self.has_unsaved_work = False
        self._incidents["restarts"] = self._incidents.get("restarts", 0) + 1
        self._deadlines.start_again(after_a_stall=after.kind == "stall")
        self.begin(Phase.STARTING)

    def record_alarm(self, id: str, cause: str, fix: str) -> str:
        """Records an alarm in the status and the history. Returns the line to show."""
        self._incidents["alarms"] = sorted({id, *self._incidents.get("alarms", ())})
        diagnosis = {"id": id, "evidence": "", "cause": cause, "fix": fix}
        self._folder.history.add("alarm", self.step, diagnoses=[diagnosis])
        return f"Alarm: {cause} {fix}"

    def stop_is_asked(self) -> bool:
        """Whether `mmgrpo stop` has asked for a stop through the run folder."""
        return self._folder.stop_is_asked()

    def require_movement(self) -> None:
        """Raises if the run has stalled or has lost its folder. Otherwise it refreshes status.json now and then."""
        if self._folder.claim_is_lost():
            raise InputError(f"Another run has taken {self._folder.location}.", "Give each run a folder of its own.")
        self._require_phase_in_time()
        self._require_recent_progress()
        if time.monotonic() - self._written_at > STATUS_SECONDS:
            self._write_running()

    def finish_step(self, line: Numbers) -> str:
        """Records the step that has this line in metrics.jsonl. Returns the line to show."""
        self.step = int(line["step"] or 0)
        if "step_seconds" in line:
            self._deadlines.step_finished()
        self._write_running()
        steps = self._settings.steps
        parts = [f"step {self.step:>{len(str(steps))}}/{steps}"]
        seconds = line.get("step_seconds")
        if seconds:
            self._recent_step_seconds.append(seconds)
            if line.get("left_out_rollouts") and not recorded([line], "reward"):
                parts.append("no reward")
            else:
                parts.append(f"reward {_decimal(line['reward'], 3)}")
            # A line that a checkpoint brings along may be from before dynamic sampling was turned on.
            if self._settings.dynamic_sampling and "groups_with_signal" in line and "groups_sampled" in line:
                parts.append(f"signal {line['groups_with_signal']}/{self._settings.batch_size}")
                parts.append(f"sampled {line['groups_sampled']}")
            parts.append(f"logprob_gap {_decimal(line['logprob_gap'], 4)}")
            parts += [f"{seconds:.1f} s", f"{clock_time(self.seconds_left() or 0)} left"]
        if "val_score" in line:
            parts.append(f"validation {_decimal(line['val_score'], 3)}")
            by_source = [name for name in line if name.startswith("val_score/")]
            parts += [f"[{name.removeprefix('val_score/')} {_decimal(line[name], 3)}]" for name in by_source]
        failed = sum(line.get(name) or 0 for name in ("failed_rollouts", "val_failed_rollouts"))
        if failed:
            parts.append(f"({counted(int(failed), 'failed rollout')} left out)")
        left_out = sum(line.get(name) or 0 for name in ("left_out_rollouts", "val_left_out_rollouts"))
        if left_out:
            parts.append(f"({left_out} left out by the reward)")
        if line.get("weights_updated") == 0:
            parts.append("(no update)")
        return "  ".join(parts)

    def seconds_left(self) -> float | None:
        """Returns how long the remaining steps will take, without validations and saves, once a step has been timed."""
        if not self._recent_step_seconds:
            return None
        return statistics.median(self._recent_step_seconds) * (self._settings.steps - self.step)

    def finish(self, epochs: float | None = None) -> None:
        """Records that the run has finished. `epochs` is the setting from which its steps were worked out, if any."""
        self._incidents.pop("last_fault", None)
        self._times.write()
        details: StatusDetails = {"epochs": epochs} if epochs else {}
        if not self._settings.patience:
            self._folder.write_status("finished", self._settings.steps, **(details | self._incidents))
            return
        best_step = self._folder.best_saved_step()
        if best_step is not None:
            details["best_model_step"] = best_step
        if self.step < self._settings.steps:
            details.pop("epochs", None)
            validations = counted(self._settings.patience, "validation")
            details["patience"] = self._settings.patience
            details["reason"] = f"patience ended the run at step {self.step}, after {validations} without a new best."
        self._folder.write_status("finished", self.step, **(details | self._incidents))

    def end_early(self, error: BaseException) -> None:
        """Records that `error` has interrupted the run, or made it fail."""
        self._incidents.pop("last_fault", None)
        self._write("interrupted" if isinstance(error, Interrupted) else "failed", {"reason": str(error)})

    def _require_phase_in_time(self) -> None:
        activities = ACTIVITIES_BY_PHASE.get(self.phase, (self._deadlines.activity,))
        # Deadlines that the user has set for this phase's activities outrank the limit on all phases.
        users_seconds = sum(self._settings.deadlines.get(activity, 0) for activity in activities)
        limit = max(self._settings.phase_timeout_seconds, users_seconds)
        if time.monotonic() - self._phase_began > limit:
            raise self._stall(f"The run has been {self.phase} for {limit:g} s", "phase_timeout_seconds")

    def _require_recent_progress(self) -> None:
        allowed = self._deadlines.allowed_seconds()
        if self._deadlines.silent_seconds() > allowed:
            activity = self._deadlines.activity
            detail = f"{activity}, {_fraction(*self.rollouts)} rollouts done" if self.rollouts else activity
            cause = f"The run made no progress for {allowed:.0f} s while {self.phase} ({detail})"
            raise self._stall(cause, f"`{activity}` in deadlines")

    def _stall(self, cause: str, setting: str) -> Breakdown:
        fix = f"Read the stacks in {self._folder.logs}/breakdown-*. If it was only slow, raise {setting}."
        return Breakdown(f"{cause}, after step {self.step}.", fix, "stall")

    def _write_running(self) -> None:
        details: StatusDetails = {"steps": self._settings.steps, "phase": self.phase}
        if self.rollouts:
            details["rollouts"] = _fraction(*self.rollouts)
        if self._deadlines.activity != "download":  # A download is watched by its own code.
            seconds_left = self._deadlines.allowed_seconds() - self._deadlines.silent_seconds()
            details["deadline"] = round(time.time() + seconds_left)
        self._write("running", details)

    def _write(self, state: State, details: StatusDetails) -> None:
        self._written_at = time.monotonic()
        # A full disk must not hide the error itself, and the trainer meets it at its next write.
        with suppress(OSError):
            if not self._folder.claim_is_lost():
                self._folder.write_status(state, self.step, **(details | self._incidents))
                self._times.write()


def _fraction(done: int, total: int) -> str:
    return f"{done}/{total}"


def _decimal(value: float | None, digits: int) -> str:
    return "not finite" if value is None else f"{value:.{digits}f}"
