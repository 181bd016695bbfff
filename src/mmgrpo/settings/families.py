"""The model families that train correctly on this stack, and what each needs."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmgrpo.errors import InputError


@dataclass(frozen=True)
class Family:
    name: str
    model_type: str
    patch_pixels: int
    hybrid_attention: bool = False
    vllm_arguments: dict[str, Any] = field(default_factory=dict)
    chat_template_arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def grid_pixels(self) -> int:
        """The side of the square that becomes one token: two by two patches."""
        return 2 * self.patch_pixels


QWEN3_VL = Family("Qwen3-VL", "qwen3_vl", patch_pixels=16)
QWEN2_5_VL = Family("Qwen2.5-VL", "qwen2_5_vl", patch_pixels=14)
QWEN3_5 = Family(
    "Qwen3.5",
    "qwen3_5",
    patch_pixels=16,
    hybrid_attention=True,
    # The default backend compiles FlashInfer kernels at the first request.
    vllm_arguments={"gdn_prefill_backend": "triton"},
    # The larger sizes think by default, and would spend the whole reply on it.
    chat_template_arguments={"enable_thinking": False},
)
FAMILIES = (QWEN3_VL, QWEN3_5, QWEN2_5_VL)
TINY_MODELS = {"tiny": QWEN3_VL, "tiny-digits": QWEN3_VL, "tiny-qwen3.5": QWEN3_5, "tiny-qwen2.5-vl": QWEN2_5_VL}
SUPPORTED = ", ".join(family.name for family in FAMILIES)


def family_from_config(config_file: Path, model: str) -> Family:
    try:
        config = json.loads(config_file.read_bytes())
        model_type = config["model_type"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"Can't read a model_type from {config_file} ({type(error).__name__}: {error}).",
            "Point --model at a Hugging Face model: a Hub name, or a folder that holds config.json.",
        ) from error
    family = next((family for family in FAMILIES if family.model_type == model_type), None)
    if family is None:
        raise InputError(
            f"{model} is a {model_type!r} model, which mmgrpo does not train.",
            f"Choose a dense model of these families: {SUPPORTED}.",
        )
    if config.get("quantization_config"):
        raise InputError(f"{model} is quantized, and can't be trained.", "Choose its unquantized release.")
    return family


def family_from_name(model: str) -> Family | None:
    """A guess, for when the model's config is not on this machine."""
    letters = re.sub(r"[-_.]", "", model.lower())
    return next((family for family in FAMILIES if family.model_type.replace("_", "") in letters), None)
