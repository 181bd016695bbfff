"""Makes vLLM's worker raise while it loads the actor's weights. Loaded by VERL_USE_EXTERNAL_MODULES."""

from wrapt import when_imported


@when_imported("verl.workers.rollout.vllm_rollout.utils")
def refuse_all_weights(utils):
    def refuse(*_arguments, **_options):
        raise ValueError("These weights have the wrong shape.")

    utils.vLLMColocateWorkerExtension._update_weights = refuse
