"""Our overrides laid over Agent Lightning's Hydra config, and checked by verl."""

from typing import Any

from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from verl.trainer.ppo.utils import need_reference_policy
from verl.utils.config import omega_conf_to_dataclass, validate_config

from mmgrpo.errors import InputError


def stock_config() -> Any:
    with initialize_config_module("agentlightning.verl", version_base=None):
        config = compose("config")
    # verl's dataclasses have fields that its YAML files lack. The keys were checked with the settings.
    OmegaConf.set_struct(config, False)
    return config


def compose_config(overrides: dict[str, Any]) -> Any:
    config = stock_config()
    try:
        config.merge_with(overrides)
        OmegaConf.resolve(config)
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=False)
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    except Exception as error:  # verl reports bad values with assertions, and Hydra wraps them
        raise InputError(
            f"verl rejects its config: {error.__cause__ or error}", "Correct or drop your verl overrides."
        ) from error
    return config
