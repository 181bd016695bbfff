"""Stops a run through its folder or its bucket, for when no signal can reach it."""

import time
from collections.abc import Callable

from mmgrpo.errors import RunError
from mmgrpo.run.claim import Claim
from mmgrpo.run.folder import RunFolder
from mmgrpo.run.remote import Location, RemoteRun, readable_folder
from mmgrpo.settings.urls import is_url
from mmgrpo.storage.bucket import Bucket
from mmgrpo.storage.lease import ask_to_stop, live_holder

POLL_SECONDS = 0.5


def stop_run_at(run: Location, seconds: float) -> bool:
    """Does what `stop_run` does, for a run that is named by its folder or its URL."""
    if not is_url(run):
        return stop_run(readable_folder(run), seconds)
    bucket = Bucket(run)
    holder = live_holder(bucket)
    if holder is None:
        RemoteRun(run).require_run()
        return False
    ask_to_stop(bucket, holder)

    def is_alive() -> bool:
        present = live_holder(bucket)
        return present is not None and present.token == holder.token

    _wait_for_end(is_alive, bucket.url, seconds)
    return True


def stop_run(folder: RunFolder, seconds: float) -> bool:
    """Asks the run in `folder` to save and stop, and waits for that. Returns whether a run was under way.

    Raises a RunError if the run has not ended after `seconds`.
    """
    claim = Claim(folder.path)
    if not claim.holder_is_alive():
        folder.require_run()
        return False
    claim.ask_holder_to_stop()
    _wait_for_end(claim.holder_is_alive, str(folder.path), seconds)
    return True


def _wait_for_end(is_alive: Callable[[], bool], location: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while is_alive():
        if time.monotonic() > deadline:
            raise RunError(
                f"The run in {location} has not stopped in {seconds:g} s.",
                "The request stands. Saving a large model can take longer, and so can preparing the data or fetching "
                "the model. `mmgrpo status` shows what the run is doing, and --wait makes this command wait longer.",
            )
        time.sleep(POLL_SECONDS)
