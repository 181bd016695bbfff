"""A vLLM CPU worker that can receive new weights.

Fault: up to vLLM 0.24.0, the CPU worker was made for serving fixed weights.
Needless: once it supports weight updates; no release is known to.
"""

from typing import Any

import torch


def keep_linear_weights(layer_utils: Any) -> None:
    """vLLM would pack each weight for oneDNN and drop the parameter, leaving nothing to load into."""
    layer_utils.dispatch_cpu_unquantized_gemm = lambda layer, *_, **__: setattr(
        layer, "cpu_linear", torch.nn.functional.linear
    )
