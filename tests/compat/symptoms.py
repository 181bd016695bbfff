"""One check a repair, each raising while its fault is there. Run as: python -m ... RESULT_FILE."""

import asyncio
import functools
import importlib
import json
import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch


def vllm_name():
    importlib.import_module("verl.third_party.vllm")


def allocator_calls():
    from verl.utils.memory_utils import aggressive_empty_cache

    aggressive_empty_cache()


def logical_gpu():
    from verl.utils.device import get_resource_name

    assert get_resource_name() == "GPU"


def gloo():
    from verl.utils.distributed import initialize_global_process_group_ray

    initialize_global_process_group_ray()
    torch.distributed.destroy_process_group()


def engine():
    from verl.workers.engine import EngineRegistry

    EngineRegistry.get_engine_cls("language_model", "fsdp2")


def offload():
    from verl.workers.engine.fsdp.transformer_impl import CPUOffloadPolicy

    if CPUOffloadPolicy(pin_memory=True):
        torch.zeros(1).pin_memory()


def exact_weights():
    from torch.distributed.fsdp import fully_shard
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    layer = torch.nn.Linear(4, 4)
    weight = layer.weight.detach().clone()
    engine = object.__new__(FSDPEngine)
    engine.module, engine.model_config = fully_shard(layer), SimpleNamespace(lora={})
    engine._uses_fsdp2_cpu_offload_policy, engine._is_offload_param, engine._qat_enabled = True, False, False
    with mock.patch("verl.workers.engine.fsdp.transformer_impl.log_gpu_memory_usage"):
        sent = dict(engine.get_per_tensor_param()[0])["weight"]
    assert torch.equal(sent.float(), weight), f"sent as {sent.dtype}"


def merged_lora():
    import peft
    import torch
    from torch.distributed.fsdp import fully_shard
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    model = peft.get_peft_model(
        torch.nn.Sequential(torch.nn.Linear(4, 4)), peft.LoraConfig(target_modules=["0"], init_lora_weights=False)
    )
    base = model.base_model.model[0].weight.detach().clone()
    engine = object.__new__(FSDPEngine)
    engine.module, engine.model_config = fully_shard(model), SimpleNamespace(lora={"merge": True})
    engine._uses_fsdp2_cpu_offload_policy, engine._is_offload_param, engine._qat_enabled = True, False, False
    with mock.patch("verl.workers.engine.fsdp.transformer_impl.log_gpu_memory_usage"):
        sent = dict(engine.get_per_tensor_param()[0])["0.weight"]
    assert not torch.equal(sent.bfloat16(), base.bfloat16()), "sent the base weights"


@functools.cache  # kept to the end: libzmq can abort when a context goes while its sockets still connect
def message_queue():
    from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

    writer = MessageQueue(1, 1, max_chunk_bytes=1024, connect_ip="127.0.0.1")
    return writer, MessageQueue.create_from_handle(writer.export_handle(), 0)


def spin():
    _, reader = message_queue()
    seconds = reader._spin_condition.busy_loop_s
    assert seconds < 0.1, f"spins for {seconds} s"


def lost_wakeup():
    writer, reader = message_queue()
    read = threading.Event()
    threading.Thread(target=lambda: reader.dequeue(indefinite=True) and read.set(), daemon=True).start()
    time.sleep(1.5)  # until it no longer spins
    with mock.patch.object(writer._spin_condition, "notify"):
        writer.enqueue("work")
    assert read.wait(6), "still asleep"


def padding_helpers():
    from verl.utils.attention_utils import unpad_input

    unpad_input(torch.ones(1, 2, 1), torch.ones(1, 2))


def mrope_padding():
    from tensordict import TensorDict
    from verl.utils import npu_flash_attn_utils
    from verl.utils.tensordict_utils import maybe_fix_3d_position_ids
    from verl.workers.utils import padding

    positions, ones = torch.arange(2 * 4 * 6).reshape(2, 4, 6), torch.ones(2, 6, dtype=torch.long)
    batch = TensorDict(input_ids=ones, attention_mask=ones, response_mask=ones, position_ids=positions, batch_size=2)
    with mock.patch.object(padding, "unpad_input", npu_flash_attn_utils.unpad_input):
        unpadded = padding.left_right_2_no_padding(batch)
    maybe_fix_3d_position_ids(unpadded)
    assert torch.equal(torch.stack(unpadded["position_ids"].unbind()), positions)


def qwen2_5_vl_positions():
    from transformers import Qwen2_5_VLConfig, Qwen2_5_VLModel

    model = SimpleNamespace(config=Qwen2_5_VLConfig())
    model.get_vision_position_ids = functools.partial(Qwen2_5_VLModel.get_vision_position_ids, model)
    is_image = torch.tensor([[0, 0, 0, 1, 1, 1, 1, 0]])
    positions, _ = Qwen2_5_VLModel.get_rope_index(model, is_image, is_image, torch.tensor([[1, 4, 4]]))
    times = positions[0, 0].tolist()
    assert times == [0, 1, 2, 3, 3, 3, 3, 5], times


def device_name():
    from vllm.platforms.cpu import CpuPlatform

    CpuPlatform.get_device_uuid(0)


def linear_weights():
    from vllm.model_executor.layers import utils

    layer = torch.nn.Linear(32, 32)
    utils.dispatch_cpu_unquantized_gemm(layer, remove_weight=True)
    assert layer.weight.shape == (32, 32)


def worker_device():
    from vllm.v1.worker.cpu_worker import CPUWorker

    worker = object.__new__(CPUWorker)
    with suppress(AttributeError):  # it stops at the first use of its config
        worker.init_device()
    assert worker.device.type == "cpu"


def weight_socket():
    # Checked last, since verl's vLLM side can't be imported without the CPU's repairs.
    importlib.import_module("mmgrpo.compat.cpu.install")
    from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension

    address = vLLMColocateWorkerExtension._get_zmq_handle(SimpleNamespace(local_rank=0))
    assert os.environ["WEIGHT_SOCKET_DIR"] in address


def load_balancer():
    from verl.workers.rollout import llm_server

    with mock.patch.object(llm_server, "GlobalRequestLoadBalancer") as balancer:
        manager = mock.Mock(server_addresses=[], server_handles=[])
        asyncio.run(llm_server.LLMServerManager._init_global_load_balancer(manager))
    assert not balancer.remote.called


def ray_asks_for_cloud_metadata_with_reports_off():
    from ray._common.usage import usage_lib
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    with mock.patch.object(usage_lib, "get_cloud_from_metadata_requests", return_value="") as look_up:
        asyncio.run(UsageStatsHead.run(mock.AsyncMock(usage_stats_enabled=False)))
    return look_up.called


CHECKS = (
    vllm_name,
    allocator_calls,
    logical_gpu,
    gloo,
    engine,
    offload,
    exact_weights,
    merged_lora,
    spin,
    lost_wakeup,
    padding_helpers,
    mrope_padding,
    qwen2_5_vl_positions,
    device_name,
    linear_weights,
    worker_device,
    weight_socket,
    load_balancer,
)

if __name__ == "__main__":
    importlib.import_module("verl")  # loads the repairs, if any are asked for
    outcomes = {}
    for check in CHECKS:
        try:
            check()
            outcomes[check.__name__] = "fine"
        except Exception as error:
            traceback.print_exc()
            outcomes[check.__name__] = f"{type(error).__name__}: {error}"
    Path(sys.argv[1]).write_text(json.dumps(outcomes))
