"""Shows how far long work has got: as a bar on a terminal, and as an occasional plain line anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import NoReturn, Self

from tqdm import tqdm

from mmgrpo.wording import Say

SECONDS_BETWEEN_LINES = 15
# Work that ends sooner gets no bar.
SECONDS_BEFORE_A_BAR = 1
SECONDS_BETWEEN_DRAWINGS = 0.2

_draws_bars = ContextVar("draws_bars", default=False)


@contextmanager
def bars_on_a_terminal() -> Iterator[None]:
    """Within the block, each meter is a bar if standard error is a terminal.

    Only the command line asks for this. A program that calls the Python API keeps its terminal to itself.
    """
    token = _draws_bars.set(bool(sys.stderr) and sys.stderr.isatty())
    try:
        yield
    finally:
        _draws_bars.reset(token)


@contextmanager
def above_the_bars() -> Iterator[None]:
    """What is printed within the block appears above the bars, instead of running into them."""
    with tqdm.external_write_mode(nolock=not _draws_bars.get()):
        yield


class Meter:
    """The progress of one piece of work, which is counted in `unit`. The bar disappears when the meter is closed.

    Where no bar is drawn, `say` gets a line now and then. Leave `say` out for work that prints its own lines.
    """

    def __init__(self, title: str, unit: str = "", say: Say | None = None) -> None:
        self.title = title
        self._unit = unit
        self._say = say
        self._began = self._shown_at = time.monotonic()
        self._bar: tqdm[NoReturn] | None = None
        self._last_line = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes the bar."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def show(self, done: int, total: int | None = None) -> None:
        """Shows that `done` of `total` are done, and the time left at the pace so far. Call it as often as you like."""
        seconds_left = None
        if total and done:
            seconds_left = (time.monotonic() - self._began) / done * max(total - done, 0)
        self.show_with_estimate(done, total, seconds_left)

    def show_with_estimate(self, done: int, total: int | None, seconds_left: float | None) -> None:
        """Like `show`, for work that estimates its own time left."""
        if not self._is_due():
            return
        amount = f"{done:,} of {total:,} {self._unit}" if total else f"{done:,} {self._unit}"
        if seconds_left is not None:
            amount += f", {clock_time(seconds_left)} left"
        self._display(amount, done / total if total else None)

    def show_waiting(self) -> None:
        """Shows the time so far, for work that can't be counted."""
        if self._is_due():
            self._display(f"{clock_time(time.monotonic() - self._began)} so far")

    def _is_due(self) -> bool:
        seconds = time.monotonic() - self._shown_at
        if not _draws_bars.get():
            return seconds >= SECONDS_BETWEEN_LINES
        return seconds >= (SECONDS_BEFORE_A_BAR if self._bar is None else SECONDS_BETWEEN_DRAWINGS)

    def _display(self, amount: str, share: float | None = None) -> None:
        self._shown_at = time.monotonic()
        if not _draws_bars.get():
            line = f"{self.title}: {amount}"
            if self._say and line != self._last_line:
                self._say(line)
            self._last_line = line
            return
        if self._bar is None:
            self._bar = tqdm(total=1, leave=False, dynamic_ncols=True, bar_format=" ")
        self._bar.bar_format = "{desc}: {unit}" if share is None else "{desc} |{bar}| {unit}"
        self._bar.desc = self.title
        self._bar.unit = amount
        self._bar.n = min(share or 0, 1)
        self._bar.refresh()


class SamplingMeter(Meter):
    """The progress of vLLM's replies.

    vLLM reads many prompts before it finishes any reply, so the first replies say little about the time left.
    The pace is therefore measured from the first reply, and shown only once a quarter of the replies are done.
    """

    _first_reply: tuple[float, int] | None = None

    def show(self, done: int, total: int | None = None) -> None:
        """Shows that `done` of `total` replies are done."""
        now = time.monotonic()
        if done and self._first_reply is None:
            self._first_reply = (now, done)
        seconds_left = None
        if total and self._first_reply and done >= total / 4:
            first_time, first_done = self._first_reply
            if done > first_done:
                seconds_left = (now - first_time) / (done - first_done) * max(total - done, 0)
        self.show_with_estimate(done, total, seconds_left)


def clock_time(seconds: float) -> str:
    """Returns a duration as hours, minutes and seconds, such as `0:04:12`."""
    return str(timedelta(seconds=round(seconds)))
