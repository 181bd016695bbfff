"""Brings on vLLM 0.20.2's cache hang in a real run, around the policy. Loaded by VERL_USE_EXTERNAL_MODULES."""

from wrapt import register_post_import_hook, wrap_function_wrapper


def with_vllms_own_default(compose_config, _, args, kwargs):
    args[0]["actor_rollout_ref"]["rollout"]["engine_kwargs"]["vllm"]["mm_processor_cache_gb"] = 4
    return compose_config(*args, **kwargs)


def one_old_picture_among_new(step, batch_size, *_):
    """Too few rollouts fail to stop the run, so it goes on to the pause that hangs."""
    return [0, *range(step * batch_size, (step + 1) * batch_size - 1)]


register_post_import_hook(
    lambda module: wrap_function_wrapper(module, "compose_config", with_vllms_own_default), "mmgrpo.training.compose"
)
register_post_import_hook(lambda module: setattr(module, "confirm_caches", lambda *_: None), "mmgrpo.training.loop")
register_post_import_hook(
    lambda module: setattr(module, "rows_for_step", one_old_picture_among_new), "mmgrpo.data.order"
)
