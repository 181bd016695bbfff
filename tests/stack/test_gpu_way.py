"""What a run does on GPUs and the CPU can do too: bf16, a compiled vLLM, offload, and a sleep that discards."""

import pytest

from mmgrpo.settings.cache_policy import ROLLOUT
from mmgrpo.settings.guards import ACTOR, MODEL
from mmgrpo.settings.pins import pins
from mmgrpo.settings.schema import LORA_LEARNING_RATES
from tests.stack import gpu_way, lasting_fault, quick_bf16
from tests.stack.runs import GAP_LIMIT, RUN_SECONDS, loading, mmgrpo_with_vllm, train

pytestmark = [pytest.mark.stack, pytest.mark.timeout(2 * RUN_SECONDS)]
BF16 = [f"{ROLLOUT}.dtype=bfloat16", f"{ACTOR}.fsdp_config.mixed_precision.param_dtype=bf16", "--val-size=20"]
WEIGHTS = pytest.mark.parametrize("lora_rank", ["", "8"], ids=["all-weights", "lora"])


def gaps(observed):
    return [line["logprob_gap"] for line in observed.steps.values() if "logprob_gap" in line]


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return tmp_path_factory.mktemp("notes")


@pytest.fixture(scope="module")
def lora_on_a_small_gpu(notes):
    """With the GPUs' learning rate, and under the variable that Slurm sets."""
    offload = [f"{ACTOR}.fsdp_config.{name}_offload=true" for name in ("param", "optimizer")]
    observed = train(
        notes / "run",
        *("--steps=4", "--save-every=2", f"{MODEL}.enable_gradient_checkpointing=true", *BF16, *offload),
        MMGRPO_LORA_RANK="8",
        MMGRPO_LEARNING_RATE=str(LORA_LEARNING_RATES["cuda"]),
        ROCR_VISIBLE_DEVICES="0",
        **loading(gpu_way),
        **{gpu_way.NOTES_VARIABLE: str(notes)},
    )
    assert observed.exit_code == 0, observed.output
    return observed


def test_offloaded_weights_are_saved_while_vllm_sleeps_and_no_pass_keeps_its_graph(lora_on_a_small_gpu, notes):
    step, save = ["sleep", "sync"], ["sleep", "save", "sync"]
    assert (notes / "events").read_text().splitlines() == step + 2 * (2 * step + save)
    assert max(gaps(lora_on_a_small_gpu)) < 0.02
    assert "Alarm" not in lora_on_a_small_gpu.output


def test_vllm_follows_the_adapter_from_the_first_step_and_the_export_has_its_weights(lora_on_a_small_gpu, notes):
    import torch
    from safetensors.torch import load_file

    base = torch.load(notes / "sampled-0.pt")
    for sync in range(1, 7):
        update, sampled = (torch.load(notes / f"{name}-{sync}.pt") for name in ("update", "sampled"))
        arrived, if_rounded = (
            float(((weight - base) * update).sum() / update.square().sum())
            for weight in (sampled, (base + update).bfloat16())
        )
        print(f"Sync {sync}: vLLM has {arrived:.0%} of the update; plain rounding would leave {if_rounded:.0%}")
        assert if_rounded < 0.7
        assert arrived == pytest.approx(1, abs=0.15)
    exported = load_file(lora_on_a_small_gpu.folder.model / "model.safetensors")
    assert exported[f"model.language_model.{gpu_way.WATCHED}.weight"].float().equal(sampled)


@pytest.mark.drill
@WEIGHTS
def test_a_healthy_run_in_bf16_learns_and_raises_no_alarm(tmp_path, lora_rank):
    observed = train(tmp_path / "run", *BF16, MMGRPO_LORA_RANK=lora_rank, **loading(quick_bf16))
    print(f"Gaps from {min(gaps(observed)):.4f} to {max(gaps(observed)):.4f}")
    assert observed.exit_code == 0, observed.output
    assert "Alarm" not in observed.output
    assert observed.steps[30]["val_score"] > 0.5


@pytest.mark.drill
@WEIGHTS
@pytest.mark.parametrize("fault", ["blank-pixels", "lost-sync"])
def test_a_lasting_fault_stops_a_run_in_bf16(tmp_path, lora_rank, fault):
    variables = loading(lasting_fault, quick_bf16) | {lasting_fault.FAULT_VARIABLE: fault}
    observed = train(tmp_path / "run", "--steps=40", *BF16, MMGRPO_LORA_RANK=lora_rank, **variables)
    print(f"Ended at step {max(observed.steps)}; gaps {' '.join(f'{gap:.3f}' for gap in gaps(observed))}")
    assert observed.exit_code == 1, observed.output
    assert "Diagnosis: logprob-gap" in observed.output
    assert lasting_fault.FIRST_BROKEN_STEP < max(observed.steps) <= lasting_fault.FIRST_BROKEN_STEP + 15


@pytest.mark.drill
@pytest.mark.parametrize("stack", pins()["vllm"])
def test_a_compiled_vllm_sees_what_the_actor_sees(tmp_path, stack):
    observed = train(
        tmp_path / "run",
        *("--steps=3", "--val-size=20", f"{ROLLOUT}.enforce_eager=false"),
        mmgrpo=mmgrpo_with_vllm(stack),
        TORCHDYNAMO_DISABLE="0",
        VLLM_CPU_CI_ENV="1",
        VLLM_LOGGING_LEVEL="INFO",
    )
    assert observed.exit_code == 0, observed.output
    print(f"vLLM {pins()['vllm'][stack]}: largest gap {max(gaps(observed)):.6f}")
    assert any("CompilationMode.DYNAMO_TRACE_ONCE" in log.read_text() for log in observed.folder.logs.glob("*.log"))
    assert max(gaps(observed)) < 0.002


@pytest.mark.drill
def test_fused_kernels_work_without_packing(tmp_path):
    arguments = ["--model=tiny-qwen3.5", "--steps=2", "--val-size=20", f"{MODEL}.use_fused_kernels=true"]
    observed = train(tmp_path / "run", *arguments)
    assert observed.exit_code == 0, observed.output
    assert max(gaps(observed)) < GAP_LIMIT
