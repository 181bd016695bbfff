"""Dynamic sampling, the best checkpoint and `patience` on the real stack, with a reward that scripts the scores."""

import json
import statistics

import pytest
from safetensors import safe_open

from mmgrpo.run.best import FLATTERED
from tests.stack.runs import GAP_LIMIT, RUN_SECONDS, train
from tests.support import MMGRPO, run

pytestmark = [pytest.mark.stack, pytest.mark.timeout(3 * RUN_SECONDS)]
BATCH, GROUP, STEPS, SAVED_STEP = 8, 4, 6, 3
# Two fifths of the rows are always right, and two fifths always wrong. The validation peaks at step 2.
REWARD = """
import os, pathlib, random

def score(reply, row):
    split, number = row["row_id"].split("-")
    if split == "val":
        metrics = pathlib.Path(os.environ["RUN_METRICS"])
        step = len(metrics.read_text().splitlines()) if metrics.exists() else 0
        return 0.9 if step == 2 else 0.1
    return (0.9 * random.random(), 1.0, 1.0, 0.0, 0.0)[int(number) % 5]
"""
SCHEDULE = ("--steps=10", "--lr-schedule=cosine", "--warmup-steps=2")
# Patience ends these runs at `STEPS`.
DYNAMIC = ("--dynamic-sampling", *SCHEDULE, "--val-every=1", f"--patience={STEPS - 2}", "--keep-checkpoints=1")


def tying_run(folder, *arguments, **options):
    reward = folder.with_name("tying.py")
    reward.write_text(REWARD)
    usual = (f"--reward={reward}:score", "--train-size=40", "--val-size=2", f"--save-every={SAVED_STEP}")
    sizes = (f"--batch-size={BATCH}", f"--group-size={GROUP}")
    return train(folder, *usual, *sizes, *arguments, RUN_METRICS=str(folder / "metrics.jsonl"), **options)


def rows_of(observed, step):
    lines = (observed.folder.samples / f"train-{step:06}.jsonl").read_text().splitlines()
    return [json.loads(line)["row_id"] for line in lines][::GROUP]


def per_step(observed, metric):
    return [observed.steps[step][metric] for step in range(1, STEPS + 1)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    observed = tying_run(tmp_path_factory.mktemp("unbroken") / "run", *DYNAMIC)
    assert observed.exit_code == 0, observed.output
    return observed


def test_patience_ends_a_run_and_its_model_is_the_best_step(unbroken, tmp_path):
    assert unbroken.status.items() >= {"state": "finished", "step": STEPS, "best_model_step": 2}.items()
    assert [checkpoint.step for checkpoint in unbroken.folder.checkpoints.complete()] == [STEPS, 2]
    assert "The saved model is from step 2, the best" in unbroken.folder.report.read_text()
    run(MMGRPO, "export", unbroken.folder.path, "--step=best", f"--output={tmp_path / 'best'}", timeout=300, check=True)
    weights = []
    for model in (unbroken.folder.model, tmp_path / "best"):
        assert f"step 2 of {STEPS}, chosen as the best. {FLATTERED}" in (model / "README.md").read_text()
        with safe_open(model / "model.safetensors", "pt") as file:
            weights.append({name: file.get_tensor(name).tolist() for name in file.keys()})  # noqa: SIM118
    assert weights[0] == weights[1]


def test_the_update_gets_the_groups_with_a_signal(unbroken):
    with_signal = per_step(unbroken, "groups_with_signal")
    assert min(with_signal) >= 2 * BATCH / 5
    # Agent Lightning counts them too, in the batch that the actor gets.
    assert per_step(unbroken, "training/n_groups") == STEPS * [BATCH]
    assert [BATCH - tied for tied in per_step(unbroken, "training/n_zero_adv_groups")] == with_signal
    assert max(per_step(unbroken, "logprob_gap")) < GAP_LIMIT


@pytest.mark.drill
def test_dynamic_sampling_at_least_doubles_the_groups_with_a_signal(unbroken, tmp_path):
    plain = tying_run(tmp_path / "run", f"--steps={STEPS}", "--val-every=0")
    assert plain.exit_code == 0, plain.output
    without, with_it = per_step(plain, "groups_with_signal"), per_step(unbroken, "groups_with_signal")
    print(f"Groups with a signal: {without} without, {with_it} with; sampled {per_step(unbroken, 'groups_sampled')}")
    assert min(with_it) >= 2 * statistics.fmean(without) > 0


def test_solved_rows_are_left_out_and_the_reward_stays_that_of_all_rows(unbroken):
    def right_rows(step):
        return [row for row in rows_of(unbroken, step) if int(row.removeprefix("train-")) % 5 in (1, 2)]

    assert len(right_rows(1)) > 5 * len(right_rows(STEPS))
    assert unbroken.steps[STEPS]["rows_solved"] >= 14
    assert statistics.fmean(per_step(unbroken, "reward")[2:]) == pytest.approx(0.49, abs=0.08)


@pytest.mark.drill
def test_a_killed_run_goes_on_with_the_rows_and_the_rate_of_an_unbroken_one(unbroken, tmp_path):
    def kill_after_the_save(supervisor, observed):
        if max(observed.steps, default=0) > SAVED_STEP:
            supervisor.kill()
            return True
        return False

    killed = tying_run(tmp_path / "run", *DYNAMIC, meanwhile=kill_after_the_save)
    assert killed.exit_code == -9, killed.output
    resumed = tying_run(tmp_path / "run", *DYNAMIC)
    assert resumed.exit_code == 0, resumed.output
    assert f"Resuming from step {SAVED_STEP}" in resumed.output
    assert unbroken.steps[SAVED_STEP]["rows_solved"] > 0
    for step in range(1, STEPS + 1):
        assert rows_of(resumed, step) == rows_of(unbroken, step)
    assert per_step(resumed, "actor/lr") == per_step(unbroken, "actor/lr")
    assert resumed.status.items() >= {"step": STEPS, "best_model_step": 2}.items()
    assert len(set(per_step(resumed, "actor/lr"))) > SAVED_STEP
