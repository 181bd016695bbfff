"""The best checkpoint and `patience` in a run folder."""

import json
import random
from functools import partial

import pytest

import mmgrpo
from mmgrpo.api.inference import resolve_target
from mmgrpo.errors import Breakdown, InputError
from mmgrpo.inference.export import find_checkpoint
from mmgrpo.report.write import write_report
from mmgrpo.run.best import FLATTERED, comparable_scores
from mmgrpo.run.folder import RunFolder
from mmgrpo.supervisor.progress import Progress
from tests.run.folders import overwrite
from tests.run.scored_runs import ROW, train_scored
from tests.storage.stand_in import QUICK
from tests.support import MMGRPO, plan_for, run

# The best is step 2, which `save_every` would not save.
PEAKED = [0.1, 0.5, 0.9, 0.6, 0.8, 0.7, 0.6, 0.5]


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "run")


@pytest.fixture
def train(folder, tmp_path, monkeypatch):
    return partial(train_scored, folder.path, tmp_path / "disk", monkeypatch)


def saved(folder):
    return sorted(int(path.name.rpartition("_")[2]) for path in folder.checkpoints.path.iterdir())


def exported_step(model):
    return json.loads((model / "step.json").read_text())


def best_of(run, say=pytest.fail):
    return resolve_target(run, None, "best", {}, say).checkpoint.step


@pytest.mark.parametrize("seed", range(8))
def test_any_run_ends_with_its_newest_and_its_best_even_if_it_broke_down(folder, train, seed):
    chance = random.Random(seed)
    scores = [0] + [chance.randrange(1, 6) / 5 for _ in range(12)]
    flags = {name: chance.randint(1, 3) for name in ("keep_checkpoints", "save_every", "val_every")}
    with pytest.raises(Breakdown):
        train(scores, breaks_at=chance.randint(1, 12), **flags)
    train(scores, **flags)
    best = max(range(flags["val_every"], 13, flags["val_every"]), key=scores.__getitem__)
    newest = saved(folder)[-flags["keep_checkpoints"] :]
    assert (newest[-1], saved(folder)) == (12, sorted({best, *newest}))
    assert best_of(folder.path) == best


def test_without_patience_the_model_is_the_last_step_and_all_say_so(folder, train):
    said = train(PEAKED)
    assert (saved(folder), exported_step(folder.model)) == ([2, 7], 7)
    assert "Step 2 scored higher, with 0.900" in said[-2]
    assert "Best checkpoint: step 2" in str(mmgrpo.open_run(folder.path).details)
    page = write_report([folder.path]).read_text()
    assert "The saved model is from step 7, the last. The best step is 2, with 0.900." in page
    assert FLATTERED in page
    card = (folder.model / "README.md").read_text()
    assert "These weights are step 7, the run's latest." in card
    assert FLATTERED not in card


def test_without_keep_best_nothing_more_is_saved_and_best_warns(folder, train):
    train(PEAKED, keep_best=False)
    warnings = []
    assert (saved(folder), best_of(folder.path, warnings.append)) == ([7], 7)
    assert "step 2 scored 0.900, but has no intact checkpoint" in warnings[0]


def test_patience_ends_the_run_with_its_best_step_and_only_more_patience_goes_on(folder, train):
    said = train(PEAKED, patience=2)
    assert (saved(folder), exported_step(folder.model)) == ([2, 4], 2)
    assert said[-3:-1] == [
        "patience ended the run at step 4, after 2 validations without a new best.",
        "The model is step 2, the best, which scored 0.900.",
    ]
    opened = mmgrpo.open_run(folder.path)
    assert (opened.status, opened.details.step, mmgrpo.diagnose(opened)) == ("finished", 4, [])
    assert f"The saved model is from step 2, the best on the held-out rows, with 0.900. {FLATTERED}" in (
        write_report([folder.path]).read_text()
    )
    card = (folder.model / "README.md").read_text()
    assert f"These weights are step 2 of 4, chosen as the best. {FLATTERED}" in card
    assert "| Step 2 | 0.900 |" in card
    assert any("Raise --patience" in line for line in train(PEAKED, patience=2, steps=50))
    assert saved(folder) == [2, 4]
    train(PEAKED, patience=3)
    assert (saved(folder), opened.details.step) == ([2, 5], 5)
    train(PEAKED)
    assert (exported_step(folder.model), opened.details.best_model_step, opened.details.reason) == (7, None, "")


def test_a_model_that_only_gets_worse_runs_out_of_patience_and_best_warns(folder, train):
    train([0.5, 0.4, 0.3, 0.2], patience=2)
    warnings = []
    assert (folder.read_status()["step"], best_of(folder.path, warnings.append)) == (2, 1)
    assert "scored 0.500 before training" in warnings[0]


def test_a_damaged_best_gives_way_to_the_next_best(folder, train):
    train(PEAKED, steps=3)
    overwrite(folder.checkpoints.path / "global_step_2/actor/model.bin")
    warnings = []
    assert best_of(folder.path, warnings.append) == 3
    assert "step 2 is damaged" in warnings[0]
    assert any("the best checkpoint, of step 2, is damaged" in line for line in train(PEAKED))
    assert saved(folder) == [4, 7]


def test_a_run_whose_newest_is_damaged_resumes_from_its_best(folder, train):
    train(PEAKED, steps=5)
    overwrite(folder.checkpoints.path / "global_step_5/actor/model.bin")
    assert "Resuming from step 2" in train(PEAKED)


@pytest.mark.parametrize(("reward", "kept"), [("exact", [4, 7]), ("/moved/own.py:score", [2, 7])])
def test_scores_from_before_a_change_of_the_reward_do_not_count(folder, train, reward, kept):
    train(PEAKED, steps=3, reward="/first/own.py:score")
    train(PEAKED, reward=reward)
    assert saved(folder) == kept


@pytest.mark.parametrize(("changed", "ranking"), [({"reward": "math"}, [3]), ({"path": "/moved.csv"}, [2, 3])])
def test_a_change_of_the_reward_of_one_source_counts_too(changed, ranking):
    source = {"name": "sums", "path": "/sums.csv", "reward": "exact"}
    change = {"step": 2, "setting": "data", "before": [source], "after": [source | changed]}
    metrics = [{"step": 2, "val_score": 0.9}, {"step": 3, "val_score": 0.6}]
    assert comparable_scores(metrics, [change]).ranking() == ranking


@pytest.mark.parametrize(("setting", "ranking"), [("judge_rubric", [3]), ("judge_url", [2, 3])])
def test_a_change_of_what_the_judge_pays_for_counts_too(setting, ranking):
    change = {"step": 2, "setting": setting, "before": "one", "after": "another"}
    metrics = [{"step": 2, "val_score": 0.9}, {"step": 3, "val_score": 0.6}]
    assert comparable_scores(metrics, [change]).ranking() == ranking


def test_best_is_refused_where_it_has_no_meaning(folder, train):
    with pytest.raises(Breakdown):
        train(PEAKED, val_every=5, breaks_at=4)
    with pytest.raises(InputError, match="none is the best"):
        find_checkpoint(folder.path, "best")
    with pytest.raises(InputError, match="Drop --step"):
        find_checkpoint(folder.checkpoints.path / "global_step_3", "best")
    for command, step, cause in (("export", "Best", "none is the best"), ("serve", "bset", "--step is 'bset'")):
        refused = run(MMGRPO, command, folder.path, "--step", step)
        assert (refused.returncode, cause in refused.stdout) == (2, True)


@pytest.mark.parametrize("flags", [{"val_every": 0}, {"keep_best": False}])
def test_patience_that_could_not_work_is_refused(flags):
    with pytest.raises(InputError, match="patience"):
        plan_for(device="cpu", patience=2, **flags)


def test_the_last_lines_and_the_report_say_that_the_best_step_is_worse_than_none(folder, train):
    said = train([0.8, 0.5, 0.4, 0.3], patience=3)
    assert said[-2] == "Warning: the model scored 0.800 before training, more than step 1."
    assert "Validation went from 0.800 to 0.500." in said[-1]
    page = write_report([folder.path]).read_text()
    assert "The model scored higher before training, with 0.800." in page


def test_the_reports_verdict_is_on_the_step_in_the_model(folder, train):
    train(PEAKED, patience=2)
    assert "After, step 2" in write_report([folder.path]).read_text()


def test_adding_or_dropping_patience_exports_a_finished_run_again(folder, train):
    train(PEAKED)
    for flags, step in (({"patience": 9}, 2), ({}, 7)):
        assert not any("Warning" in line for line in train(PEAKED, **flags))
        assert exported_step(folder.model) == step
        assert any("already finished" in line for line in train(PEAKED, **flags))


def test_a_run_that_patience_ended_goes_on_under_another_reward(folder, train):
    train(PEAKED, patience=2, reward="/first/own.py:score")
    assert any("already finished" in line for line in train(PEAKED, patience=2, reward="/moved/own.py:score"))
    said = train(PEAKED, patience=2, reward="exact")
    assert (folder.read_status()["step"], exported_step(folder.model)) == (7, 5)
    assert not any("Warning" in line for line in said)


def test_a_finished_run_is_known_by_its_epochs_before_its_rows_are_read(folder, train, monkeypatch):
    rows = [ROW.model_copy(update={"id": str(number), "split": "train"}) for number in range(8)]
    monkeypatch.setitem(QUICK, "mmgrpo.supervisor.train.training_samples", lambda *_: rows)
    train(PEAKED, steps=None, epochs=2)
    finished = [folder.finished_under(plan_for(device="cpu", epochs=epochs).settings) for epochs in (2, 3)]
    assert (folder.read_status()["step"], finished) == (2, [True, False])


def test_a_step_from_before_dynamic_sampling_is_shown_without_its_counts(folder):
    folder.path.mkdir()
    progress = Progress(folder, 10, plan_for(device="cpu", algorithm="dapo").settings)
    line = progress.finish_step({"step": 10, "step_seconds": 2.0, "reward": 0.5, "logprob_gap": 0.001})
    assert "reward 0.500  logprob_gap" in line
