"""A resumed run that needs no more GPU memory than the run it continues.

Fault: verl 0.9.1 reads a checkpoint straight onto the GPU, beside the weights that it replaces. With LoRA that is twice
what training takes. And torch restores the optimizer's options with its state, so a checkpoint of unfused AdamW turns
the fused one off.
Needless: once verl reads checkpoints into RAM, and keeps the configured implementation.
"""

import functools
from typing import Any

import torch
from wrapt import wrap_function_wrapper

IMPLEMENTATION_OPTIONS = ("fused", "foreach")


def load_through_ram(checkpoint_manager: Any) -> None:
    def load_checkpoint(wrapped: Any, _manager: Any, args: Any, kwargs: Any) -> Any:
        stock_load = torch.load
        torch.load = functools.partial(stock_load, map_location="cpu")
        try:
            return wrapped(*args, **kwargs)
        finally:
            torch.load = stock_load

    wrap_function_wrapper(checkpoint_manager, "FSDPCheckpointManager.load_checkpoint", load_checkpoint)


def keep_fused_optimizer(fsdp: Any) -> None:
    def build_optimizer(wrapped: Any, _engine: Any, args: Any, kwargs: Any) -> Any:
        optimizer = wrapped(*args, **kwargs)
        optimizer.register_load_state_dict_pre_hook(_keep_implementation)
        return optimizer

    wrap_function_wrapper(fsdp, "FSDPEngine._build_optimizer", build_optimizer)


def _keep_implementation(optimizer: Any, saved: dict[str, Any]) -> None:
    for group, saved_group in zip(optimizer.param_groups, saved["param_groups"], strict=False):
        saved_group.update({name: group[name] for name in IMPLEMENTATION_OPTIONS if name in group})
