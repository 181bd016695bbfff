"""What the `model` setting names, as far as this machine can tell without a network."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from mmgrpo.errors import InputError
from mmgrpo.settings.families import TINY_MODELS, Family, family_from_config, family_from_name


def model_folder(model: str) -> Path | None:
    """The folder that `model` names, or None for a built-in model or a Hub name."""
    if model in TINY_MODELS:
        return None
    try:
        if (folder := Path(model).expanduser()).is_dir():
            return folder.absolute()
        validate_repo_id(model)
    except (HFValidationError, OSError, RuntimeError) as error:
        raise InputError(
            f"The model {model!r} is neither a folder here nor a Hub name.",
            "Give a name such as Qwen/Qwen3-VL-2B-Instruct, or a folder; in a container, mount it first.",
        ) from error
    return None


def likely_family(model: str) -> Family | None:
    return _known_family(model) or family_from_name(model)


def _known_family(model: str) -> Family | None:
    """The family by the model's own config, or None while that is only on the Hub."""
    if model in TINY_MODELS:
        return TINY_MODELS[model]
    if folder := model_folder(model):
        return family_from_config(folder / "config.json", model)
    cached = try_to_load_from_cache(model, "config.json")
    return family_from_config(Path(cached), model) if isinstance(cached, str) else None
