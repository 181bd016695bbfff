"""Stopping a run through its folder, for where no signal can reach it."""

import time

from mmgrpo.errors import RunError
from mmgrpo.run.claim import Claim
from mmgrpo.run.folder import RunFolder

POLL_SECONDS = 0.5


def stop_run(folder: RunFolder, seconds: float) -> bool:
    """Whether a run was under way. Returns once it has saved and ended."""
    claim, deadline = Claim(folder.path), time.monotonic() + seconds
    if not claim.holder_is_alive():
        folder.require_run()
        return False
    claim.ask_holder_to_stop()
    while claim.holder_is_alive():
        if time.monotonic() > deadline:
            cause = f"The run in {folder.path} has not stopped in {seconds:g} s."
            raise RunError(cause, "The request stands: one that is still preparing its data stops after that.")
        time.sleep(POLL_SECONDS)
    return True
