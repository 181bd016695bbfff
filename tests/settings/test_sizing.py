import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmgrpo.settings.guards import ACTOR
from mmgrpo.settings.overrides import flatten
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.sizing import GB, parameter_count, size_for_gpus
from tests.support import MMGRPO, plan_for, run


@pytest.mark.parametrize(
    ("size", "flags", "offloaded"),
    [
        ("2B", {"gpu_memory_gb": 45}, (False, True)),
        ("2B", {"gpu_memory_gb": 80}, (False, False)),
        ("2B", {"gpu_memory_gb": 80, "gpus": 2}, (False, False)),
        ("8B", {"gpu_memory_gb": 80}, (True, True)),
        ("2B", {"gpu_memory_gb": 24, "lora_rank": 16}, (True, False)),
        ("2B", {}, (True, True)),
    ],
)
def test_only_what_cannot_stay_beside_vllm_is_offloaded(size, flags, offloaded):
    config = flatten(plan_for(model=f"Qwen/Qwen3-VL-{size}-Instruct", **flags).verl)
    assert tuple(config[f"{ACTOR}.fsdp_config.{name}_offload"] for name in ("param", "optimizer")) == offloaded


@given(st.integers(10**6, 4 * 10**10), st.integers(16, 200), st.integers(1, 8), st.none() | st.just(8))
def test_more_memory_never_offloads_more_or_shrinks_a_pass(parameters, gb, gpus, rank):
    less, more = (size_for_gpus(Settings(lora_rank=rank), parameters, size * GB, gpus) for size in (gb, 2 * gb))
    assert more.offload_weights <= less.offload_weights
    assert more.offload_optimizer <= less.offload_optimizer
    assert more.pass_tokens >= less.pass_tokens


def test_rows_are_batched_by_tokens_only_where_they_are_packed_and_no_count_is_set():
    def dynamic(*overrides, **flags):
        return flatten(plan_for(*overrides, **flags).verl)[f"{ACTOR}.use_dynamic_bsz"]

    by_count = f"{ACTOR}.ppo_micro_batch_size_per_gpu=2"
    assert (dynamic(), dynamic(model="Qwen/Qwen3.5-2B"), dynamic(by_count)) == (True, False, False)


def test_a_size_is_read_from_the_files_or_the_name(untrained_models):
    assert 0.5e6 < parameter_count(str(untrained_models["Qwen3-VL"])) < 3e6
    assert 3.5e9 < parameter_count("Qwen/Qwen2.5-VL-3B-Instruct") < 4e9
    assert parameter_count("example/qwen3-vl-mine") is None


def test_config_shows_the_choices_as_reasoned():
    output = run(MMGRPO, "config", check=True, MMGRPO_GPU_MEMORY_GB=80, MMGRPO_GPUS=2).stdout
    assert "offloaded to RAM: nothing" in output
    assert "reasoned, not measured" in output
