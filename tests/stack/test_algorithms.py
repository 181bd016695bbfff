"""Real runs with each algorithm, and one that goes on from an adapter."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmgrpo.inputs.model_files import fetch_model
from mmgrpo.settings.algorithms import ALGORITHMS
from tests.stack.runs import GAP_LIMIT, RUN_SECONDS, train
from tests.storage.minio import free_port

pytestmark = [pytest.mark.stack, pytest.mark.timeout(2 * RUN_SECONDS)]
GOAL = 0.6


def scores_of(observed):
    return {step: line["val_score"] for step, line in observed.steps.items() if "val_score" in line}


def stop_past_the_goal(supervisor, observed):
    if any(score > GOAL for score in scores_of(observed).values()):
        supervisor.terminate()
        return True
    return False


@pytest.mark.drill
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_algorithm_takes_the_demo_past_the_goal(tmp_path, algorithm, seed):
    arguments = [f"--algorithm={algorithm}", f"--seed={seed}", "--steps=40", "--val-every=5", "--save-every=0"]
    observed = train(tmp_path / "run", *arguments, meanwhile=stop_past_the_goal)
    scores = scores_of(observed)
    print(f"{algorithm}, seed {seed}: {scores}")
    assert max(scores.values(), default=0) > GOAL, observed.output
    assert scores[0] < 0.4
    assert max(line.get("logprob_gap", 0) for line in observed.steps.values()) < GAP_LIMIT


def train_on_nodes(tmp_path, nodes, *arguments):
    """Returns what was observed of the leader."""
    if nodes == 1:
        return train(tmp_path / "run", *arguments)
    meeting_point = {"MMGRPO_LEADER_ADDRESS": "127.0.0.1", "MMGRPO_LEADER_PORT": str(free_port())}

    def node(rank):
        variables = {"MMGRPO_NODES": str(nodes), "MMGRPO_NODE_RANK": str(rank), **meeting_point}
        return train(tmp_path / "run", *arguments, log=tmp_path / f"node-{rank}.out", **variables)

    with ThreadPoolExecutor() as pool:
        leader, *_ = pool.map(node, range(nodes))
    return leader


@pytest.mark.drill
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_run_goes_on_from_an_adapter_for_its_epochs_with_a_kl_term_and_a_schedule(tmp_path, nodes):
    import peft
    import torch
    from transformers import AutoModelForImageTextToText

    base = fetch_model("tiny", tmp_path, print)
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=4, target_modules="all-linear", lora_dropout=0.3)
    adapted = peft.get_peft_model(AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32), config)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.03)
    adapted.save_pretrained(tmp_path / "given")

    training = [f"--adapter={tmp_path / 'given'}", "--freeze-vision", "--kl-coef=0.05", "--algorithm=gspo"]
    schedule = ["--epochs=1.5", "--learning-rate=1e-3", "--lr-schedule=cosine", "--warmup-steps=1"]
    observed = train_on_nodes(tmp_path, nodes, *training, *schedule, "--train-size=20", "--val-size=8")

    assert observed.exit_code == 0, observed.output
    assert (observed.status["state"], observed.status["step"]) == ("finished", 4)
    lines = [observed.steps[step] for step in range(1, 5)]
    assert max(line["logprob_gap"] for line in lines) < GAP_LIMIT
    factors = [0, *((1 + math.cos(math.pi * step / 3)) / 2 for step in range(3))]
    assert [line["actor/lr"] for line in lines] == pytest.approx([1e-3 * factor for factor in factors])
    # The reference is the given adapter, and not the model without it.
    assert lines[0]["actor/kl_loss"] < 1e-6 < lines[-1]["actor/kl_loss"]
    folders = (tmp_path / "given", observed.folder.model / "adapter")
    given, exported = (peft.load_peft_weights(str(folder), device="cpu") for folder in folders)
    assert exported.keys() == given.keys()
    changed = {name for name in given if not given[name].to(exported[name].dtype).equal(exported[name])}
    assert changed == {name for name in given if ".visual." not in name} != given.keys()
