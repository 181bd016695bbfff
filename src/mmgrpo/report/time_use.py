"""Where a run's time went."""

from dataclasses import dataclass

from mmgrpo.report.record import RunRecord
from mmgrpo.run.phase_times import read_phase_times

BEFORE = {
    "preparing": "Preparing the data",
    "fetching the model": "Fetching the model",
    "waiting for the other nodes": "Waiting for other nodes",
    "starting": "Starting Ray and vLLM",
}
WITHIN_STEPS = {
    "Rollouts": ("gen",),
    "Log-probs": ("old_log_prob", "ref"),
    "Updating the weights": ("update_actor",),
    "Sending weights to vLLM": ("update_weights",),
}
AFTER = {"validating": "Validating", "saving": "Saving", "exporting": "Exporting"}
LEAST_SECONDS = 0.05


@dataclass(frozen=True)
class TimeUse:
    seconds: dict[str, float]
    gpus: int
    is_whole: bool
    """Without times.json, only the steps are known."""

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    @property
    def gpu_hours(self) -> float:
        return self.total * self.gpus / 3600


def time_use(run: RunRecord) -> TimeUse:
    def total(key: str) -> float:
        return sum(line.get(key) or 0 for line in run.metrics)

    phases, in_steps = read_phase_times(run.folder.times), total("step_seconds")
    parts = {label: sum(total(f"timing_s/{key}") for key in keys) for label, keys in WITHIN_STEPS.items()}
    seconds = {
        **{label: phases.get(phase, 0) for phase, label in BEFORE.items()},
        **parts,
        "The rest of the steps": in_steps - sum(parts.values()),
        "Between steps, stalled or redone": phases.get("training", 0) - in_steps,
        **{label: phases.get(phase, 0) for phase, label in AFTER.items()},
    }
    gpus = run.manifest.get("gpus", 0) if run.manifest.get("device") == "cuda" else 0
    return TimeUse({label: spent for label, spent in seconds.items() if spent >= LEAST_SECONDS}, gpus, bool(phases))
