"""Carries a download's progress from the child that downloads to its parent, through the child's log."""

import re

from tqdm.auto import tqdm

from mmgrpo.data.readers.hub_requests import say_to_stderr

DOWNLOADED = "Downloaded: "
MEGABYTE = 1_000_000


class LoggedProgress(tqdm):  # type: ignore[type-arg]
    """Takes the place of the Hub client's progress bars, and logs a line where a bar of bytes would be drawn."""

    # The client has one bar for the bytes received and one for those written. The one that is ahead counts.
    _most_bytes = 0.0

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        """Logs how much has been downloaded."""
        if self.unit == "B" and self.total and self.n > LoggedProgress._most_bytes:
            LoggedProgress._most_bytes = self.n
            say_to_stderr(f"{DOWNLOADED}{self.n // MEGABYTE:.0f} of {self.total // MEGABYTE:.0f} MB")


def megabytes_in(line: str) -> tuple[int, int]:
    """Returns the megabytes downloaded and the total, from a line that `LoggedProgress` wrote."""
    found = re.search(r"(\d+) of (\d+) MB", line)
    return (int(found[1]), int(found[2])) if found else (0, 0)
