"""Brings on vLLM 0.20.2's cache hang in a real run, around the policy. Loaded by VERL_USE_EXTERNAL_MODULES."""

from wrapt import register_post_import_hook, wrap_function_wrapper


def with_vllms_own_default(compose_config, _, args, kwargs):
    args[0]["actor_rollout_ref"]["rollout"]["engine_kwargs"]["vllm"]["mm_processor_cache_gb"] = 4
    return compose_config(*args, **kwargs)


def after_an_old_image(enqueue_and_wait, manager, args, kwargs):
    """The hang takes an image from before a sleep, then a new one, then a pause."""
    if manager._step == 3:
        manager._create_rollouts({"row_id": ["val-0"]}, is_train=False)
    return enqueue_and_wait(*args, **kwargs)


async def without_effect(*_):
    """verl empties both sides of the cache after each weight sync, and so would hide the bug."""


def wrapping(name, wrapper):
    return lambda module: wrap_function_wrapper(module, name, wrapper)


register_post_import_hook(wrapping("compose_config", with_vllms_own_default), "mmgrpo.training.compose")
register_post_import_hook(wrapping("confirm_caches", lambda *_: None), "mmgrpo.training.loop")
register_post_import_hook(wrapping("AsyncLLM.reset_mm_cache", without_effect), "vllm.v1.engine.async_llm")
register_post_import_hook(
    wrapping("CheckedRolloutManager.enqueue_and_wait_until_completed", after_an_old_image), "mmgrpo.training.rollouts"
)
