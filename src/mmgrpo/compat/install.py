"""Loads the repairs that every device needs. verl imports it, by VERL_USE_EXTERNAL_MODULES, in each process."""

from wrapt import register_post_import_hook

from mmgrpo.compat import (
    any_processor,
    deepstack,
    engine_process,
    failed_sync,
    frozen_vision,
    group_pixels,
    group_prefill,
    lean_resume,
    load_balancer,
    merged_lora,
    mrope_padding,
    resumed_optimizer,
    single_tile,
    text_rows,
    tile_positions,
    tower_names,
    two_way_images,
    vllm_wakeup,
    weight_socket,
)

register_post_import_hook(any_processor.repair, "verl.utils")
register_post_import_hook(deepstack.repair, "vllm.model_executor.models.qwen3_vl")
register_post_import_hook(engine_process.repair, "vllm.v1.engine.core")
register_post_import_hook(failed_sync.repair, "verl.workers.rollout.vllm_rollout.utils")
register_post_import_hook(frozen_vision.repair, "verl.workers.engine.fsdp.transformer_impl")
register_post_import_hook(group_pixels.repair_engine, "vllm.v1.engine.core")
register_post_import_hook(group_pixels.repair_server, "vllm.v1.engine.async_llm")
register_post_import_hook(group_prefill.repair, "vllm.v1.core.sched.scheduler")
register_post_import_hook(lean_resume.load_through_ram, "verl.utils.checkpoint.fsdp_checkpoint_manager")
register_post_import_hook(load_balancer.repair, "verl.workers.rollout.llm_server")
register_post_import_hook(merged_lora.repair, "verl.workers.engine.fsdp.transformer_impl")
register_post_import_hook(mrope_padding.repair, "verl.workers.utils.padding")
register_post_import_hook(resumed_optimizer.keep_options, "verl.workers.engine.fsdp.transformer_impl")
register_post_import_hook(resumed_optimizer.keep_schedule, "verl.utils.checkpoint.fsdp_checkpoint_manager")
register_post_import_hook(single_tile.repair, "vllm.model_executor.models.idefics3")
register_post_import_hook(text_rows.repair_batches, "agentlightning.verl.rollout_adapter")
register_post_import_hook(text_rows.repair_qwen2_5_vl, "verl.models.transformers.qwen2_vl")
register_post_import_hook(text_rows.repair_smolvlm, "transformers.models.idefics3.modeling_idefics3")
register_post_import_hook(text_rows.repair_smolvlm2, "transformers.models.smolvlm.modeling_smolvlm")
register_post_import_hook(text_rows.repair_gemma3, "transformers.models.gemma3.modeling_gemma3")
register_post_import_hook(text_rows.repair_internvl, "transformers.models.internvl.modeling_internvl")
register_post_import_hook(tile_positions.repair, "transformers.models.idefics3.modeling_idefics3")
register_post_import_hook(tile_positions.repair_smolvlm2, "transformers.models.smolvlm.modeling_smolvlm")
register_post_import_hook(tower_names.repair, "vllm.model_executor.models.siglip")
register_post_import_hook(two_way_images.repair, "transformers.models.gemma3.modeling_gemma3")
register_post_import_hook(vllm_wakeup.repair, "vllm.distributed.device_communicators.shm_broadcast")
register_post_import_hook(weight_socket.repair_receiver, "verl.workers.rollout.vllm_rollout.utils")
register_post_import_hook(weight_socket.repair_sender, "verl.workers.rollout.vllm_rollout.vllm_rollout")
