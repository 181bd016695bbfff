import json
import threading

import pytest

from mmgrpo.doctor import estimates, examine, gpu, host, stack
from mmgrpo.doctor.cgroup import cgroup_limit
from mmgrpo.doctor.finding import GB, Finding
from mmgrpo.doctor.kernel import check_flash_attn
from mmgrpo.doctor.model import check_model
from mmgrpo.errors import BAD_HOST, InputError
from mmgrpo.settings.gpus import Gpu, GpuHost
from mmgrpo.settings.pins import pins
from tests.support import CURRENT_VLLM, MMGRPO, local_server, plan_for, run

H100 = Gpu("H100", "GPU-1", (9, 0), 79 * GB)
T4 = Gpu("T4", "GPU-2", (7, 5), 15 * GB)
PINNED = pins()["stack"] | {"vllm": CURRENT_VLLM, "flash-attn": pins()["flash_attn"]["version"]}


def problems(findings):
    found = [finding for finding in findings if finding.level != "ok"]
    assert all(finding.fix for finding in found)
    return {finding.check: finding.level for finding in found}


@pytest.mark.parametrize(
    ("machine", "gpus", "expected"),
    [
        (GpuHost("580.65.06", (H100,)), 1, {}),
        (GpuHost("580.105.08", (H100, T4)), 1, {}),
        (GpuHost("570.211.01", (T4,)), 2, {"driver": "error", "gpu": "error", "capability": "error"}),
        (GpuHost("590.1"), 1, {"gpu": "error"}),
    ],
)
def test_gpu_problems_are_reported_together(machine, gpus, expected):
    assert problems(gpu.check_gpus(machine, plan_for(gpus=gpus))) == expected


@pytest.mark.parametrize(("checks", "kind"), [(["gpu", "driver"], BAD_HOST), (["driver", "model"], "bad-input")])
def test_a_refusal_tells_whether_another_machine_could_help(monkeypatch, checks, kind):
    monkeypatch.setattr(
        examine, "quick_checks", lambda *_: [Finding(check, "error", "No.", "Fix.") for check in checks]
    )
    with pytest.raises(InputError) as raised:
        examine.preflight(plan_for(model="tiny"))
    assert raised.value.kind == kind


def test_a_gpu_id_on_which_vllm_would_crash_blocks_the_run(monkeypatch):
    machine = GpuHost("580.65.06", (H100,), selection="GPU-", all_gpus=(H100,))
    monkeypatch.setattr(examine, "read_gpus", lambda: machine)
    errors = examine.errors_in(examine.quick_checks(plan_for(model="tiny", gpus=1)))
    assert "Write GPU-1 instead." in [error.fix for error in errors]


@pytest.mark.parametrize(("billions", "gpus", "expected"), [(2, 1, {}), (8, 1, {"gpu-memory": "warning"}), (8, 8, {})])
def test_the_memory_estimate_only_warns(billions, gpus, expected):
    machine = GpuHost("580.65.06", (H100,) * gpus)
    assert problems(gpu.check_gpu_memory(machine, plan_for(gpus=gpus), billions * 10**9)) == expected


@pytest.mark.parametrize(("free", "level"), [(64 * 1024**2, "error"), (2 * GB, "warning"), (16 * GB, "ok")])
def test_shared_memory(free, level):
    assert host.check_shared_memory(plan_for(), free).level == level


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "4096"}, 4096),
        ("0::/", {"memory.max": "max"}, None),
        # Under v1 a container sees its own group at the root, under the host's name for it.
        ("4:memory:/docker/abc\n3:pids:/docker/abc", {"memory/memory.limit_in_bytes": "2048"}, 2048),
    ],
)
def test_cgroup_limits(tmp_path, membership, files, expected):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_limit("memory", tmp_path) == expected


def test_a_run_in_a_bucket_needs_disk_for_one_more_checkpoint():
    in_a_bucket = plan_for(run_dir="s3://bucket/run", keep_checkpoints=2)
    on_disk = plan_for(keep_checkpoints=3)
    assert estimates.disk_bytes(in_a_bucket, 10**9) == estimates.disk_bytes(on_disk, 10**9)


def test_an_unwritable_run_folder_blocks_and_a_small_disk_warns(tmp_path):
    (tmp_path / "file").touch()
    findings = host.check_folders(plan_for(run_dir=tmp_path / "file/run"), parameters=10**15)
    assert problems(findings) == {"run-folder": "error", "disk": "warning"}


@pytest.mark.parametrize(
    ("changes", "build", "expected"),
    [
        ({"torch": PINNED["torch"] + "+cu130"}, "cuda", {}),
        ({"vllm": "0.31.0"}, "cuda", {"versions": "warning"}),
        ({"flash-attn": None}, "cpu", {"packages": "error", "vllm-build": "error"}),
    ],
)
def test_versions(changes, build, expected):
    assert problems(stack.check_versions("cuda", PINNED | changes, build)) == expected


def test_harmful_and_missing_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    findings = stack.check_variables(plan_for(wandb=True), {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    assert problems(findings) == {"allocator": "error", "wandb": "error"}


def test_a_flash_attn_that_does_not_load_is_reported():
    assert "No module named 'flash_attn'" in check_flash_attn().message


def test_a_model_folder_is_sized_by_its_weights(untrained_models):
    finding, parameters = check_model(str(untrained_models["Qwen3.5"]), timeout_seconds=1)
    assert (finding.level, parameters > 500_000) == ("ok", True)


def ask_doctor_about_hub(tmp_path, answer, model="example/model"):
    with local_server(answer, headers=[("ETag", '"abc"'), ("X-Repo-Commit", "a" * 40)]) as url:
        hub = {"HF_ENDPOINT": url, "HF_HUB_OFFLINE": "0", "HF_HOME": tmp_path}
        result = run(MMGRPO, "doctor", "--json", f"--model={model}", HF_HUB_DISABLE_PROGRESS_BARS=1, **hub)
    return {finding["check"]: finding for finding in json.loads(result.stdout)}


@pytest.mark.parametrize(
    ("status", "model_type", "message"),
    [(200, "qwen3_5", "is a Qwen3.5 model"), (200, "llava", "'llava' model"), (401, "", "the Hub answers 401")],
)
def test_a_hub_model_is_told_by_its_config(tmp_path, status, model_type, message):
    def answer(path, _):
        listing = {"id": "example/model", "siblings": [{"rfilename": "model.safetensors", "size": 4 * GB}]}
        return status, listing if path.startswith("/api/") else {"model_type": model_type}

    assert message in ask_doctor_about_hub(tmp_path, answer)["model"]["message"]


@pytest.mark.parametrize("model", ["example/model", "example/SmolVLM-256M"])
def test_a_mirror_may_list_weights_without_their_sizes(tmp_path, model):
    def answer(path, _):
        listing = {"id": model, "siblings": [{"rfilename": "model.safetensors"}]}
        return 200, listing if path.startswith("/api/") else {"model_type": "idefics3"}

    assert ask_doctor_about_hub(tmp_path, answer, model)["model"]["level"] == "ok"


def test_a_silent_hub_does_not_hold_up_the_other_findings(tmp_path):
    released = threading.Event()
    try:
        findings = ask_doctor_about_hub(tmp_path, lambda *_: (released.wait(15), (503, {}))[1])
    finally:
        released.set()
    assert "no answer" in findings["model"]["message"]
    assert findings["gpu"]["level"] == "error"
