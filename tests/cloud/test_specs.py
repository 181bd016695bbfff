import json
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mmgrpo.cloud.submit import usual_name
from mmgrpo.cloud.variables import as_variables
from mmgrpo.errors import InputError
from mmgrpo.settings.load import load_settings, misspelt_variables
from mmgrpo.settings.schema import Settings
from tests.cloud.samples import FOLDER, SAMPLES, rendered
from tests.cloud.specs import ALL, AWS_SECRETS, IMAGE, NASTY, run_script, spec, start_in, submission
from tests.support import MMGRPO, run

HUB_DATA = {"data": "hf://datasets/owner/name"}
SCRIPTED = ("skypilot", "slurm")


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def arrived(platform, folder, *overrides, **options):
    return load_settings(environ=start_in(platform, spec(platform, *overrides, **options), folder).variables)


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_samples_are_current(sample):
    assert (FOLDER / sample).read_text() == rendered(sample), "run: python -m tests.cloud.samples"


def test_the_scripts_pass_shellcheck(tmp_path):
    (tmp_path / "run.sh").write_text(yaml.safe_load(spec("skypilot"))["run"])
    shellcheck = Path(sys.executable).with_name("shellcheck")
    # A prompt's JSON is meant to stay unexpanded.
    run(shellcheck, "--shell=bash", "--exclude=SC2089,SC2090", "run.sh", *FOLDER.glob("*.sbatch"), check=True)


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "device": st.sampled_from(["cpu", "cuda"]),
            "system_prompt": st.text(min_size=1),
            "train_split": st.sampled_from(["010", "no", "null", "1e3", " a", "~"]),
            "learning_rate": st.floats(1e-12, 1),
            "lora_rank": st.integers(1, 64),
            "batch_size": st.sampled_from([8, 32]),
            "stop_on_alarm": st.booleans(),
            "deadlines": st.just("rollouts=30.5"),
            "prefix_caching": st.sampled_from(["on", "off"]),
        },
    )
)
def test_any_settings_come_back_from_their_variables(flags):
    settings = load_settings(
        flags=HUB_DATA | flags, overrides=["actor_rollout_ref.actor.kl_loss_coef=1e-3"], environ={}
    )
    variables = as_variables(settings)
    assert load_settings(environ=variables).model_dump() == settings.model_dump()
    assert ("MMGRPO_BATCH_SIZE" in variables) is ("batch_size" in settings.model_fields_set)
    assert all(value.isascii() and value.isprintable() and not {*"$`'"} & {*value} for value in variables.values())
    assert not misspelt_variables(variables)


def test_every_optional_text_setting_in_the_schema_reaches_the_job(tmp_path):
    names = [name for name, field in Settings.model_fields.items() if field.annotation == str | None]
    assert {"options_column", "image_path"} <= set(names)
    given = {name: f"{name}/{{id:012d}}.jpg" for name in names} | {"environment": "zoom"}
    settings = arrived("kubernetes", tmp_path, settings=HUB_DATA | given)
    assert {name: getattr(settings, name) for name in names} == given


def test_a_variable_that_is_not_json_is_refused():
    with pytest.raises(InputError, match="MMGRPO_SYSTEM_PROMPT_JSON is not JSON"):
        load_settings(environ={"MMGRPO_SYSTEM_PROMPT_JSON": "plain"})


@pytest.mark.parametrize("platform", ALL)
def test_prompts_and_run_folders_arrive_unchanged(platform, tmp_path):
    texts = {"system_prompt": NASTY, "prompt_template": "{question}" + NASTY, "answer_column": NASTY}
    texts |= {"options_column": NASTY, "image_path": "png/{imgname}" + NASTY}
    # SkyPilot's runs are in a bucket, whose names hold no backslash, tab or line end.
    folder = NASTY.replace("\\", "").splitlines()[0] if platform == "skypilot" else NASTY
    options = {"storage": "mine", "infra": "aws"} if platform == "skypilot" else {}
    given = HUB_DATA | texts | {"run_dir": f"runs/{folder}x"}
    settings = arrived(platform, tmp_path / "node", settings=given, **options)
    assert {name: getattr(settings, name) for name in texts} == texts
    storage = {"slurm": tmp_path, "skypilot": "s3://mine"}.get(platform, "/storage")
    assert settings.run_location == f"{storage}/runs/{folder}x"
    assert not list(tmp_path.rglob("x"))


@pytest.mark.parametrize("option", ["name", "image", "storage", "gpu_type", "queue", "namespace", "infra"])
@pytest.mark.parametrize("text", ["a'b", 'a"b', "a\nb", "a\n", "$(id)", "${HOME}", "a,b;c"])
@pytest.mark.parametrize("platform", ALL)
def test_options_that_a_platform_could_misread_are_refused(platform, option, text):
    with pytest.raises(InputError):
        spec(platform, **{option: text})


JUDGED = {"reward": "judge", "judge_url": "https://judge.invalid/v1", "judge_model": "owl"}


@pytest.mark.parametrize("platform", ALL)
def test_secrets_go_by_name_alone(platform, monkeypatch):
    secrets = {"HF_TOKEN": "hf_0123456789", "WANDB_API_KEY": "0123456789abcdef", "JUDGE_API_KEY": "sk-0123456789"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    options = {"secret": ("HF_TOKEN",), **(AWS_SECRETS if platform == "aws-batch" else {})}
    text = spec(platform, settings={"wandb": True, **JUDGED}, **options)
    assert all(name in text and value not in text for name, value in secrets.items())
    with pytest.raises(InputError, match="The value of HF_TOKEN is in a setting"):
        spec(platform, settings=HUB_DATA | {"system_prompt": secrets["HF_TOKEN"]}, **options)
    with pytest.raises(InputError) as refusal:
        spec(platform, secret=(f"HF_TOKEN={secrets['HF_TOKEN']}",))
    assert secrets["HF_TOKEN"] not in str(refusal.value)


@pytest.mark.parametrize(
    ("platform", "options", "cause"),
    [
        ("aws-batch", {"settings": {"nodes": 2}}, "has one node"),
        ("aws-batch", {"spot": True}, "--queue"),
        ("aws-batch", {"retries": 10}, "9 times at most"),
        ("aws-batch", {"secret": ("HF_TOKEN",)}, "Secrets Manager"),
        ("aws-batch", {"settings": HUB_DATA | {"system_prompt": 30_000 * "a"}}, "24 KB"),
        ("slurm", {"spot": True}, "preemptible"),
        ("slurm", {"time_limit": 3}, "at least 11"),
        ("slurm", {"storage": "/a b"}, "pyxis can't mount"),
        ("kubernetes", {"time_limit": 3}, "at least 11"),
        ("kubernetes", {"queue": "gpus"}, "nothing for --queue"),
        ("kubernetes", {"namespace": "My_Team"}, "lowercase"),
        ("kubernetes", {"storage": "s3://key:secret@mine"}, "no credentials"),
        ("kubernetes", {"storage": "s3://mine/$(id)"}, "letters, digits"),
        ("slurm", {"storage": "s3://mine", "settings": {"run_dir": "/var/run1"}}, "would be lost"),
        ("skypilot", {"infra": "runpod"}, "can't mount one on runpod"),
        ("skypilot", {"infra": "vast", "storage": "s3://mine", "settings": {"nodes": 2}}, "has one node"),
        ("skypilot", {"storage": "r2://mine"}, "Write it as s3://"),
        ("skypilot", {"settings": {"run_dir": "runs/a\nb"}}, "run_dir does not make a usable URL"),
        ("hf-jobs", {"settings": {"nodes": 2}}, "has one node"),
        ("hf-jobs", {"retries": 2}, "does not retry"),
        ("hf-jobs", {"storage": "mine"}, "Give --storage a bucket"),
        ("hf-jobs", {"gpu_type": "a100", "settings": {"gpus": 2}}, "one of: h200"),
        ("hf-jobs", {"memory_gb": 500}, "Lower --cpus and --memory-gb"),
        ("kubernetes", {"settings": {"run_dir": "/tmp/../var/run1"}}, "would be lost"),
        ("kubernetes", {"settings": HUB_DATA | {"system_prompt": 200_000 * "a"}}, "over 100,000 bytes"),
        ("skypilot", {"gpu_type": "V100"}, "can't run flash-attn"),
        ("skypilot", {"settings": {"gpus": 3, "batch_size": 32}}, "share evenly among 3"),
        ("skypilot", {"settings": {"gpus": 2, "nodes": 3, "batch_size": 32}}, "share evenly among 6"),
        ("rayjob", {"settings": {"data": "missing.csv"}}, "There is no"),
        ("nomad", {}, "no platform"),
    ],
)
def test_what_cant_work_is_refused(platform, options, cause):
    with pytest.raises(InputError, match=cause):
        spec(platform, **options)


@pytest.mark.parametrize(("gpus", "size_gb"), [(1, 80), (2, 140), (4, 80)])
def test_memory_is_checked_against_the_gpus_that_hugging_face_would_rent(gpus, size_gb):
    with pytest.raises(InputError, match=f"does not fit {gpus} x {size_gb}"):
        spec("hf-jobs", settings={"model": "Qwen/Qwen3-VL-32B-Instruct", "gpus": gpus})


def test_a_replica_may_not_span_nodes():
    with pytest.raises(InputError, match="would span nodes"):
        spec("slurm", "actor_rollout_ref.rollout.tensor_model_parallel_size=4", settings={"gpus": 2, "nodes": 2})


@pytest.fixture
def own_files(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/rows.csv").touch()
    (tmp_path / "reward.py").touch()
    return {"data": "mine/rows.csv", "reward": "0.5*reward.py:score + exact"}


def test_skypilot_uploads_the_datas_folder_and_the_reward(own_files, tmp_path):
    text = spec("skypilot", settings=own_files)
    settings = load_settings(environ=yaml.safe_load(text)["envs"])
    assert (settings.data, settings.reward) == ("/inputs/0/mine/rows.csv", "0.5*/inputs/1/reward.py:score + exact")
    mounts = yaml.safe_load(text)["file_mounts"]
    assert (mounts["/inputs/0/mine"], mounts["/inputs/1/reward.py"]) == (f"{tmp_path}/mine", f"{tmp_path}/reward.py")


def test_skypilot_refuses_an_upload_that_would_leak_or_lose_files(own_files, tmp_path):
    run("git", "init", check=True)
    (tmp_path / ".gitignore").write_text("mine/*\n")
    with pytest.raises(InputError, match="would leave out what git ignores"):
        spec("skypilot", settings=own_files)
    (tmp_path / "mine/.skyignore").touch()
    assert "/inputs/0/mine" in spec("skypilot", settings=own_files)
    (tmp_path / "mine/.env").touch()
    with pytest.raises(InputError, match="may hold secrets"):
        spec("skypilot", settings=own_files)
    shutil.move(tmp_path / "mine", tmp_path / "${HOME}")
    with pytest.raises(InputError, match="pass through a shell"):
        spec("skypilot", settings={"data": "${HOME}/rows.csv"})


@pytest.mark.parametrize("folder", ["../images", "{tmp_path}/images"])
def test_images_outside_the_tables_folder_reach_the_job(own_files, tmp_path, folder):
    (tmp_path / "images").mkdir()
    image_path = folder.format(tmp_path=tmp_path) + "/val_{id:04d}.png"
    settings = {"data": own_files["data"], "image_path": image_path}
    task = yaml.safe_load(spec("skypilot", settings=settings))
    assert load_settings(environ=task["envs"]).image_path == "/inputs/1/images/val_{id:04d}.png"
    assert task["file_mounts"]["/inputs/1/images"] == f"{tmp_path}/images"
    on_slurm = submission("slurm", settings=settings, storage="/shared")
    assert load_settings(environ=on_slurm.job.variables).image_path == image_path
    assert f"{tmp_path}/images:{tmp_path}/images:ro" in on_slurm.spec


def test_each_pattern_in_an_image_path_gets_its_folder(own_files, tmp_path):
    (tmp_path / "after").mkdir()
    settings = {"data": own_files["data"], "image_path": "before/{id}.png, ../after/{id}.png"}
    variables = submission("skypilot", settings=settings).job.variables
    assert load_settings(environ=variables).image_path == "before/{id}.png; /inputs/1/after/{id}.png"


def test_an_image_path_that_the_job_could_not_follow_is_refused(own_files, tmp_path):
    (tmp_path / "images").mkdir()
    with pytest.raises(InputError, match="can't reach it"):
        spec("aws-batch", settings={"data": "/storage/rows.csv", "image_path": f"{tmp_path}/images/{{id}}.png"})
    with pytest.raises(InputError, match="to another from val_data"):
        spec("skypilot", settings=own_files | {"val_data": "/storage/val/rows.csv", "image_path": "../images/{id}.png"})


@pytest.mark.parametrize("image_path", ["../images/{id}.png", "/storage/images/{id}.png"])
@pytest.mark.parametrize("platform", ["skypilot", "kubernetes"])
def test_an_image_path_on_the_storage_stays_as_it_is(platform, image_path, tmp_path):
    settings = arrived(platform, tmp_path, settings={"data": "/storage/tables/rows.csv", "image_path": image_path})
    assert settings.image_path == image_path


def test_slurm_mounts_files_outside_the_storage_read_only(own_files, tmp_path):
    text = spec("slurm", settings=own_files | {"reward": "exact"}, storage="/shared/my files", runtime="apptainer")
    assert f"'--bind=/shared/my files:/shared/my files' --bind={tmp_path}/mine:{tmp_path}/mine:ro docker://" in text


@pytest.mark.parametrize("platform", ["aws-batch", "hf-jobs"])
def test_without_a_bucket_some_say_how_to_make_files_reachable(platform, own_files):
    with pytest.raises(InputError, match=r"name it as /storage/rows\.csv"):
        spec(platform, settings=own_files)


@pytest.mark.parametrize("platform", ALL)
def test_every_platform_keeps_its_run_in_a_bucket_without_a_mount(platform, own_files, tmp_path):
    text = spec(platform, settings=own_files, storage="s3://mine/team/", name="n")
    start = start_in(platform, text, tmp_path / "node")
    settings = load_settings(environ=start.variables)
    assert settings.run_url == "s3://mine/team/runs/n"
    assert not any(word in text for word in ("MOUNT", "persistentVolumeClaim", "mountPoints"))
    if platform not in SCRIPTED:
        assert settings.data == "/storage/inputs/n/0/mine/rows.csv"
        assert {"--bucket=s3://mine/team", "--download=inputs/n/0/mine"} <= set(start.command)


@pytest.mark.parametrize("platform", ALL)
def test_urls_in_the_settings_stay_as_they_are(platform, tmp_path):
    urls = {"data": "gs://data/rows.csv", "reward": "s3://code/reward.py:score"}
    settings = arrived(platform, tmp_path, settings=urls | {"run_dir": "s3://mine/me/run"})
    assert (settings.data, settings.reward, settings.run_url) == (*urls.values(), "s3://mine/me/run")


def test_files_that_were_below_a_mounted_bucket_are_downloaded():
    there = {"data": "/storage/my data/rows.csv", "image_path": "../images/{id}.png", "model": "/storage/Qwen3-VL-2B"}
    job = submission("skypilot", settings=there | {"reward": "/storage/r.py:score"}, storage="s3://mine").job
    assert job.downloads == ("Qwen3-VL-2B", "images", "my data")
    assert job.variables["MMGRPO_REWARD"] == "s3://mine/r.py:score"


@pytest.mark.parametrize("infra", ["runpod", "vast"])
def test_runpod_and_vast_get_a_task_without_a_mount(infra):
    assert "file_mounts" not in yaml.safe_load(spec("skypilot", infra=infra, storage="s3://mine"))


@pytest.mark.parametrize(
    ("platform", "limits"),
    [
        ("skypilot", ["--stop-after=3270"]),
        ("kubernetes", ["activeDeadlineSeconds: 3600"]),
        ("rayjob", ["activeDeadlineSeconds: 3600"]),
        ("slurm", ["--time=60"]),
        ("aws-batch", ["--stop-after=3270", '"attemptDurationSeconds": 3600']),
        ("hf-jobs", ["--stop-after=3270", '"timeout": 3600']),
    ],
)
def test_every_platform_takes_a_time_limit(platform, limits):
    text = spec(platform, time_limit=60, settings={"stop_grace_seconds": 310})
    assert all(limit in text for limit in limits)


@pytest.mark.parametrize("platform", ALL)
def test_where_a_machine_can_vanish_unannounced_the_run_saves_more_often(platform, tmp_path):
    usual = 10 if platform in ("skypilot", "aws-batch", "hf-jobs") else 30
    assert arrived(platform, tmp_path).save_every_minutes == usual
    assert arrived(platform, tmp_path, settings={"save_every_minutes": 30}).save_every_minutes == 30


def test_batch_retries_a_bad_host_but_not_bad_input_or_a_stop_on_purpose():
    rules = json.loads(spec("aws-batch"))["retryStrategy"]["evaluateOnExit"]

    def action(code):
        return next(r["action"] for r in rules if "onReason" in r or fnmatch(str(code), r.get("onExitCode", "")))

    assert len(rules) <= 5
    assert [action(code) for code in (1, 2, 3, 69, 75, 137)] == ["RETRY", "EXIT", "EXIT", "RETRY", "RETRY", "RETRY"]


@pytest.mark.parametrize("platform", ["kubernetes", "rayjob", "aws-batch"])
def test_files_on_the_storage_keep_their_names(platform, tmp_path):
    there = {"data": "/storage/my rows.csv", "reward": "/storage/r.py:score", "model": "/storage/Qwen3-VL-8B"}
    there["lora_rank"] = 16
    settings = arrived(platform, tmp_path, settings=there)
    assert {name: getattr(settings, name) for name in there} == there


@pytest.mark.parametrize("platform", SCRIPTED)
def test_scripts_retry_75_always_2_never_and_others_a_few_times(platform, tmp_path):
    def outcomes(*codes):
        results = [run_script(platform, spec(platform, retries=2), tmp_path, code)[0] for code in codes]
        requeued = ["scontrol requeue 7" in result.stdout for result in results]
        assert requeued == [platform == "slurm" and result.returncode == 75 for result in results]
        return [result.returncode for result in results]

    assert outcomes(0, 2, 75, 75, 75, 1, 137, 1, 75) == [0, 2, 75, 75, 75, 75, 75, 1, 75]


@pytest.mark.parametrize("platform", SCRIPTED)
def test_scripts_retry_a_bad_host_a_few_times_and_a_stop_on_purpose_never(platform, tmp_path):
    text = spec(platform, retries=1)
    results = [run_script(platform, text, tmp_path, code, SLURM_JOB_NODELIST="gpu1")[0] for code in (3, 69, 69)]
    assert [result.returncode for result in results] == [3, 75, 69]
    assert ("ExcNodeList=gpu1" in results[1].stdout) is (platform == "slurm")


def test_on_skypilot_the_leader_speaks_for_the_job(tmp_path):
    assert run_script("skypilot", spec("skypilot"), tmp_path, 1, SKYPILOT_NODE_RANK=1)[0].returncode == 0


def test_slurm_drops_stray_settings_and_stops_without_a_secret(tmp_path):
    assert "MMGRPO_STEPS" not in run_script("slurm", spec("slurm"), tmp_path, MMGRPO_STEPS=3)[1].variables
    result, _ = run_script("slurm", spec("slurm", secret=("HF_TOKEN",)), tmp_path)
    assert (result.returncode, result.stdout) == (2, "Error: HF_TOKEN is not set.\n")


def test_batch_submits_nothing_without_durable_storage():
    with pytest.raises(InputError, match="would be lost"):
        submission("aws-batch", queue="gpus").hand_over(print)


@pytest.mark.parametrize(("secrets", "is_warned"), [((), False), (("MINE",), True), (("MINE", "HF_TOKEN"), False)])
def test_batch_warns_whenever_the_hub_token_stays_behind(secrets, is_warned, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_only_on_this_machine")
    prepared = submission("aws-batch", queue="gpus", storage="fs-0123456789abcdef0", secret=secrets, **AWS_SECRETS)
    assert any("Hugging Face token" in warning for warning in prepared.check_platform()) == is_warned
    assert ("HF_TOKEN" in prepared.spec) != is_warned


def test_sky_gets_the_task_and_the_secrets_names(tmp_path):
    (tmp_path / "sky").write_text('#!/bin/sh\necho "sky $*"; for last; do :; done; /bin/cp "$last" task.yaml\n')
    (tmp_path / "sky").chmod(0o755)
    command = (MMGRPO, "submit", "skypilot", f"--image={IMAGE}", "--storage=gs://mine", "--name=n")
    output = run(*command, PATH=tmp_path, HF_TOKEN="hf_0123456789", check=True).stdout
    assert "sky jobs launch --yes --detach-run --secret=HF_TOKEN /" in output
    assert "gcloud storage rsync --recursive gs://mine/runs/n n" in output
    assert yaml.safe_load((tmp_path / "task.yaml").read_text())["secrets"] == {"HF_TOKEN": None}
    missing = run(*command, PATH=tmp_path / "nowhere")
    assert (missing.returncode, "sky is not on the PATH" in missing.stdout) == (2, True)


def test_a_dry_run_imports_no_training_library():
    script = (
        "import sys; from mmgrpo.cli.main import app; app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    output = run(
        sys.executable, "-c", script, "submit", "aws-batch", f"--image={IMAGE}", "--dry-run", check=True
    ).stdout
    spec_text, _, modules = output[output.index("{") :].rpartition("}")
    assert json.loads(spec_text + "}")["containerProperties"]["image"] == IMAGE
    assert not {"torch", "ray", "verl", "vllm", "boto3"} & {*modules.split()}


@given(st.text())
def test_any_recipe_gives_a_name_that_passes(stem):
    name = usual_name(Path(stem.replace("/", "") + ".yaml"))
    assert yaml.safe_load(spec("kubernetes", name=name))["metadata"]["name"] == name
