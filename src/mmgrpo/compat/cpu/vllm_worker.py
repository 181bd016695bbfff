"""A vLLM CPU worker that can receive new weights.

Fault: in vLLM 0.20.2 and 0.22.1 the CPU worker was made for serving fixed weights.
Needless: once it supports weight updates; no release is known to.
"""

from typing import Any

import torch
from wrapt import wrap_function_wrapper


def name_the_device(platform: Any) -> None:
    """verl asks for a UUID, which it never uses."""
    platform.CpuPlatform.get_device_uuid = staticmethod(lambda *_: "cpu")


def keep_linear_weights(layer_utils: Any) -> None:
    """vLLM would pack each weight for oneDNN and drop the parameter, leaving nothing to load into."""
    layer_utils.dispatch_cpu_unquantized_gemm = lambda layer, *_, **__: setattr(
        layer, "cpu_linear", torch.nn.functional.linear
    )


def set_worker_device(cpu_worker: Any) -> None:
    """verl's weight receiver asserts the attribute."""

    def init_device(wrapped: Any, worker: Any, args: Any, kwargs: Any) -> None:
        worker.device = torch.device("cpu")
        wrapped(*args, **kwargs)

    wrap_function_wrapper(cpu_worker, "CPUWorker.init_device", init_device)
