"""Two real runs: a healthy one, and its resumption with a fault in each step, ended by SIGTERM."""

import json
import re
import shutil
from pathlib import Path

import pytest

from mmgrpo.files import cache_dir
from mmgrpo.inputs.model_files import fetch_model
from tests.report.browser import marks_under, opened
from tests.stack import faults
from tests.stack.faults import BLANK_PIXELS, EQUAL_REWARDS, LOST_ROWS, LOST_SYNC
from tests.stack.runs import GAP_LIMIT, RUN_SECONDS, loading, train
from tests.support import MMGRPO, run

pytestmark = [pytest.mark.stack, pytest.mark.timeout(3 * RUN_SECONDS)]

# As many rows as a batch, so that every image returns after every sleep.
SMALL = ["--train-size=8", "--val-size=20"]
SECRETS = {"HF_TOKEN": "hf_never_to_be_seen", "WANDB_API_KEY": "wandb_never_to_be_seen", "VLLM_API_KEY": "for_serve"}


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    return fetch_model("tiny", tmp_path_factory.mktemp("logs"), print)


@pytest.fixture(scope="module")
def healthy(tiny_model, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("healthy") / "a run ${x}"
    observed = train(run_dir, "--steps=3", *SMALL, MMGRPO_PREFIX_CACHING="on", **SECRETS)
    assert observed.exit_code == 0, observed.output
    return observed


@pytest.fixture(scope="module")
def faulty(healthy, tmp_path_factory):
    home = tmp_path_factory.mktemp("faulty")
    shutil.copytree(healthy.folder.path, home / "run")
    # Its own images, since one gets broken.
    (home / "mmgrpo").mkdir()
    (home / "mmgrpo/models").symlink_to(cache_dir() / "models")

    def stop_after_the_faults(supervisor, observed):
        if max(observed.steps) > LOST_SYNC:
            supervisor.terminate()
            return True
        return False

    return train(
        home / "run",
        "--steps=99",
        "--save-every=0",
        *SMALL,
        "actor_rollout_ref.actor.use_kl_loss=true",
        "actor_rollout_ref.actor.ppo_mini_batch_size=4",
        # So that the save on SIGTERM has to put vLLM to sleep, with requests on their way.
        "actor_rollout_ref.actor.fsdp_config.param_offload=true",
        meanwhile=stop_after_the_faults,
        MMGRPO_PREFIX_CACHING="off",
        XDG_CACHE_HOME=str(home),
        **loading(faults),
        **SECRETS,
    )


def test_the_first_line_says_what_was_chosen_and_the_live_engine_confirms_it(healthy, faulty):
    for observed, switch in ((healthy, "on"), (faulty, "off")):
        assert observed.output.startswith(f"Cache: prefix caching {switch} (set to {switch})")
        assert f"vLLM confirms: prefix caching {switch}, processor cache 0 GB" in observed.output


def test_the_console_has_a_line_a_step_and_no_chatter(healthy):
    lines = healthy.output.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("step ")] == ["0/3", "1/3", "2/3", "3/3"]
    # A slow machine adds progress lines.
    assert len([line for line in lines if not line.startswith("Validating: ")]) < 17


def test_a_new_run_says_its_verdict_once_and_a_resumed_run_does_not(healthy, faulty):
    (verdict,) = [line for line in healthy.output.splitlines() if line.startswith("Verdict: ")]
    mean_reward = sum(healthy.steps[step]["reward"] for step in (1, 2, 3)) / 3
    said = re.match(r"Verdict: trainable. The mean reward is ([\d.]+), \d+% of 24 groups", verdict)
    assert float(said[1]) == pytest.approx(mean_reward, abs=0.001)
    assert "Verdict: " not in faulty.output


def test_images_repeat_across_sleep_and_wake_and_no_row_is_lost(healthy):
    def images(step):
        lines = (healthy.folder.samples / f"train-{step:06}.jsonl").read_text().splitlines()
        return sorted(json.loads(line)["images"] for line in lines)

    assert len(images(1)) == 64
    assert images(1) == images(2) == images(3)
    assert (healthy.folder.logs / "trainer.log").read_text().count("rollout replicas slept") == 3


def test_the_logprob_gap_stays_small(healthy):
    assert max(healthy.steps[step]["logprob_gap"] for step in (1, 2, 3)) < GAP_LIMIT


def test_the_model_loads_in_transformers_with_a_changed_vision_tower(healthy, tiny_model):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    before = AutoModelForImageTextToText.from_pretrained(tiny_model)
    after, loading = AutoModelForImageTextToText.from_pretrained(healthy.folder.model, output_loading_info=True)
    assert not any(loading.values())
    assert len({file.stat().st_mode for file in healthy.folder.model.iterdir()}) == 1
    assert AutoProcessor.from_pretrained(healthy.folder.model).chat_template
    change = (after.model.visual.patch_embed.proj.weight - before.model.visual.patch_embed.proj.weight).abs()
    assert 1e-4 < change.max() < 1e-2


def test_the_run_folder_is_complete(healthy):
    assert healthy.status == {"state": "finished", "step": 3}
    assert [step for step, line in healthy.steps.items() if "val_score" in line] == [0, 3]
    assert healthy.steps[3]["val/n_rollouts"] == 20
    assert {"reward", "step_seconds", "actor/grad_norm"} <= healthy.steps[1].keys()
    assert json.loads(healthy.folder.manifest.read_text())["versions"]["verl"]
    assert "prefix_caching: on" in healthy.folder.config.read_text()
    assert [events.stat().st_size > 1000 for events in healthy.folder.tensorboard.iterdir()] == [True]


def test_the_report_opens_offline_and_its_filter_agrees_with_the_scores(healthy, faulty):
    with opened(healthy.folder.report) as page:
        marks = [mark for kind in ("Fixed", "Broken", "Still wrong", "Still right") for mark in marks_under(page, kind)]
        assert page.locator(".card img").count() == len(marks) == 20
        scores = [sum(mark[side] == "✓" for mark in marks) / 20 for side in (0, 1)]
        assert scores == pytest.approx([healthy.steps[step]["val_score"] for step in (0, 3)])
        assert page.locator(".tile strong").all_inner_texts()[::3] == [f"{scores[0]:.3f}", "0.200"]
        assert page.locator("figure img").count() == 5
        assert all(phase in page.inner_text("#time") for phase in ("Starting Ray", "Rollouts", "Validating"))
    assert f"| Step 3 | {scores[1]:.3f} |" in (healthy.folder.model / "README.md").read_text()
    with opened(faulty.folder.report) as page:
        assert "interrupted" in page.inner_text(".verdict")
        assert page.locator(".event.alarm").count() == 2


def test_nothing_is_left_behind(healthy, faulty):
    for observed in (healthy, faulty):
        assert len(observed.processes) > 10
        assert [process for process in observed.processes if process.is_running()] == []
        assert observed.new_shared_files == set()


def test_no_secret_reaches_the_output_the_folder_or_a_command_line(healthy, faulty):
    assert (faulty.folder.logs / "ray/raylet.out").exists()
    for observed in (healthy, faulty):
        assert len(observed.keys) >= 2
        files = [file.read_bytes() for file in observed.folder.path.rglob("*") if file.is_file()]
        for secret in (*SECRETS.values(), *observed.keys):
            assert not any(secret in text for text in (observed.output, *observed.command_lines))
            assert not any(secret.encode() in content for content in files)


def test_only_torchs_rendezvous_listens_beyond_loopback(healthy):
    assert any("mmgrpo.rollout.gateway" in command for command, _ in healthy.listeners)
    exposed = {command for command, address in healthy.listeners if not address.endswith(("127.0.0.1", "::1"))}
    assert all(command.startswith(("ray::WorkerDict", "VLLM::Worker")) for command in exposed), exposed


def test_rays_api_server_never_starts(healthy):
    assert any("raylet" in command for command in healthy.command_lines)
    assert not any(Path(word).name == "dashboard.py" for command in healthy.command_lines for word in command.split())


def test_a_finished_run_started_again_says_so(healthy):
    again = train(healthy.folder.path, "--steps=3", *SMALL)
    assert (again.exit_code, again.processes) == (0, set())
    assert "already finished" in again.output


def test_a_resumed_run_has_each_step_once_and_goes_on_from_the_trained_weights(healthy, faulty):
    assert "Resuming from step 3" in faulty.output
    assert [line["step"] for line in faulty.folder.metrics.read()] == list(range(len(faulty.steps)))
    # The reference policy is the untrained model.
    assert faulty.steps[4]["actor/kl_loss"] > 1e-3


def test_the_settings_that_the_resume_changed_are_recorded_with_its_step(faulty):
    changes = {change["setting"]: change for change in faulty.folder.history.changes()}
    assert changes["prefix_caching"] == {"step": 3, "setting": "prefix_caching", "before": "on", "after": "off"}
    assert changes["actor_rollout_ref.actor.use_kl_loss"]["after"] is True
    assert "Changed after step 3: steps from 3 to 99" in faulty.output


def test_a_step_that_lost_rows_trains_on_the_rest(faulty):
    line = faulty.steps[LOST_ROWS]
    assert (line["failed_rollouts"], line["training/n_sample_trained"], line["training/n_groups"]) == (8, 56, 7)
    assert line["critic/score/mean"] == pytest.approx(line["reward"])
    assert line["weights_updated"] == 1
    assert line["logprob_gap"] < GAP_LIMIT
    assert "8 failed rollouts left out" in faulty.output


def test_equal_rewards_count_as_no_update(faulty):
    assert faulty.steps[EQUAL_REWARDS]["weights_updated"] == 0


def test_blank_pixels_push_the_gap_over(faulty):
    assert faulty.steps[BLANK_PIXELS]["logprob_gap"] > GAP_LIMIT


def test_a_lost_weight_sync_pushes_the_gap_over(faulty):
    assert faulty.steps[LOST_SYNC]["logprob_gap"] < GAP_LIMIT < faulty.steps[LOST_SYNC + 1]["logprob_gap"]


def test_the_gap_raises_an_alarm_each_time(faulty):
    alarms = [entry for entry in faulty.folder.history.read() if entry["event"] == "alarm"]
    assert [(entry["step"], entry["diagnoses"][0]["id"]) for entry in alarms] == [
        (BLANK_PIXELS, "logprob-gap"),
        (LOST_SYNC + 1, "logprob-gap"),
    ]
    assert "Alarm: In this step, logprob_gap" in faulty.output


def test_sigterm_saves_the_finished_steps_and_exits_75(faulty):
    assert faulty.exit_code == 75, faulty.output
    assert faulty.status["state"] == "interrupted"
    assert faulty.folder.checkpoints.newest_complete().step == faulty.status["step"] == max(faulty.steps)


def test_a_run_that_updated_no_weights_fails(healthy, tmp_path):
    run_dir = shutil.copytree(healthy.folder.path, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    metrics = run_dir / "metrics.jsonl"
    metrics.write_text(metrics.read_text().replace('"weights_updated": 1', '"weights_updated": 0'))
    observed = train(run_dir, "--steps=3", *SMALL)
    assert (observed.exit_code, observed.status["state"]) == (1, "failed")
    assert "No step updated the weights" in observed.output
    assert not observed.folder.model.exists()


def test_mmgrpo_stop_ends_a_run_as_a_signal_would(tiny_model, tmp_path):
    def stop_it(_, observed):
        starting = observed.folder.read_status().get("phase") == "starting"
        return starting and run(MMGRPO, "stop", observed.folder.path, "--wait=50", check=True)

    observed = train(tmp_path / "run", *SMALL, meanwhile=stop_it)
    assert (observed.exit_code, observed.status["state"]) == (75, "interrupted")


@pytest.mark.parametrize("victim", ["gateway", "runner"])
def test_a_dead_child_ends_the_run_with_its_name(tiny_model, tmp_path, victim):
    def kill_it(supervisor, _):
        for keeper in supervisor.children():
            if f"mmgrpo.rollout.{victim}" in keeper.cmdline() and keeper.children():
                keeper.children()[0].kill()
                return True
        return False

    observed = train(tmp_path / "run", *SMALL, meanwhile=kill_it, MMGRPO_MAX_RESTARTS="0")
    assert (observed.exit_code, observed.status["state"]) == (1, "failed")
    assert f"The {victim} was killed" in observed.output
    assert not any(process.is_running() for process in observed.processes)
