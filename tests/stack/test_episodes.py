"""Episodes of several turns on the real stack."""

import json
import socket
import subprocess
import sys
import zipfile

import httpx
import pytest

import mmgrpo
from tests.stack.runs import GAP_LIMIT, RUN_SECONDS, train
from tests.stack.test_grounding_and_documents import held_out_score
from tests.support import MMGRPO, ROOT, run, wait_for

pytestmark = [pytest.mark.stack, pytest.mark.timeout(3 * RUN_SECONDS)]
ENVIRONMENTS = ROOT / "tests/episodes/faulty.py"
SMALL = ("--train-size=16", "--val-size=12", "--batch-size=4", "--max-prompt-tokens=320")


def lines_in(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def json_from(*arguments, cwd=None):
    output = run(MMGRPO, *arguments, "--json", timeout=RUN_SECONDS, check=True, cwd=cwd).stdout
    return json.loads(output[output.index("{\n") :])


@pytest.mark.drill
def test_a_faulty_environment_of_one_to_four_turns_loses_no_step_and_its_killed_run_resumes(tmp_path):
    arguments = (*SMALL, f"--environment={ENVIRONMENTS}:Sometimes", "--reward-timeout-seconds=3", "--save-every=1")

    def kill_after_a_save(supervisor, observed):
        if 2 in observed.steps:
            supervisor.kill()
            return True
        return False

    killed = train(tmp_path / "run", *arguments, "--steps=5", meanwhile=kill_after_a_save)
    assert killed.exit_code == -9, killed.output
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in killed.processes), 60)
    observed = train(tmp_path / "run", *arguments, "--steps=5")
    assert observed.exit_code == 0, observed.output
    starts = [entry for entry in observed.folder.history.read() if entry["event"] in ("start", "restart")]
    assert [(entry["event"], entry["step"] > 0) for entry in starts] == [("start", False), ("start", True)]

    steps = [observed.steps[step] for step in range(1, 6)]
    print("gaps", [line["logprob_gap"] for line in steps], "failed", [line["failed_rollouts"] for line in steps])
    assert max(line["logprob_gap"] for line in steps) < GAP_LIMIT
    assert all(line["weights_updated"] and 1 < line["turns"] < 4 for line in steps)
    log = (observed.folder.logs / "runner.log").read_text()
    assert all(fault in log for fault in ("raised KeyError", "gave no result", "with code 3", "returned 'done'"))

    episodes = [episode for file in observed.folder.samples.glob("train-*.jsonl") for episode in lines_in(file)]
    assert len(episodes) == sum(32 - line["failed_rollouts"] for line in steps) < 5 * 32
    assert {episode["turns"] for episode in episodes} == {1, 2, 3, 4}
    for episode in episodes:
        replies = [message["text"] for message in episode["messages"] if message["role"] == "assistant"]
        assert episode["reward"] == sum(reply.strip() in episode["answers"] for reply in replies)
        assert len({name for message in episode["messages"] for name in message["images"]}) == episode["turns"]
    held_out = lines_in(observed.folder.samples / "val-000005.jsonl")
    with zipfile.ZipFile(observed.folder.samples / "val-000005.images.zip") as archive:
        assert len(archive.namelist()) == sum(episode["turns"] - 1 for episode in held_out)


@pytest.mark.drill
def test_an_environment_that_fails_only_once_the_run_has_begun_exits_2(tmp_path):
    (tmp_path / "late.py").write_text(
        "import os, mmgrpo\n"
        "class Late:\n"
        "    def reset(self, row): return mmgrpo.Observation(row['question'], row['images'])\n"
        "    def step(self, reply): return mmgrpo.StepResult(done=True, reward=1 / (not os.path.exists(LOG)))\n"
        f"LOG = '{tmp_path}/run/logs/trainer.log'"
    )
    observed = train(tmp_path / "run", *SMALL, f"--environment={tmp_path}/late.py:Late")
    assert observed.exit_code == 2, observed.output
    assert f"ZeroDivisionError: division by zero in step, at {tmp_path}/late.py, line 4" in observed.output


@pytest.mark.drill
def test_the_zoom_example_learns_beats_the_run_without_the_tool_and_is_served(tmp_path):
    recipe = ROOT / "examples/zoom/recipe.yaml"
    run(sys.executable, recipe.with_name("make_data.py"), tmp_path / "data/zoom", timeout=300, check=True)
    trial = json_from("trial", recipe, "--rows=16", cwd=tmp_path)
    assert 1 < trial["episodes"]["mean_turns"] < 2
    scores = {}
    for name, arguments in (("zoom", ()), ("none", ("--environment=none",))):
        observed = train(tmp_path / name, recipe, *arguments, cwd=tmp_path)
        assert observed.exit_code == 0, observed.output
        assert max(line["logprob_gap"] for step, line in observed.steps.items() if step) < GAP_LIMIT
        scores[name] = list(map(held_out_score, sorted(observed.folder.samples.glob("val-*.jsonl"))))
        print(name, *scores[name], sep="\n")
    assert scores["zoom"][-1].low > max(score.high for score in (scores["zoom"][0], *scores["none"]))
    assert '<dd class="episode">' in (tmp_path / "zoom/report.html").read_text()

    evaluation = json_from("eval", tmp_path / "zoom", f"--predictions={tmp_path}/replies.jsonl")
    assert evaluation["score"] == pytest.approx(scores["zoom"][-1].mean, abs=0.05)
    right = next(line for line in lines_in(tmp_path / "replies.jsonl") if line["reward"] and line["turns"] == 2)
    answer = ask_served(tmp_path / "zoom", right["question"], page_of(right, tmp_path / "data/zoom"))
    assert (answer.text, [len(message.images) for message in answer.messages]) == (right["reply"], [0, 1, 0, 1, 0])


def page_of(prediction, data):
    line = int(prediction["row_id"].rpartition(":")[2])
    return data / (data / "stamps.csv").read_text().splitlines()[line - 1].partition(",")[0]


def ask_served(folder, question, image):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        except httpx.HTTPError:
            return False

    with subprocess.Popen([MMGRPO, "serve", folder, f"--port={port}"]) as server:
        try:
            wait_for(is_up, 300, pause=1)
            return mmgrpo.ask(folder, question, image, url=f"http://127.0.0.1:{port}/v1")
        finally:
            server.terminate()
            server.wait(120)
