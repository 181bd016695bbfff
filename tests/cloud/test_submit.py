"""What `mmgrpo submit` checks, names, says and asks before a platform's client gets the job."""

import csv
import json
import os
import pty
import re
import subprocess

import pytest
import yaml

from mmgrpo.cloud.record import all_records, records_folder
from tests.cloud.laptop import REWARD, mmgrpo, recording_client, write_rows
from tests.cloud.specs import ALL, IMAGE, spec
from tests.data.layouts import write_pictures, write_table
from tests.data.test_boxes import entry, write_coco
from tests.support import MMGRPO, ROOT, local_server, run, write_adapter_files

TOKEN = "hf_0123456789"
STORAGE = {"aws-batch": ["--storage=s3://mine", "--queue=gpus"], "hf-jobs": ["--storage=s3://mine"]}


@pytest.fixture(autouse=True)
def clients(tmp_path, monkeypatch):
    """Returns a function that gives the calls of all the platforms' clients."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("MMGRPO_IMAGE", IMAGE)
    logs = [recording_client(tmp_path / "bin", name, "print(7)") for name in ("sky", "kubectl", "sbatch", "aws")]
    return lambda: [call for log in logs for call in log()]


def no_question(work):
    table = write_rows(work / "mine")
    table.write_text(table.read_text().replace("question,", "").replace("How red is it?,", ""))
    return [f"--data={table}"], "question"


def syntax_error(work):
    (work / "reward.py").write_text("def score(reply, row)\n    return 1\n")
    return ["--data=owner/name", "--reward=reward.py:score"], "reward.py is not valid Python: SyntaxError"


def absolute_images(work):
    table = write_rows(work / "mine", f"{work.parent}/photos/{{}}.png", images=work.parent / "photos")
    return [f"--data={table}"], "would not find 12 images"


def images_above(work):
    table = write_rows(work / "mine", "../../photos/{}.png", images=work.parent / "photos")
    return [f"--data={table}", "--skip-bad-rows"], "would not find 12 images"


def too_large(_work):
    return ["--model=Qwen/Qwen3-VL-8B-Instruct", "--gpus=1"], "with all its weights does not fit 1 x"


@pytest.mark.parametrize("doomed", [no_question, syntax_error, absolute_images, images_above, too_large])
@pytest.mark.parametrize("platform", ALL)
def test_a_doomed_job_is_refused_before_any_client_is_called(platform, doomed, clients, tmp_path):
    options, cause = doomed(tmp_path / "work")
    code, output = mmgrpo("submit", platform, *STORAGE.get(platform, []), *options, "--yes")
    assert (code, cause in output.partition("Error: ")[2], clients()) == (2, True, []), output


@pytest.mark.parametrize("platform", ALL)
def test_absolute_paths_into_the_tables_own_folder_work_only_where_it_is_mounted(platform, tmp_path):
    table = write_rows(tmp_path / "mine", f"{tmp_path}/mine/images/{{}}.png")
    code, output = mmgrpo("submit", platform, *STORAGE.get(platform, []), f"--data={table}", "--dry-run")
    assert code == (0 if platform == "slurm" else 2), output


@pytest.mark.parametrize(("platform", "code"), [("slurm", 2), ("skypilot", 2), ("kubernetes", 0)])
def test_a_link_out_of_the_folder_is_followed_only_by_our_own_upload(platform, code, tmp_path):
    table = write_rows(tmp_path / "mine", images=tmp_path / "photos")
    (tmp_path / "mine/images").symlink_to(tmp_path / "photos")
    assert mmgrpo("submit", platform, f"--data={table}", "--dry-run")[0] == code


@pytest.mark.parametrize("folder", ["../photos", "{tmp_path}/photos"])
@pytest.mark.parametrize("platform", ["slurm", "skypilot", "kubernetes"])
def test_images_that_image_path_names_pass(platform, folder, tmp_path):
    table = write_rows(tmp_path / "mine", "{}.png", images=tmp_path / "photos")
    image_path = folder.format(tmp_path=tmp_path) + "/{image}"
    code, output = mmgrpo("submit", platform, f"--data={table}", f"--image-path={image_path}", "--dry-run")
    assert (code, "held-out rows" in output) == (0, True), output


@pytest.mark.parametrize(("images", "shared"), [("train2017", "train2017"), ("images/train2017", "images"), (".", "")])
@pytest.mark.parametrize("platform", ["slurm", "skypilot", "kubernetes"])
def test_a_coco_file_takes_its_images_along(platform, images, shared, tmp_path):
    coco = tmp_path / "coco"
    write_pictures(coco / images, [f"{number}.png" for number in range(4)])
    write_pictures(coco / "test2017", ["9.png"])
    table = coco / "annotations/instances_train2017.json"
    boxes = [{"image_id": number, "bbox": [1, 1, 9, 9]} for number in range(4)]
    write_coco(table, [entry(number, 64, 32) for number in range(4)], boxes)
    code, output = mmgrpo("submit", platform, f"--data={table}", "--reward=box", "--dry-run")
    assert (code, "test2017" in output) == (0, False), output
    assert re.search(rf"{re.escape(str(coco / shared))}(?![\w/])", output), output


@pytest.mark.parametrize("platform", ["skypilot", "kubernetes"])
def test_rows_that_would_be_bad_only_in_the_job_are_refused(platform, tmp_path):
    table = write_rows(tmp_path / "mine/annotations", "{}.png", images=tmp_path / "mine/images")
    rows = write_table(table.with_suffix(".json"), list(csv.DictReader(table.read_text().splitlines())))
    code, output = mmgrpo("submit", platform, f"--data={rows}", "--skip-bad-rows", "--dry-run")
    assert (code, "would lose 12 rows that can be read here" in output) == (2, True), output


@pytest.mark.parametrize(
    ("source", "code", "said"),
    [
        (REWARD, 0, "reward.py is uploaded: 1 file, less than 1 MB."),
        (REWARD.replace("score", "other"), 2, "work/reward.py:score can't be loaded"),
        (REWARD.replace("answers", "label"), 2, "KeyError"),
        (f"import helpers\n{REWARD}", 2, "imports helpers from its own folder"),
        (f"import only_in_the_image\n{REWARD}", 0, "which is not installed here"),
        ("def score(reply, row):\n    raise ConnectionRefusedError\n", 0, "must be able to reach"),
    ],
)
def test_the_reward_is_tried_as_the_job_will_see_it(source, code, said, tmp_path):
    (tmp_path / "work/reward.py").write_text(source)
    (tmp_path / "work/helpers.py").touch()
    command = ("submit", "kubernetes", f"--data={write_rows(tmp_path / 'mine')}", "--reward=reward.py:score")
    exit_code, output = mmgrpo(*command, "--dry-run")
    assert (exit_code, said in output) == (code, True), output
    assert mmgrpo(*command, "--dry-run", "--skip-checks")[0] == 0


def test_a_malformed_requirement_is_refused():
    assert mmgrpo("submit", "slurm", "--requirements=a@b@c", "--dry-run")[0] == 2


def test_the_warnings_of_config_are_shown():
    options = ("--model=owner/unknown", "--gpu-memory-gb=40")
    warnings = re.findall("^Warning: (.*)", mmgrpo("config", *options)[1], re.MULTILINE)
    output = mmgrpo("submit", "slurm", *options, "--dry-run")[1]
    assert warnings
    assert all(warning in output for warning in warnings)


@pytest.mark.parametrize(("status", "code"), [(404, 2), (503, 0)])
def test_a_name_that_the_hub_does_not_know_is_refused_but_a_busy_hub_refuses_nothing(status, code, clients):
    headers = [("X-Error-Code", "RepoNotFound")] if status == 404 else []
    with local_server(lambda *_: (status, {}), headers) as hub:
        result = run(MMGRPO, "submit", "slurm", "--data=owner/mistyped", HF_ENDPOINT=hub, HF_HUB_OFFLINE=0)
    assert (result.returncode, len(clients())) == (code, 1 if code == 0 else 0), result.stdout


def run_folder(*options):
    output = mmgrpo("submit", "kubernetes", *options, "--dry-run")[1]
    name = re.search(r"mmgrpo/job: (.*)", output)[1]
    return name, re.search(r"MMGRPO_RUN_DIR\n +value: (.*)", output)[1]


@pytest.mark.parametrize("recipe", [[], [ROOT / "examples/chartqa/recipe.yaml"]])
def test_each_job_gets_a_name_and_a_folder_of_its_own_and_its_name_resumes_it(recipe):
    (name, folder), (other_name, other_folder) = run_folder(*recipe), run_folder(*recipe)
    assert (name != other_name, folder != other_folder) == (True, True)
    assert run_folder(*recipe, f"--name={name}") == (name, folder) == (name, f"/storage/runs/{name}")


def test_a_chosen_name_or_folder_is_kept():
    recipe = ROOT / "examples/chartqa/recipe.yaml"
    assert run_folder(recipe, "--name=mine") == ("mine", "/storage/runs/chartqa")
    assert run_folder("--name=mine") == ("mine", "/storage/runs/mine")
    for option in ("--run-dir=runs/chartqa", "run_dir=runs/chartqa"):
        assert run_folder(recipe, option)[1] == "/storage/runs/chartqa"


def test_the_image_comes_from_its_variable_unless_it_is_given(monkeypatch):
    assert f"image: '{IMAGE}'" in mmgrpo("submit", "kubernetes", "--dry-run")[1]
    assert "image: other\n" in mmgrpo("submit", "kubernetes", "--image=other", "--dry-run")[1]
    monkeypatch.delenv("MMGRPO_IMAGE")
    code, output = mmgrpo("submit", "kubernetes", "--dry-run")
    assert (code, "set MMGRPO_IMAGE" in output) == (2, True)


@pytest.mark.parametrize(("typed", "options", "submitted"), [(b"\n", [], 0), (b"y\n", [], 1), (b"", ["--yes"], 1)])
def test_at_a_terminal_it_asks_before_it_spends(typed, options, submitted, clients):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    command = [MMGRPO, "submit", "slurm", *options]
    result = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=60, check=False)
    os.close(keyboard)
    os.close(terminal)
    assert (result.returncode, len(clients())) == (1 - submitted, submitted), result.stderr
    assert ("Submit it?" in result.stderr) is not bool(options)
    assert "Price: " in result.stderr


@pytest.mark.parametrize("platform", ["skypilot", "slurm"])
def test_the_token_of_a_login_reaches_the_client_and_no_file(platform, clients, no_logins):
    (no_logins / "token").write_text(TOKEN)
    code, output = mmgrpo("submit", platform)
    arguments, variables = clients()[-1]
    assert (code, variables["HF_TOKEN"]) == (0, TOKEN)
    assert ("--secret=HF_TOKEN" in arguments) is (platform == "skypilot")
    (record,) = records_folder().iterdir()
    assert TOKEN not in output + record.read_text() + " ".join(arguments) + spec(platform)


@pytest.mark.parametrize("platform", ALL)
def test_the_hubs_and_wandbs_variables_reach_the_job(platform, monkeypatch):
    variables = {"HF_ENDPOINT": "https://hub.example", "WANDB_BASE_URL": "https://w.example", "WANDB_PROJECT": "a b"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    text = spec(platform)
    assert all(name in text and value in text for name, value in variables.items())
    monkeypatch.setenv("HF_ENDPOINT", "https://me:password@hub.example")
    code, output = mmgrpo("submit", platform, "--dry-run")
    assert (code, "me:password" in output) == (2, False)


def test_the_keys_of_an_aws_profile_go_by_name_and_its_endpoint_as_a_variable(no_logins, monkeypatch):
    (no_logins / "aws-config").write_text("[profile work]\nendpoint_url = http://127.0.0.1:9\n")
    keys = "[work]\naws_access_key_id = made-up-id\naws_secret_access_key = made-up-secret\n"
    (no_logins / "aws-credentials").write_text(keys)
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    text = spec("skypilot", storage="s3://mine")
    task = yaml.safe_load(text)
    assert task["secrets"] == {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    assert (task["envs"]["AWS_ENDPOINT_URL"], "made-up" in text) == ("http://127.0.0.1:9", False)


def test_jobs_lists_what_was_submitted_even_if_a_platform_or_a_record_is_broken(tmp_path):
    assert "No job has been submitted" in mmgrpo("jobs")[1]
    recording_client(tmp_path / "bin", "squeue", "print('PENDING')")
    assert mmgrpo("submit", "slurm", "--name=first")[0] == 0
    code, output = mmgrpo("submit", "slurm", "--name=first")
    assert (code, "mmgrpo cancel first" in output) == (2, True)
    assert mmgrpo("submit", "slurm", "--name=second")[0] == 0
    (records_folder() / "damaged.json").write_text("{")
    listed = json.loads(mmgrpo("jobs", "--json")[1])
    assert [(job["name"], job["state"]) for job in listed] == [("second", "PENDING"), ("first", "PENDING")]
    recording_client(tmp_path / "bin", "squeue", "sys.exit('Slurm is down')")
    code, output = mmgrpo("jobs")
    assert (code, output.count(" unknown "), "Slurm is down" in output, len(all_records())) == (0, 2, True, 2)


@pytest.mark.parametrize("command", [["logs"], ["cancel"], ["fetch", "out"]])
def test_an_unknown_job_is_bad_input(command):
    code, output = mmgrpo(command[0], "nobody", *command[1:])
    assert (code, "`mmgrpo jobs` lists" in output) == (2, True)


@pytest.mark.parametrize(
    ("config", "option", "cause"),
    [
        ({}, "--lora-rank=4", None),
        ({"use_dora": True}, "--lora-rank=4", "use_dora"),
        ({}, "--lora-rank=8", "lora_rank is 8"),
        ({}, "--adapter=./empty", "no adapter_config.json"),
        ({"base_model_name_or_path": "Qwen/Qwen3-VL-8B-Instruct"}, "--lora-rank=4", "does not fit"),
        ({}, "--adapter=/storage/sft", None),
    ],
)
def test_an_adapter_that_the_job_would_refuse_is_refused(config, option, cause, tmp_path):
    write_adapter_files(tmp_path / "work/sft", **config)
    (tmp_path / "work/empty").mkdir()
    code, output = mmgrpo("submit", "skypilot", "--adapter=sft", option, "--dry-run")
    assert code == (2 if cause else 0), output
    assert cause is None or cause in output


def test_an_adapter_that_the_hub_lacks_is_refused(clients):
    def answer(path, _body):
        return (404 if "mistyped" in path else 200), {}

    with local_server(answer, [("X-Error-Code", "RepoNotFound")]) as hub:
        result = run(MMGRPO, "submit", "slurm", "--adapter=owner/mistyped", HF_ENDPOINT=hub, HF_HUB_OFFLINE=0)
    assert (result.returncode, "no model owner/mistyped" in result.stdout, clients()) == (2, True, [])
