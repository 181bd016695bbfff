"""The two meters of a run: one for its steps, and one for the validation that is under way."""

from mmgrpo.meter import Meter, SamplingMeter
from mmgrpo.run.phases import Phase
from mmgrpo.supervisor.progress import Progress
from mmgrpo.wording import Say


class RunMeters:
    """Shows a run's `progress`. Each step prints a line of its own, so in a log only a validation adds lines."""

    def __init__(self, progress: Progress, steps: int, say: Say) -> None:
        self._progress = progress
        self._steps = steps
        self._say = say
        self._of_steps = Meter("Starting", "steps")
        self._of_validation: Meter | None = None

    def refresh(self) -> None:
        """Brings the meters up to date."""
        progress = self._progress
        if progress.phase == Phase.VALIDATING:
            self._of_steps.close()
            self._show_validation()
            return
        self._close_validation()
        self._of_steps.title = progress.phase.capitalize()
        if progress.phase == Phase.STARTING:
            self._of_steps.show_waiting()
        else:
            self._of_steps.show_with_estimate(progress.step, self._steps, progress.seconds_left())

    def close(self) -> None:
        """Removes the bars."""
        self._of_steps.close()
        self._close_validation()

    def _show_validation(self) -> None:
        if self._of_validation is None:
            self._of_validation = SamplingMeter("Validating", "rollouts", self._say)
        if self._progress.rollouts:
            self._of_validation.show(*self._progress.rollouts)

    def _close_validation(self) -> None:
        if self._of_validation is not None:
            self._of_validation.close()
            self._of_validation = None
