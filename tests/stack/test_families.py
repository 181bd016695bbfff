"""One contract that every family keeps on the real stack, and what only some models need."""

import json
import sys

import pytest

from mmgrpo.models.registry import FAMILIES, TINY_MODELS
from mmgrpo.processes.environment import server_environment
from mmgrpo.selftest import acceptance_reward
from tests.data.layouts import picture, write_table
from tests.stack.runs import GAP_LIMIT, RUN_SECONDS, train
from tests.stack.test_grounding_and_documents import held_out_score
from tests.support import ROOT, run

pytestmark = [pytest.mark.stack, pytest.mark.timeout(2 * RUN_SECONDS)]
# So that every step has an update.
NOISE = f"--reward={acceptance_reward.__file__}:noise"
MOTION = ROOT / "examples/motion"
MODELS = [next(name for name, its_family in TINY_MODELS.items() if its_family is family) for family in FAMILIES]


def rows_with_images(folder):
    """One image or two, of several shapes, and a row without any."""
    for index, size in enumerate([(160, 160), (200, 90), (70, 180), (40, 40)] * 3):
        picture(str(index), size).save(folder / f"{index}.png")
    images = [
        ["0.png"],
        ["1.png"],
        ["2.png", "3.png"],
        ["4.png"],
        ["5.png", "6.png"],
        [],
        ["7.png"],
        ["8.png", "9.png"],
    ]
    rows = [{"images": row, "question": "How many red circles?", "answer": 2, "split": "train"} for row in images]
    for row in rows[-2:]:
        row["split"] = "val"
    write_table(folder / "rows.jsonl", rows)
    return [f"--data={folder}/rows.jsonl", "--text-only-rows=on", "--image-size=160", "--max-prompt-tokens=256", NOISE]


def largest_gap(observed, steps):
    assert observed.exit_code == 0, observed.output
    lines = [observed.steps[step] for step in range(1, steps + 1)]
    assert [(line["weights_updated"], line["failed_rollouts"]) for line in lines] == [(1, 0)] * steps
    print("gaps", [line["logprob_gap"] for line in lines])
    return max(line["logprob_gap"] for line in lines)


@pytest.mark.drill
@pytest.mark.parametrize("way", ["full", "lora"])
@pytest.mark.parametrize("model", MODELS)
def test_a_family_trains_and_its_export_is_one_model_to_transformers_and_vllm(tmp_path, model, way):
    lora = ["--lora-rank=8"] if way == "lora" else []
    arguments = [
        *rows_with_images(tmp_path),
        f"--model={model}",
        "--steps=3",
        "--batch-size=6",
        "--group-size=4",
        *lora,
    ]
    observed = train(tmp_path / "run", *arguments)
    assert largest_gap(observed, steps=3) < GAP_LIMIT

    command = [sys.executable, "-m", "tests.stack.both_loaders", observed.folder.model, tmp_path / "both.json"]
    # With LoRA, the export's files have the same form, so one start of vLLM does for both.
    command += [] if lora else ["vllm"]
    run(*command, cwd=ROOT, timeout=RUN_SECONDS, check=True, **server_environment("cpu", tmp_path))
    log_probs = json.loads((tmp_path / "both.json").read_text())
    if not lora:
        assert log_probs["vllm"] == pytest.approx(log_probs["transformers"], abs=GAP_LIMIT)


@pytest.mark.drill
def test_a_model_that_vllm_splits_between_two_workers_trains(tmp_path):
    arguments = [*rows_with_images(tmp_path), "--tensor-parallel=2", "--steps=3", "--batch-size=6", "--group-size=4"]
    observed = train(tmp_path / "run", *arguments)
    assert largest_gap(observed, steps=3) < GAP_LIMIT
    assert any("Worker_TP1" in command for command in observed.command_lines)


@pytest.fixture
def clips(tmp_path):
    run(sys.executable, MOTION / "make_data.py", tmp_path / "data/motion", timeout=300, check=True)


@pytest.mark.drill
@pytest.mark.usefixtures("clips")
def test_a_tiny_model_learns_which_way_a_ball_moves(tmp_path):
    observed = train(tmp_path / "run", MOTION / "recipe.yaml", cwd=tmp_path)
    assert observed.exit_code == 0, observed.output
    assert max(line.get("logprob_gap", 0) for line in observed.steps.values()) < GAP_LIMIT
    scores = list(map(held_out_score, sorted(observed.folder.samples.glob("val-*.jsonl"))))
    print(*scores, sep="\n")
    assert scores[-1].low > max(scores[0].high, 0.5)


@pytest.mark.drill
@pytest.mark.usefixtures("clips")
def test_the_real_smolvlm2_trains_on_clips(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    arguments = [MOTION / "recipe.yaml", "--model=HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "--lora-rank=8", NOISE]
    arguments += ["--steps=3", "--train-size=3", "--val-size=1", "--batch-size=1", "--group-size=4"]
    observed = train(tmp_path / "run", *arguments, "--video-frames=3", "--max-prompt-tokens=320", cwd=tmp_path)
    assert largest_gap(observed, steps=3) < GAP_LIMIT
