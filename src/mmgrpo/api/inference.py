"""Evaluating, serving and asking a model, and exporting a checkpoint."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmgrpo.api.settings import PathLike, load_over_base
from mmgrpo.inference import evaluate as evaluation
from mmgrpo.inference import export as exporting
from mmgrpo.inference.evaluate import Evaluation
from mmgrpo.inference.remote import local_weights
from mmgrpo.inference.serve import serving
from mmgrpo.inference.served_episode import Answer, ask_served_model, in_template
from mmgrpo.inference.target import Target, find_target
from mmgrpo.run.best import BEST, StepChoice
from mmgrpo.settings.recipe import is_recipe
from mmgrpo.settings.urls import is_url
from mmgrpo.wording import Say


def evaluate(
    target: PathLike | None = None,
    *,
    recipe: PathLike | None = None,
    step: StepChoice = None,
    split: str | None = None,
    predictions: PathLike | None = None,
    say: Say = print,
    **settings: object,
) -> Evaluation:
    """Scores a model's greedy replies. The result has `score.mean`, `score.low`, `score.high` and `rows`.

    Args:
        target: A run, one of its checkpoints, a model's folder or a Hub name. Without it, the run in `run_dir`.
            A run may be a URL. It brings its own data, reward and prompts.
        recipe: A YAML recipe, whose settings outrank the run's.
        step: The run's checkpoint of this step, or `"best"`, instead of the newest.
        split: A whole split, or `all`. Without it, the rows that training holds out.
        predictions: The JSON Lines file for the replies. Without it, a new file in the run's `evals` folder.
        say: Takes each line of progress.
        settings: Settings by name, which outrank all others. With `model`, that model answers the run's rows.
            An `adapter` is merged into the weights first.

    Raises:
        InputError: The target, the settings or the data can't work.
        RunError: vLLM failed.
    """
    found = resolve_target(target, recipe, step, settings, say)
    return evaluation.evaluate(found, split, None if predictions is None else Path(predictions), say)


@contextmanager
def serve(
    target: PathLike, *, step: StepChoice = None, port: int = 8000, say: Say = print, **settings: object
) -> Iterator[str]:
    """Serves a model on 127.0.0.1 for the length of a `with` block, and yields the URL of its OpenAI-compatible API.

    Args:
        target: A run, one of its checkpoints, a model's folder or a Hub name.
        step: The run's checkpoint of this step, or `"best"`, instead of the newest.
        port: The port to listen on.
        say: Takes each line of progress.
        settings: Settings by name, which override the run's.

    Raises:
        InputError: The target or the settings can't work, or the port is taken.
        RunError: vLLM did not start.
    """
    found = resolve_target(target, None, step, settings, say)
    with serving(found, "127.0.0.1", port, "mmgrpo", (), say) as (url, _):
        yield url


def ask(
    run: PathLike,
    question: str = "",
    images: Sequence[PathLike] | PathLike = (),
    *,
    use_template: bool = False,
    row: Mapping[str, object] | None = None,
    url: str = "http://127.0.0.1:8000/v1",
    say: Say = print,
    **settings: object,
) -> Answer:
    """Asks a model that `mmgrpo serve` serves, and carries out its tool calls. The result's `text` is the answer.

    Args:
        run: The run, whose environment, limits, image size and system prompt are used. From a URL, it is fetched.
        question: The question about the images.
        images: The path of an image file, or several.
        use_template: Whether to put the question into the run's `prompt_template`, as in training.
        row: The columns that your own environment reads, such as `answers`.
        url: Where the server listens. Its key, if it has one, is in `VLLM_API_KEY`.
        say: Takes each line of progress.
        settings: Settings by name, which outrank the run's.

    Raises:
        InputError: The run, an image or the environment can't be used.
        RunError: The server gave no reply.
    """
    files = [images] if isinstance(images, str | os.PathLike) else images
    plan = resolve_target(run, None, None, settings, say).plan
    if use_template:
        question = in_template(question, plan.settings)
    return ask_served_model(plan, question, [os.fspath(file) for file in files], row or {}, url, say)


def export(run: PathLike, output: PathLike | None = None, *, step: StepChoice = None, say: Say = print) -> Path:
    """Writes a checkpoint as a Hugging Face folder with its model card, and returns that folder.

    Args:
        run: A run, or one of its checkpoints, by its folder or its URL.
        output: A folder that is empty or does not exist yet. Without it, `model-step-N` in the run folder,
            or for a URL, `NAME-model-step-N` in the working folder.
        step: The checkpoint of this step, or `"best"`, instead of the newest.
        say: Takes a warning for each damaged file.

    Raises:
        InputError: There is no such checkpoint, or `output` is in use.
    """
    # The report's modules import matplotlib, which takes a second.
    from mmgrpo.report.model_card import write_model_card
    from mmgrpo.report.record import RunRecord

    folder, checkpoint = exporting.find_checkpoint(local_weights(run, step, say, needs_checkpoint=True), step, say)
    if output is None and is_url(run):
        output = f"{folder.path.name}-model-step-{checkpoint.step}"
    model = exporting.export_checkpoint(folder, checkpoint, None if output is None else Path(output))
    record = RunRecord(folder.path, until_step=checkpoint.step)
    write_model_card(record, model, checkpoint.step, chosen_as_best=step == BEST)
    for problem in record.problems:
        say(f"Warning: {problem}")
    return model


def resolve_target(
    target: PathLike | None, recipe: PathLike | None, step: StepChoice, settings: Mapping[str, object], say: Say = print
) -> Target:
    """Returns the weights and the plan that `evaluate`'s arguments of the same names stand for."""
    named = None if target is None else os.fspath(target)
    if named and is_recipe(named):
        recipe, named = named, None
    if not named and settings.get("run_dir"):
        named = str(settings["run_dir"])
    model = str(settings["model"]) if settings.get("model") else None
    names_an_adapter = bool(settings.get("adapter"))
    return find_target(named, step, lambda base: load_over_base(base, recipe, settings), model, say, names_an_adapter)
