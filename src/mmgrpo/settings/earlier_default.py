"""A run that was begun when `circles` was the GPUs' default resumes without naming it."""

import json
from contextlib import suppress

from mmgrpo.settings.paths import CIRCLES, CLUTTERED_CIRCLES
from mmgrpo.settings.schema import Settings


def keep_circles_for_old_runs(settings: Settings) -> Settings:
    """Changes nothing if the user chose the data, or if the run folder holds no checkpoint of a run on `circles`."""
    if settings.data != CLUTTERED_CIRCLES or "data" in settings.model_fields_set:
        return settings
    # A folder that can't be read is explained when the run claims it.
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((settings.run_dir / "manifest.json").read_bytes())
        if manifest["data"] == CIRCLES and any((settings.run_dir / "checkpoints").iterdir()):
            return settings.model_copy(update={"data": CIRCLES})
    return settings
