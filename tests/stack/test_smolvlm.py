"""The real SmolVLM-256M-Instruct, which these tests download, and its tiny twin for rows of several tiles."""

import sys

import openai
import pytest

from mmgrpo.rollout.request import user_turn
from mmgrpo.selftest import acceptance_reward
from tests.data.layouts import picture, write_table
from tests.stack.runs import GAP_LIMIT, train
from tests.stack.test_own_data import evaluate, lines_of, serving
from tests.support import ROOT, run

EXAMPLE_SECONDS = 3600
pytestmark = [pytest.mark.stack, pytest.mark.timeout(2 * EXAMPLE_SECONDS)]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
FASHION = ROOT / "examples/fashion"
# So that a run of a few rows has an update.
NOISE = f"--reward={acceptance_reward.__file__}:noise"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    run(sys.executable, FASHION / "make_data.py", tmp_path / "data/fashion", timeout=600, check=True)
    return tmp_path


def largest_gap(observed):
    return max(line.get("logprob_gap", 0) for line in observed.steps.values())


def test_the_fashion_example_trains_for_two_steps(home):
    from transformers import AutoProcessor

    arguments = [FASHION / "recipe.yaml", "--steps=2", "--train-size=4", "--val-size=2", NOISE]
    observed = train(home / "run", *arguments, cwd=home, MMGRPO_BATCH_SIZE="2", MMGRPO_GROUP_SIZE="4")
    assert observed.exit_code == 0, observed.output
    assert f"Model: {SMOLVLM} (SmolVLM)" in observed.output
    assert [observed.steps[step]["weights_updated"] for step in (1, 2)] == [1, 1]
    assert largest_gap(observed) < GAP_LIMIT
    processor = AutoProcessor.from_pretrained(observed.folder.model)
    assert processor(text="<image>", images=picture("a", (900, 700))).pixel_values[0].shape[0] == 1
    assert "Zalando" in (home / "data/fashion/CREDIT.md").read_text()


@pytest.mark.drill
@pytest.mark.parametrize("seed", [1, 2])
def test_the_fashion_example_learns_and_its_export_answers(home, seed):
    observed = train(home / "run", FASHION / "recipe.yaml", f"--seed={seed}", cwd=home, seconds=EXAMPLE_SECONDS)
    assert observed.exit_code == 0, observed.output
    before, after = (line["val_score"] for line in observed.steps.values() if "val_score" in line)
    assert after >= before + 0.25
    assert largest_gap(observed) < GAP_LIMIT
    result = evaluate(observed.folder.model, timeout=EXAMPLE_SECONDS)
    assert result["score"]["mean"] == pytest.approx(after, abs=0.03)
    row = lines_of(observed.folder.path / result["predictions"])[0]
    image = next((home / "data/fashion/images").glob("test-*"))
    with serving(observed.folder.path, log=home / "serve.log") as url:
        messages = user_turn(row["question"], [image.read_bytes()])
        reply = openai.OpenAI(base_url=url, api_key="none").chat.completions.create(
            model="mmgrpo", messages=messages, temperature=0
        )
    assert reply.choices[0].message.content.strip(" .").lower() in row["question"]


@pytest.mark.drill
def test_it_gets_some_of_cluttered_circles_right_and_fewer_of_the_hard_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("MMGRPO_VAL_SIZE", "80")
    evaluate(SMOLVLM, "--data=cluttered-circles", f"--predictions={tmp_path}/replies.jsonl", timeout=EXAMPLE_SECONDS)
    rewards = [line["reward"] for line in lines_of(tmp_path / "replies.jsonl")]
    right_by_level = [sum(rewards[level::4]) for level in range(4)]
    print(f"Right, of 20 rows a level: {right_by_level}")
    assert 0.05 <= sum(rewards) / len(rewards) <= 0.6
    assert sum(right_by_level[2:]) < sum(right_by_level[:2])


@pytest.mark.drill
@pytest.mark.parametrize("packed", ["false", "true"])
def test_rows_with_unlike_numbers_of_tiles_train_together(tmp_path, packed):
    for index, size in enumerate([(256, 256), (300, 90), (70, 250), (40, 40)] * 3):
        picture(str(index), size).save(tmp_path / f"{index}.png")
    images = [[f"{index}.png"] for index in range(6)] + [[f"{index}.png", f"{index + 3}.png"] for index in (6, 7, 8)]
    write_table(tmp_path / "rows.jsonl", [{"images": row, "question": "How many?", "answer": 2} for row in images])
    arguments = ["--model=tiny-smolvlm", f"--data={tmp_path}/rows.jsonl", "--steps=2", NOISE]
    arguments.append(f"actor_rollout_ref.model.use_remove_padding={packed}")
    observed = train(tmp_path / "run", *arguments, MMGRPO_IMAGE_SIZE="256", MMGRPO_MAX_PROMPT_TOKENS="240")
    assert observed.exit_code == 0, observed.output
    assert [observed.steps[step]["failed_rollouts"] for step in (1, 2)] == [0, 0]
    # On images of noise, the model gives the banned image token a probability of about 0.0006, which adds to the gap.
    # Swapping two tiles of these images gives gaps of 0.003 to 0.019.
    assert largest_gap(observed) < GAP_LIMIT / 3
