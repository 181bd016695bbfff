"""What the commands do with a user's data before they start any of the stack."""

import socket

import pytest

from mmgrpo.rewards.reward import score_all
from mmgrpo.run.folder import RunFolder
from mmgrpo.settings.load import load_settings
from mmgrpo.settings.plan import make_plan
from tests.data.layouts import load_rows, write_layout
from tests.support import CURRENT_VLLM, MMGRPO, ROOT, plan_for, run


@pytest.fixture
def mmgrpo(tmp_path):
    write_layout(tmp_path, "sheet.csv")
    return lambda *arguments, **variables: run(MMGRPO, *arguments, cwd=tmp_path, XDG_CACHE_HOME=tmp_path, **variables)


def add_lines(tmp_path, text):
    with (tmp_path / "sheet.csv").open("a") as file:
        file.write(text)


def test_check_tells_rows_duplicates_and_the_baseline(mmgrpo, tmp_path):
    add_lines(tmp_path, 'p0.png,"What is on picture 0, née 0?",no,\n')
    result = mmgrpo("data", "check", "sheet.csv")
    assert result.returncode == 0, result.stdout
    for text in ("Rows: 13 (12 train, 1 val)", "64 x 32", "1 rows repeat", "(1 with other answers)", "answer, 'no'"):
        assert text in result.stdout
    assert "(0 newly prepared)" in mmgrpo("data", "check", "sheet.csv").stdout


def test_bad_rows_are_all_listed_and_stop_a_run_unless_skipped(mmgrpo, tmp_path):
    add_lines(tmp_path, "gone.png,What?,it,\n" * 15)
    result = mmgrpo("data", "check", "sheet.csv")
    assert (result.returncode, result.stdout.count("gone.png is not in")) == (2, 15)
    skipping = mmgrpo("data", "check", "sheet.csv", "--skip-bad-rows")
    assert (skipping.returncode, "Bad rows: 15" in skipping.stdout) == (0, True)
    training = mmgrpo("train", "--device=cpu", MMGRPO_DATA="sheet.csv")
    assert (training.returncode, "sheet.csv, line 14: its image" in training.stdout) == (2, True)


def test_a_long_prompt_stops_a_run_before_it_starts(mmgrpo, tmp_path, untrained_models):
    add_lines(tmp_path, f"p0.png,{'x' * 600}?,it,\n")
    result = mmgrpo("train", "--device=cpu", "--data=sheet.csv", "--model", untrained_models["Qwen3-VL"])
    assert (result.returncode, "line 14: its prompt takes 6" in result.stdout) == (2, True)
    assert "Starting" not in result.stdout


def test_a_broken_reward_stops_a_run_before_it_starts(mmgrpo, tmp_path):
    (tmp_path / "mine.py").write_text("def score(reply, row): return len(row['Notes']) / len(reply)")
    result = mmgrpo("train", "--device=cpu", "--data=sheet.csv", "--reward=mine.py:score")
    assert result.returncode == 2
    assert "failed on row sheet.csv:2 and the reply '': ZeroDivisionError" in result.stdout


@pytest.mark.parametrize("command", [["data", "check", "rows.jsonl"], ["train", "--device=cpu", "--data=rows.jsonl"]])
def test_a_check_and_a_run_tell_what_is_left_out_and_refuse_a_row_that_earns_no_reward(mmgrpo, tmp_path, command):
    load_rows(tmp_path, [{"answer": "3", "hint": "Look."}, {"answer": "several"}])
    result = mmgrpo(*command, "--reward=count")
    assert result.returncode == 2
    for text in ("Read rows.jsonl: 2 rows", "never reach the model: hint", "'several', earns nothing"):
        assert text in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data", "check", "sheets.csv"], "There is no file or folder"),
        (["data", "check"], "No data is named"),
        (["config", "--answer-column=a"], "but data is cluttered-circles"),
        (["score", "--reward=best", "--reply=1", "--answer=1"], "the rewards are"),
        (["score", "--row=[1]", "--reply=1", "--answer=1"], "not a JSON object"),
        (["eval"], "There is no run in"),
        (["eval", "tiny", "--predictions=sheet.csv"], "is there already"),
        (["export", "."], "not a run folder"),
        (["serve", "tiny", "--vllm=--mm-processor-cache-gb 4"], "cache policy"),
    ],
)
def test_bad_input_gets_a_cause_and_a_fix(mmgrpo, arguments, message):
    result = mmgrpo(*arguments)
    assert (result.returncode, message in result.stdout, "\nFix: " in result.stdout) == (2, True, True), result.stdout


def test_serve_refuses_a_port_that_is_taken(mmgrpo):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        result = mmgrpo("serve", "tiny", f"--port={taken.getsockname()[1]}")
    assert (result.returncode, "Can't listen" in result.stdout) == (2, True)


def test_a_run_resumes_on_the_same_rows_in_another_place(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write_manifest(plan_for(data="/here/rows.csv"), "rows")
    with folder.checkpoints.writing(1, {}, keep=1):
        pass
    assert folder.resume_point(plan_for(data="/there/rows.csv"), "rows").step == 1


def test_a_recipe_finds_files_beside_itself_and_keeps_its_text(tmp_path):
    data = write_layout(tmp_path, "folder/metadata.csv")
    (tmp_path / "recipe.yaml").write_text("Data: .\\folder\r\nsystem_prompt: 'no: ${oc.env:HOME}'\r\n")
    plan = make_plan(load_settings(tmp_path / "recipe.yaml", environ={}), CURRENT_VLLM)
    (tmp_path / "again.yaml").write_text(plan.as_recipe())
    again = load_settings(tmp_path / "again.yaml", environ={})
    assert (again.data, again.system_prompt, again.train_size) == (str(data), "no: ${oc.env:HOME}", None)


def test_every_shipped_recipe_loads():
    recipes = sorted(ROOT.glob("examples/*/recipe.yaml"))
    assert {"chartqa", "custom_reward", "digits", "geometry3k"} < {recipe.parent.name for recipe in recipes}
    for recipe in recipes:
        settings = make_plan(load_settings(recipe, environ={}), CURRENT_VLLM).settings
        replies = {"box": ("[0, 0, 3, 3]", "[5, 5, 9, 9]"), "json": ("[3]", "[5]")}.get(settings.reward, ("3", "5"))
        right, wrong = score_all(settings.reward, 60, [(reply, {"answers": [replies[0]]}) for reply in replies])
        assert right == 1 > wrong, recipe
        readme = recipe.with_name("README.md").read_text()
        assert "## Measurements" in readme or "docs/evidence.md" in readme, recipe


def test_multiple_choice_is_scored_sensibly_without_a_named_reward(tmp_path):
    dataset = load_rows(tmp_path, [{"choices": ["pear", "plum"], "answer": "plum"}])
    row = dataset.samples[0].row_for_reward()
    replies = ["B", "B. plum", "The answer is B.", "plum", "A", "pear", "A or B"]
    reward = load_settings(None, environ={"MMGRPO_DATA": str(tmp_path / "rows.jsonl")}).reward
    assert score_all(reward, 60, [(reply, row) for reply in replies]) == [1, 1, 1, 1, 0, 0, 0]
