"""Where a run stands, as seen from outside it."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mmgrpo.run.claim import Claim
from mmgrpo.run.folder import RunFolder
from mmgrpo.run.history import Entry
from mmgrpo.run.metrics import Line

# The image's health check finds the run through a link at this path.
LINK_VARIABLE = "RUN_LINK"
# status.json trails the run by a few seconds, and a restart takes some.
OVERDUE_SECONDS = 120


@dataclass(frozen=True)
class Standing:
    state: str
    """That of status.json; or `killed` or `stuck`, where it says running and the run is not."""
    step: int
    steps: int | None = None
    phase: str = ""
    rollouts: str = ""
    reason: str = ""
    checkpoint: int | None = None
    latest: Line = field(default_factory=dict)
    restarts: list[Entry] = field(default_factory=list)
    alarms: list[Entry] = field(default_factory=list)

    @property
    def healthy(self) -> bool:
        return self.state in ("running", "finished")

    def __str__(self) -> str:
        doing = f", {self.phase}" * bool(self.phase) + f" ({self.rollouts} rollouts)" * bool(self.rollouts)
        lines = [f"{self.state} at step {self.step}{f' of {self.steps}' * bool(self.steps)}{doing}"]
        lines += ["  ".join(f"{name} {value:.4g}" for name, value in self.latest.items())] * bool(self.latest)
        lines.append("No checkpoint yet" if self.checkpoint is None else f"Checkpoint: step {self.checkpoint}")
        for title, entries in (("Restart", self.restarts), ("Alarm", self.alarms)):
            lines += [f"{title} after step {entry['step']}: {entry['diagnoses'][0]['cause']}" for entry in entries]
        return "\n".join([*lines, *filter(None, [self.reason])])


def standing_of(folder: RunFolder) -> Standing:
    held = Claim(folder.path).holder_is_alive()
    if not held:  # a first start has no manifest until its data is prepared
        folder.require_run()
    status = folder.read_status()
    state = status.get("state", "running")
    if state == "running" and not held:
        # Read again, since it may have ended in between.
        state = {"running": "killed"}.get(state := (status := folder.read_status()).get("state", "running"), state)
    elif state == "running" and time.time() > status.get("deadline", float("inf")) + OVERDUE_SECONDS:
        state = "stuck"
    latest: Line = {}
    for line in folder.metrics.read():
        latest |= {
            n: line[n] for n in ("reward", "logprob_gap", "step_seconds", "val_score") if line.get(n) is not None
        }
    checkpoint, entries = folder.checkpoints.newest_whole(), folder.history.since_last_start()
    return Standing(
        state,
        status.get("step", 0),
        **{name: status[name] for name in ("steps", "phase", "rollouts", "reason") if name in status},
        checkpoint=checkpoint.step if checkpoint else None,
        latest=latest,
        restarts=[entry for entry in entries if entry["event"] == "restart"],
        alarms=[entry for entry in entries if entry["event"] == "alarm"],
    )


def link_for_health_check(folder: RunFolder) -> None:
    if link := os.environ.get(LINK_VARIABLE):
        with suppress(OSError):
            Path(link).parent.mkdir(exist_ok=True)
            if Path(link).is_symlink():
                Path(link).unlink()
            Path(link).symlink_to(folder.path)
