"""Loads the repairs that every device needs. verl imports it, by VERL_USE_EXTERNAL_MODULES, in each process."""

from wrapt import register_post_import_hook

from mmgrpo.compat import load_balancer, merged_lora, mrope_padding, qwen2_5_vl_positions, vllm_wakeup, weight_socket

register_post_import_hook(load_balancer.repair, "verl.workers.rollout.llm_server")
register_post_import_hook(merged_lora.repair, "verl.workers.engine.fsdp.transformer_impl")
register_post_import_hook(mrope_padding.repair, "verl.workers.utils.padding")
register_post_import_hook(qwen2_5_vl_positions.repair, "transformers.models.qwen2_5_vl.modeling_qwen2_5_vl")
register_post_import_hook(vllm_wakeup.repair, "vllm.distributed.device_communicators.shm_broadcast")
register_post_import_hook(weight_socket.repair_sender, "verl.workers.rollout.vllm_rollout.vllm_rollout")
register_post_import_hook(weight_socket.repair_receiver, "verl.workers.rollout.vllm_rollout.utils")
