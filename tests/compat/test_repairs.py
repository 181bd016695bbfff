"""Each fault shows in the stock stack and not in ours. When it stops showing, its repair can go."""

import json
import sys

import pytest

from mmgrpo.run.environment import server_environment, stack_environment
from tests.compat import symptoms
from tests.support import ROOT, run

STOCK_SYMPTOMS = {
    "vllm_name": "vllm version None not supported",
    "allocator_calls": "has no attribute 'memory_reserved'",
    "logical_gpu": "AssertionError",
    "gloo": "Duplicate device type cpu",
    "engine": "Unknown device: cpu",
    "offload": "RuntimeError",
    "exact_weights": "sent as torch.bfloat16",
    "merged_lora": "sent the base weights",
    "spin": "spins for 1 s",
    "lost_wakeup": "still asleep",
    "padding_helpers": "No module named 'flash_attn'",
    "mrope_padding": "RuntimeError",
    "qwen2_5_vl_positions": "12, 12, 12, 12",
    "device_name": "NotImplementedError",
    "linear_weights": "AssertionError",
    "worker_device": "has no attribute 'device'",
    "weight_socket": "AssertionError",
    "load_balancer": "AssertionError",
}


def outcomes(folder, **variables):
    environ = stack_environment("cpu", folder) | {"DIST_INIT_METHOD": f"file://{folder}/group"} | variables
    run(sys.executable, "-m", symptoms.__name__, folder / "result.json", cwd=ROOT, timeout=170, check=True, **environ)
    return json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return outcomes(tmp_path_factory.mktemp("stock"), VERL_USE_EXTERNAL_MODULES="")


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    return outcomes(tmp_path_factory.mktemp("repaired"))


@pytest.mark.timeout(360)
@pytest.mark.parametrize("name", [check.__name__ for check in symptoms.CHECKS])
def test_the_repair_is_needed_and_works(stock, repaired, name):
    assert STOCK_SYMPTOMS[name] in stock[name]
    assert repaired[name] == "fine"


def test_the_server_of_eval_serve_and_probe_wakes_up_without_verl(tmp_path):
    script = "import sys, tests.compat.symptoms as checks; checks.lost_wakeup(); assert 'verl' not in sys.modules"
    run(sys.executable, "-c", script, cwd=ROOT, timeout=120, check=True, **server_environment("cpu", tmp_path))


def test_rays_api_server_still_has_to_stay_off():
    assert symptoms.ray_asks_for_cloud_metadata_with_reports_off()
