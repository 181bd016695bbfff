"""Progress is a bar on a terminal, and plain lines anywhere else."""

import fcntl
import io
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from types import SimpleNamespace

import pytest

from mmgrpo import meter
from mmgrpo.inputs.download_progress import LoggedProgress, megabytes_in
from mmgrpo.run.folder import RunFolder
from mmgrpo.run.phases import Phase
from mmgrpo.supervisor.meters import RunMeters
from mmgrpo.supervisor.progress import Progress
from tests.support import plan_for, run

# Forty rows that take two seconds each, by a clock that the script moves, with a message halfway.
WORK = """
from types import SimpleNamespace
from mmgrpo import meter
from mmgrpo.cli.options import printer

now = 0
meter.time = SimpleNamespace(monotonic=lambda: now)
say = printer()
with meter.bars_on_a_terminal(), meter.Meter("Reading", "rows", say) as rows:
    for done in range(1, 41):
        now += 2
        rows.show(done, 40)
        if done == 20:
            say("Halfway")
say("Done")
"""


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(meter, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def on_a_terminal(script):
    """Returns all that the script writes to a terminal that is 70 columns wide."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 70, 0, 0))
    written = b""
    with subprocess.Popen(["timeout", "60", sys.executable, "-c", script], stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
            while chunk := os.read(ours, 4096):
                written += chunk
    os.close(ours)
    assert child.returncode == 0, written
    return written.decode()


def left_on_the_screen(written):
    lines = []
    for line in written.split("\n"):
        shown = ""
        for overwriting in line.split("\r"):
            shown = overwriting + shown[len(overwriting) :]
        lines.append(shown.strip())
    return lines


def test_a_terminal_gets_a_bar_with_the_time_left_and_keeps_only_the_messages():
    written = on_a_terminal(WORK)
    assert re.search(r"\rReading \|.+\| 10 of 40 rows, 0:01:00 left", written)
    assert max(map(len, written.splitlines())) <= 70
    assert left_on_the_screen(written) == ["Halfway", "Done", ""]


def test_a_log_gets_a_plain_line_now_and_then():
    assert run(sys.executable, "-c", WORK, check=True).stdout.splitlines() == [
        "Reading: 8 of 40 rows, 0:01:04 left",
        "Reading: 16 of 40 rows, 0:00:48 left",
        "Halfway",
        "Reading: 24 of 40 rows, 0:00:32 left",
        "Reading: 32 of 40 rows, 0:00:16 left",
        "Reading: 40 of 40 rows, 0:00:00 left",
        "Done",
    ]


def test_the_python_api_draws_no_bar_on_its_callers_terminal():
    written = on_a_terminal(WORK.replace("meter.bars_on_a_terminal(), ", ""))
    assert "|" not in written
    assert "Reading: 8 of 40 rows, 0:01:04 left" in left_on_the_screen(written)


def test_in_a_log_only_a_validation_adds_to_the_steps_own_lines(tmp_path, clock):
    progress = Progress(RunFolder(tmp_path), 0, plan_for(device="cpu", run_dir=tmp_path).settings)
    said = []
    meters = RunMeters(progress, 12, said.append)
    for phase in (Phase.STARTING, Phase.TRAINING, Phase.VALIDATING, Phase.TRAINING):
        progress.begin(phase)
        meters.refresh()
        clock.now += 20
        progress.count_rollouts(16, 48)
        meters.refresh()
    assert said == ["Validating: 16 of 48 rollouts"]


def test_the_wait_for_the_first_replies_neither_fills_the_log_nor_inflates_the_time_left(clock):
    said = []
    replies = meter.SamplingMeter("Sampling", "replies", said.append)
    for done in (0, 0, 0, 0, 0, 0, 1, 4, 13, 19):
        clock.now += 15
        replies.show(done, 48)
    assert said == [
        "Sampling: 0 of 48 replies",
        "Sampling: 1 of 48 replies",
        "Sampling: 4 of 48 replies",
        "Sampling: 13 of 48 replies, 0:01:28 left",
        "Sampling: 19 of 48 replies, 0:01:12 left",
    ]


def test_a_downloads_progress_reaches_the_parent_through_the_log(capsys, monkeypatch):
    monkeypatch.setattr(LoggedProgress, "_most_bytes", 0)
    with LoggedProgress(total=513_000_000, unit="B", mininterval=0, file=io.StringIO()) as bar:
        bar.update(200_400_000)
    assert megabytes_in(capsys.readouterr().err.splitlines()[-1]) == (200, 513)
