import json
import sys

import pytest

from tests.support import LEGACY_VLLM, MMGRPO, ROOT, run


@pytest.mark.parametrize("command", ["train", "config", "doctor", "probe"])
def test_a_bad_switch_exits_2_and_lists_the_values(command):
    result = run(MMGRPO, command, MMGRPO_PREFIX_CACHING="maybe")
    assert result.returncode == 2
    assert "MMGRPO_PREFIX_CACHING is 'maybe': the values are auto, on and off" in result.stdout
    assert len(result.stdout.splitlines()) == 2


def test_cuda_without_a_gpu_points_to_the_demo_and_writes_nothing(tmp_path):
    result = run(MMGRPO, "train", cwd=tmp_path)
    assert result.returncode == 2
    assert "No NVIDIA GPU" in result.stdout
    assert "scripts/demo" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_config_prints_the_documented_json_without_secrets():
    recipe = ROOT / "examples/multimodal_qa/recipe.yaml"
    arguments = [recipe, "--json", "--steps", "5", "--vllm-version", LEGACY_VLLM, "data.shuffle=false"]
    output = run(MMGRPO, "config", *arguments, check=True, HF_TOKEN="hush").stdout
    shown = json.loads(output)
    assert list(shown) == ["settings", "cache", "verl"]
    assert list(shown["cache"]) == ["prefix_caching", "mm_cache_gb", "reason"]
    assert shown["cache"]["prefix_caching"] is False
    assert (shown["verl"]["trainer"]["total_training_steps"], shown["verl"]["data"]["shuffle"]) == (5, False)
    assert "hush" not in output


def test_a_written_config_is_a_recipe(tmp_path):
    recipe = tmp_path / "lr=3" / "config.yaml"
    assert "Wrote" in run(MMGRPO, "config", "--seed=9", "--write", recipe, MMGRPO_PREFIX_CACHING="NO").stdout
    settings = json.loads(run(MMGRPO, "config", recipe, "--json").stdout)["settings"]
    assert (settings["seed"], settings["prefix_caching"]) == (9, "off")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["config", "none.yaml"], "Can't read the recipe"),
        (["config", "a.yaml", "data.shuffle"], "override without a value"),
        (["config", "--steps=many"], "--steps is 'many'"),
        (["config", "--write=/dev/null/config.yaml"], "Can't write"),
        (["probe", "--only=everything"], "There is no check"),
    ],
)
def test_bad_input_gets_a_cause_and_a_fix(arguments, message):
    result = run(MMGRPO, *arguments)
    assert result.returncode == 2
    assert message in result.stdout
    assert "\nFix: " in result.stdout
    assert "Traceback" not in result.stdout


@pytest.mark.parametrize("command", ["config", "doctor"])
def test_light_commands_import_none_of_the_stack(command):
    output = run(sys.executable, "-X", "importtime", "-m", "mmgrpo", command, "--device=cpu").stdout
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "ray", "verl", "vllm", "agentlightning", "transformers", "numpy", "aiohttp"}


def test_acceptance_without_a_gpu_stops_at_the_doctor_and_still_writes_its_result(tmp_path):
    assert run(MMGRPO, "acceptance", "--into", tmp_path).returncode == 1
    (result,) = tmp_path.glob("*/result.md")
    assert "| doctor | FAILED |" in result.read_text()
    assert "| resume | not run |" in result.read_text()
    assert "No NVIDIA GPU" in result.read_text()
