"""Plays one episode of a run's environment against a model that is being served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmgrpo.data.images import prepare_image, store_image
from mmgrpo.data.originals import open_image
from mmgrpo.data.sample import IMAGE_MARK, Sample, Turn
from mmgrpo.data.templates import fill_in_question, placeholders_in
from mmgrpo.episodes.conversation import Conversation, Message, ShownImage
from mmgrpo.episodes.player import Limit
from mmgrpo.errors import InputError
from mmgrpo.files import cache_dir
from mmgrpo.inference.replies import Server
from mmgrpo.inputs.samples import small_model_files
from mmgrpo.inputs.single_row import answers_as_text
from mmgrpo.installer.reward_packages import provide_requirements
from mmgrpo.processes.child import scratch_folder
from mmgrpo.rewards.blocking import run_blocking
from mmgrpo.settings.plan import Plan, make_plan
from mmgrpo.settings.schema import Settings
from mmgrpo.wording import Say

WITHOUT_TEMPLATE = "To write the whole prompt yourself, give --no-template, or `use_template=False` in Python."


@dataclass(frozen=True)
class Answer:
    """How a served model answered."""

    text: str
    """Its last reply."""
    messages: Conversation
    """All that it saw and said. Each has a `role`, a `text` and `images`, whose `png()` gives the pixels."""
    limit: Limit | None
    """The limit that ended the episode, if one did. `text` is then no final answer."""


def in_template(question: str, settings: Settings) -> str:
    """Returns the text that the model got for such a question in training, without the marks of its images."""
    if not isinstance(settings.data, str):
        raise InputError("Each source of this run's mixture may have its own prompt_template.", WITHOUT_TEMPLATE)
    template = settings.prompt_template or "{question}"
    # x^{2} and a_{i} are mathematics.
    names = {name for name in placeholders_in(template) if len(name) > 1 and not name.isdigit()}
    columns = sorted(names - {"question"})
    if columns:
        raise InputError(f"The run's prompt_template needs the column {columns[0]}.", WITHOUT_TEMPLATE)
    if question and not names:
        raise InputError("The run asks about every image in the same words.", f"Give no question. {WITHOUT_TEMPLATE}")
    if names and not question:
        raise InputError("The run's prompt needs a question.", "Give one with --question, or `question=` in Python.")
    return fill_in_question(template, question).replace(IMAGE_MARK, "").strip()


def ask_served_model(
    plan: Plan, question: str, images: Sequence[str], row: Mapping[str, object], url: str, say: Say
) -> Answer:
    """Asks the question about the image files, with the plan's system prompt, image size and environment."""
    if IMAGE_MARK in question:
        raise InputError(f"The question holds {IMAGE_MARK}.", "Leave it out: the images go before the question.")
    model = small_model_files(plan.settings, cache_dir() / "logs", say)
    # The model's config is here now, so a new plan knows the family for certain.
    plan = make_plan(plan.settings)
    if plan.settings.environment_file:
        provide_requirements(plan.settings, say)
    server = Server(url, f"Start `mmgrpo serve`, and check that it listens at {url}.")
    with scratch_folder() as scratch:
        answers = tuple(answers_as_text(row.get("answers", []), plan.settings.reward))
        sample = _sample(plan, question, images, scratch).model_copy(update={"columns": dict(row), "answers": answers})
        ((episode,),) = run_blocking(server.play(plan, model, [sample], say))
        return Answer(episode.last_text, tuple(map(_in_memory, episode.conversation)), episode.limit)


def _sample(plan: Plan, question: str, images: Sequence[str], folder: Path) -> Sample:
    settings = plan.settings
    originals = [open_image(image) for image in images]
    prepared = [prepare_image(original, plan.family.grid_pixels, settings.image_size**2) for original in originals]
    system = [Turn(role="system", text=settings.system_prompt)] if settings.system_prompt else []
    return Sample(
        id="asked",
        split="val",
        question=question,
        answers=(),
        images=tuple(store_image(image, folder) for image in prepared),
        prompt=(*system, Turn(role="user", text=IMAGE_MARK * len(images) + question)),
        given_image_sizes=tuple(original.size for original in originals),
        originals=tuple(images),
    )


def _in_memory(message: Message) -> Message:
    """Returns the message with the pixels of its images, whose files are about to be deleted."""
    parts = (part if isinstance(part, str) else ShownImage(part.name, part.png()) for part in message.parts)
    return Message(message.role, tuple(parts))
