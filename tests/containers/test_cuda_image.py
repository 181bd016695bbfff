"""The real CUDA lock on the stand-in base, without flash-attn and without a GPU."""

import time

import pytest

from mmgrpo.settings.pins import pins
from tests.containers.images import BUILD_SECONDS, IMAGES, docker_run, inspect
from tests.support import LEGACY_VLLM

pytestmark = [pytest.mark.containers, pytest.mark.drill, pytest.mark.timeout(2 * BUILD_SECONDS)]
IMAGE = IMAGES["train"]


@pytest.fixture(scope="module", params=pins()["vllm"].values())
def vllm(request, project):
    project.compose("build", "train", check=True, VLLM_VERSION=request.param, FLASH_ATTN="skip")
    print(f"With vLLM {request.param} the image takes {inspect(IMAGE)['Size'] / 1e9:.1f} GB")
    return request.param


def test_the_official_vllm_is_installed_and_the_stack_imports_for_any_uid(vllm):
    script = (
        "import importlib.metadata as m, torch, vllm, verl.workers.engine_workers, agentlightning.verl.trainer;"
        "print(vllm.__version__, torch.version.cuda, [d.name for d in m.distributions() if 'vllm' in d.name])"
    )
    options = ["--user=54321", "--read-only", "--tmpfs=/tmp", "--volume=/cache"]
    result = docker_run(IMAGE, "python", "-c", script, options=options)
    assert result.stdout.endswith(f"{vllm} 13.0 ['vllm']\n"), result.stdout


def test_the_modules_that_only_gpus_use_import_with_our_repairs(vllm):
    script = (
        "import shutil, verl.workers.rollout.vllm_rollout.vllm_async_server, mmgrpo.training.task;"
        "import vllm.v1.worker.gpu_worker, vllm.model_executor.models.qwen3_vl, vllm.model_executor.models.idefics3;"
        "import cutlass.cute, flashinfer, fla.modules, fla.ops.gated_delta_rule; print(shutil.which('ninja'))"
    )
    result = docker_run(
        IMAGE, "python", "-c", script, options=["--env=VERL_USE_EXTERNAL_MODULES=mmgrpo.compat.install"]
    )
    assert result.stdout.endswith("/opt/venv/bin/ninja\n"), result.stdout


def test_the_entrypoint_writes_the_policy_and_train_names_the_missing_gpu(vllm, tmp_path):
    began = time.monotonic()
    result = docker_run(IMAGE, options=[f"--volume={tmp_path}:/workspace/runs", "--shm-size=16g"])
    print(f"The refusal took {time.monotonic() - began:.1f} s")
    assert result.returncode == 2
    assert "No NVIDIA GPU" in result.stdout
    switch = "off" if vllm == LEGACY_VLLM else "on"
    assert f"\nprefix_caching: {switch}\n" in (tmp_path / "cuda/config.yaml").read_text()


def test_the_labels_carry_the_pins(vllm):
    labels = inspect(IMAGE)["Config"]["Labels"]
    assert (labels["mmgrpo.vllm"], labels["mmgrpo.verl"]) == (vllm, pins()["stack"]["verl"])
