"""Puts back the names that Agent Lightning 1.0.2's run_ppo imports from where verl 0.8 had them.

mmgrpo builds its own trainer, and needs none of this. verl loads it by VERL_USE_EXTERNAL_MODULES.
"""

from types import ModuleType

from wrapt import when_imported


@when_imported("verl.trainer.main_ppo")
def _restore_names(main_ppo: ModuleType) -> None:
    from verl.trainer import main_ppo_v0

    vars(main_ppo)["TaskRunner"] = main_ppo_v0.BaseTaskRunner
    vars(main_ppo)["create_rl_sampler"] = main_ppo_v0.create_rl_sampler
