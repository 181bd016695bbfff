"""Reads a dataset, and writes the recipe that was chosen for it."""

import itertools
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from mmgrpo.errors import InputError
from mmgrpo.files import cache_dir, write_atomically
from mmgrpo.inputs.adapter_files import adapter_folder, check_adapter
from mmgrpo.inputs.init.choices import USUAL_MODELS, Choice, choose_for_run, choose_for_source, largest_image_side
from mmgrpo.inputs.init.sources import FittedSource, fit_source
from mmgrpo.inputs.origins import refuse_revisions_off_the_hub
from mmgrpo.settings.adapter_config import read_adapter_config
from mmgrpo.settings.installation import default_device
from mmgrpo.settings.load import load_settings
from mmgrpo.settings.mixture import describe_reward, sources_of
from mmgrpo.settings.model_name import model_folder
from mmgrpo.settings.paths import BUILT_IN_TASKS, absolute_paths, hub_dataset, moved_paths
from mmgrpo.settings.pins import installed_vllm_device
from mmgrpo.settings.plan import Plan, make_plan
from mmgrpo.settings.recipe import is_recipe
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.source_list import SourceValues
from mmgrpo.settings.urls import is_url
from mmgrpo.settings.yaml_text import format_setting
from mmgrpo.wording import Say

HEADING = "# Written by `mmgrpo init`. `mmgrpo train --help` lists all the settings.\n"
MIXTURE_COMMENT = "Each source has the reward and the prompt that fit its answers. Its rows are drawn by its weight."
MODEL_COMMENTS = {
    "cpu": "A small model that a CPU can train. For GPUs, run `mmgrpo init` again with --device cuda.",
    "cuda": "A Hub name or a folder. For a model of another family, run `mmgrpo init` again with --model.",
}


def write_recipe(given: Mapping[str, object], out: Path, force: bool, say: Say) -> None:
    """Writes a recipe for `given["data"]` to `out`. `given` holds the user's own settings, which it keeps."""
    _require_usable_path(out, force)
    device = str(given.get("device") or installed_vllm_device() or default_device())
    model = str(given.get("model") or "")
    model_comment = MODEL_COMMENTS[device]
    if not model and given.get("adapter"):
        model = _base_of_adapter(given, say)
        model_comment = "The model that the adapter was trained on."
    model = model or USUAL_MODELS[device]
    # With a template, data that has no questions can be read too.
    for_reading = {"image_size": largest_image_side(device, model), "prompt_template": "{question}"}
    settings = load_settings(flags={"device": device, "model": model, **for_reading, **given}, environ={})
    _refuse_built_in_tasks(settings)
    plan = make_plan(settings)
    refuse_revisions_off_the_hub(plan.settings)
    check_adapter(plan.settings, cache_dir() / "logs", say)
    fitted = _fit_sources(plan, given, say)

    own_values = {**given, **moved_paths(given, lambda path: _as_seen_from(out, path))}
    data = own_values.pop("data")
    choices = {
        "data": Choice(data),
        "run_dir": Choice(_free_run_dir(given["data"])),
        "device": Choice(device),
        "model": Choice(model, model_comment),
    }
    if isinstance(data, list):
        choices["data"] = Choice(_with_choices(data, fitted, given), MIXTURE_COMMENT)
    else:
        choices |= choose_for_source(fitted[0])
    choices |= choose_for_run(fitted, plan.settings, given)
    _require_choices_to_fit(choices, given)
    choices |= {name: Choice(value) for name, value in own_values.items()}
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        _require_usable_path(out, force)  # Reading the data may have taken minutes.
        write_atomically(out, _recipe_text(choices))
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.", "Name another file with --out.") from error
    say(f"Wrote {out} for {model}. Reward: {describe_reward(load_settings(out, environ={}))}")
    recipe = shlex.quote(str(out))
    say(f"Next: `mmgrpo trial {recipe}` tells whether the model can learn, and `mmgrpo train {recipe}` trains it.")


def _require_usable_path(out: Path, force: bool) -> None:
    if not is_recipe(out.name):
        raise InputError(f"{out} is no name for a recipe.", "Give --out a file that ends in .yaml.")
    if os.path.lexists(out) and not force:
        raise InputError(f"{out} is there already.", "Name another file with --out, or replace it with --force.")


def _base_of_adapter(given: Mapping[str, object], say: Say) -> str:
    """Returns the model that the given adapter names as its base. Raises an InputError if that is none to train."""
    folder = adapter_folder(absolute_paths(given)["adapter"], cache_dir() / "logs", say)
    base = read_adapter_config(folder, Settings()).base_model_name_or_path
    fix = "Name the model that it was trained on with --model."
    if not base:
        raise InputError(f"The adapter in {folder} does not name its base model.", fix)
    try:
        return str(model_folder(base) or base)
    except InputError as error:
        raise InputError(f"The adapter in {folder} was trained on {base}, which is not here.", fix) from error


def _require_choices_to_fit(choices: Mapping[str, Choice], given: Mapping[str, object]) -> None:
    """Raises the InputError that `train` would, if a setting of the user's contradicts one that was chosen."""
    chosen = {name: choice.value for name, choice in choices.items()}
    make_plan(load_settings(flags={**chosen, **given}, environ={}))


def _refuse_built_in_tasks(settings: Settings) -> None:
    for source in sources_of(settings):
        task = source.settings.data_path
        if task in BUILT_IN_TASKS:
            raise InputError(
                f"{task} is a built-in task, which needs no recipe.",
                f"Run `mmgrpo train --data {task}`, or give a file, a folder or a Hub dataset.",
            )


def _fit_sources(plan: Plan, given: Mapping[str, object], say: Say) -> list[FittedSource]:
    data = plan.settings.data
    own_names: Sequence[Collection[str]] = data if isinstance(data, list) else [()]
    fitted = []
    for source, names in zip(sources_of(plan.settings), own_names, strict=True):
        with source.named_in_errors():
            fitted.append(fit_source(source, plan, {*given, *names}, say))
    return fitted


def _with_choices(
    sources: Sequence[SourceValues], fitted: Sequence[FittedSource], given: Collection[str]
) -> list[SourceValues]:
    """Adds to each source of a mixture what was chosen for it, unless the user set that for it or for all."""
    completed = []
    for values, source in zip(sources, fitted, strict=True):
        choices = choose_for_source(source)
        completed.append(values | {name: choices[name].value for name in choices if name not in (*given, *values)})
    return completed


def _as_seen_from(recipe: Path, path: str) -> str:
    """Returns a path that leads to the same file from the recipe, wherever the recipe is used.

    It is relative for a file within the recipe's folder, so that the two can be moved together.
    """
    if is_url(path) or hub_dataset(path):
        return path
    absolute = Path(path).expanduser().absolute()
    folder = recipe.absolute().parent
    if not absolute.is_relative_to(folder):
        return str(absolute)
    relative = absolute.relative_to(folder)
    # A recipe's paths are looked up in the working folder first.
    means_another = relative.exists() and not relative.samefile(absolute)
    if means_another or str(relative).lower() in (".", *BUILT_IN_TASKS):
        return str(absolute)
    return str(relative)


def _free_run_dir(data: object) -> str:
    """Returns a folder that is named after the data, and holds no earlier run."""
    name = "mixture"
    if isinstance(data, str):
        name = re.sub(r"[^\w-]+", "-", Path(data).absolute().stem).strip("-") or "mine"
    folders = itertools.chain([f"runs/{name}"], (f"runs/{name}-{number}" for number in itertools.count(2)))
    return next(folder for folder in folders if not os.path.lexists(folder))


def _recipe_text(choices: Mapping[str, Choice]) -> str:
    parts = [HEADING]
    for name, choice in choices.items():
        if choice.comment:
            parts.append(f"# {choice.comment}\n")
        parts.append(format_setting(name, choice.value))
    return "".join(parts)
