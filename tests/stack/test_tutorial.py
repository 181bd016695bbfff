"""The tutorial's CPU commands and its notebook, as they are written, in a fresh copy of the checkout."""

import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager

import nbformat
import pytest

from mmgrpo.run.folder import RunFolder
from tests.stack.notebooks import execute
from tests.support import ROOT, run, wait_for

COMMAND_SECONDS = 2400
pytestmark = [pytest.mark.stack, pytest.mark.drill, pytest.mark.timeout(3 * COMMAND_SECONDS)]
ACTIVATE = "source .venv/bin/activate"
# A command, and the output that follows it at once, if the page shows one.
STEP = re.compile(r"```sh\n([^`]*)```\n(?:\n```(?:text|yaml)\n(.*?)```)?", re.DOTALL)
LABELS = {"bag", "boot", "dress", "sandal", "sneaker", "trousers"}


@pytest.fixture
def checkout(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("copy")
    for name in run("git", "ls-files", cwd=ROOT, check=True).stdout.splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    return folder


@contextmanager
def second_terminal(command, checkout):
    """Yields what the server has printed once it serves, and stops it afterwards."""
    log = checkout / "server.out"
    with log.open("w") as output:
        shell = ["bash", "-ec", f"{ACTIVATE}; exec {command}"]
        server = subprocess.Popen(shell, cwd=checkout, stdout=output, stderr=subprocess.STDOUT, env=os.environ)
    try:
        wait_for(lambda: "Serving the model" in log.read_text() or server.poll() is not None, COMMAND_SECONDS)
        assert server.poll() is None, log.read_text()
        yield log.read_text()
    finally:
        server.terminate()
        server.wait(60)


def first_words(output):
    """Figures, paths and the model's replies differ from run to run, so lines are compared by how they begin."""
    return set(re.findall(r"^[A-Za-z_]+(?: [a-z]+)?", output, re.MULTILINE))


def assert_one_label(answer):
    """The untrained model repeats the list of labels. The trained one names one, though not always the right one."""
    assert answer.strip().removesuffix(".").lower() in LABELS


def assert_it_learned(run_folder):
    before, after = (line["val_score"] for line in RunFolder(run_folder).metrics.read() if "val_score" in line)
    assert after > before + 0.15


def test_the_commands_print_what_the_page_shows_and_end_with_a_served_answer(checkout):
    page = (ROOT / "docs/tutorial.md").read_text().partition("\n## On a rented GPU")[0]
    printed_and_shown = []
    with ExitStack() as terminals:
        for command, shown in STEP.findall(page):
            began = time.monotonic()
            if command.startswith("mmgrpo serve"):
                printed = terminals.enter_context(second_terminal(command, checkout))
            else:
                script = command if ACTIVATE in command else f"{ACTIVATE}\n{command}"
                printed = run("bash", "-ec", script, cwd=checkout, timeout=COMMAND_SECONDS, check=True).stdout
            print(f"$ {command}{printed}({time.monotonic() - began:.0f} s)", flush=True)
            printed_and_shown.append((printed, shown))
    answer, _ = printed_and_shown.pop()
    assert_one_label(answer)
    assert_it_learned(checkout / "runs/tutorial")
    for printed, shown in printed_and_shown:
        assert first_words(shown) <= first_words(printed)


def test_the_notebook_ends_with_a_served_answer(checkout):
    folder = checkout / "examples/tutorial"
    printed = execute(nbformat.read(folder / "tutorial.ipynb", as_version=4), folder, COMMAND_SECONDS)
    print(*printed)
    assert_one_label(printed[-1].splitlines()[-1])
    assert_it_learned(checkout / "runs/notebook")
