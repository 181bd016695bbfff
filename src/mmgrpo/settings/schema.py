"""Every setting, with its type, default and meaning.

A setting is declared here alone, as a field of one group. Its flag follows from the field. `scripts/list-settings`
writes its variable into compose.yaml and .env.example, and its row into docs/settings.md.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    PositiveFloat,
    field_serializer,
    field_validator,
    model_validator,
)

from mmgrpo.models.family import Coordinates
from mmgrpo.settings.algorithms import ALGORITHMS, AlgorithmName
from mmgrpo.settings.judge import DEFAULT_RUBRIC, check_judge_url, parse_judge_options
from mmgrpo.settings.paths import BUILT_IN_TASKS, CIRCLES, CLUTTERED_CIRCLES
from mmgrpo.settings.reward_spec import with_files_moved
from mmgrpo.settings.source_list import SourceValues, checked_sources, spells_a_list
from mmgrpo.settings.urls import OTHER_URL, is_url, normal_url, url_of_working_folder, working_folder

ENV_PREFIX = "MMGRPO_"
# The built-in value of `environment`.
ZOOM = "zoom"
Device = Literal["cuda", "cpu"]
Activity = Literal["download", "start", "rollouts", "update", "save", "export"]
Switch = Literal["auto", "on", "off"]
AnswerCoordinates = Literal["pixels", "stored-pixels", "thousandths", "percent", "fractions"]
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yxyx"]

# These replace the defaults of the fields when `device` is cpu.
CPU_DEFAULTS: dict[str, Any] = {
    "model": "tiny",
    "data": CIRCLES,
    "run_dir": "runs/cpu",
    "steps": 30,
    "val_size": 200,
    "image_size": 128,
    "batch_size": 8,
    "learning_rate": 1.5e-4,
    "max_prompt_tokens": 96,
    "max_reply_tokens": 4,
    "fork_workers": True,
}
# On the CPU, `cluttered-circles` gets these too, since its small shapes need the image size that GPUs use.
CLUTTERED_CPU_DEFAULTS = {"image_size": 256, "max_prompt_tokens": 160, "max_reply_tokens": 16}
# These replace all other defaults when `data` is not a built-in task.
_ALL_ROWS = {"reward": "exact", "train_size": None, "val_size": None}
_PROMPT_TOKENS = {"cuda": 2048, "cpu": 512}
OWN_DATA_DEFAULTS: dict[str, Mapping[str, object]] = {
    "cuda": _ALL_ROWS | {"image_size": 768, "max_prompt_tokens": _PROMPT_TOKENS["cuda"], "max_reply_tokens": 512},
    "cpu": _ALL_ROWS | {"image_size": 128, "max_prompt_tokens": _PROMPT_TOKENS["cpu"], "max_reply_tokens": 16},
}
# A prompt holds all the earlier turns, so with an environment, its default limit is this many times _PROMPT_TOKENS.
PROMPT_GROWTH_IN_EPISODES = 3
# On the CPU, a reply's usual limit would cut off a tool call.
ZOOM_CPU_DEFAULTS = {"max_reply_tokens": 128}
LORA_LEARNING_RATES = {"cuda": 1e-5, "cpu": 1.5e-3}
SWITCH_SPELLINGS = {
    "auto": "auto",
    **dict.fromkeys(("on", "true", "yes", "1"), "on"),
    **dict.fromkeys(("off", "false", "no", "0"), "off"),
}


def _lower_case(value: object) -> str:
    return str(value).strip().lower()


def _parse_switch(value: object) -> str:
    if _lower_case(value) not in SWITCH_SPELLINGS:
        raise ValueError("the values are auto, on and off (also true/false, yes/no, 1/0)")
    return SWITCH_SPELLINGS[_lower_case(value)]


def _parse_algorithm(value: object) -> str:
    """Also takes a paper's spelling, such as `Dr. GRPO`, and verl's, such as `reinforce_plus_plus`."""
    return re.sub(r"[\s._-]+", "-", _lower_case(value)).replace("-plus", "+")


def _path_as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


def _parse_data(value: object) -> str:
    if not isinstance(value, str | Path) or "\0" in str(value):
        raise ValueError("it should be circles, cluttered-circles, a file, a folder or a Hub dataset")
    if _lower_case(value) in BUILT_IN_TASKS:
        return _lower_case(value)
    data = str(value).strip()
    return normal_url(data) if is_url(data) else data


def _parse_data_or_sources(value: object) -> str | list[SourceValues]:
    if isinstance(value, list | tuple) or spells_a_list(value):
        return checked_sources(value, DataSettings, RewardSettings, Settings.model_fields)
    return _parse_data(value)


def _parse_adapter(value: object) -> object:
    if isinstance(value, str | Path) and is_url(value):
        return normal_url(str(value))
    return _path_as_text(value)


def _parse_run_dir(value: object) -> object:
    if isinstance(value, str | Path) and is_url(value):
        return str(working_folder(value))
    if isinstance(value, str) and OTHER_URL.match(value):
        raise ValueError("it should be a folder, or a URL that starts with s3://, gs:// or az://")
    return value


def _normalize_reward(value: str) -> str:
    return with_files_moved(value, str)


def _check_encoding(value: str) -> str:
    try:
        "".encode(value)
        b"0000".decode(value, errors="replace")
    except LookupError as error:
        raise ValueError("it should be an encoding, such as utf-8, cp1251 or shift_jis") from error
    return value


def _parse_deadlines(value: object) -> object:
    if not isinstance(value, str):
        return value
    deadlines = {}
    for pair in value.lower().replace(",", " ").split():
        activity, _, seconds = pair.partition("=")
        if activity not in get_args(Activity) or not seconds:
            raise ValueError(f"write it as `rollouts=300 save=900`, with some of {', '.join(get_args(Activity))}")
        deadlines[activity] = seconds
    return deadlines


def _parse_requirements(value: object) -> object:
    # A space separates two packages, unless it is next to a version's operator, as in `numpy >= 2`.
    return re.split(r"(?<![\s<>=~,]),?\s+(?![\s<>=~!,])", value.strip()) if isinstance(value, str) else value


def _check_agent(value: str) -> str:
    if not re.fullmatch(r"(.+\.py:|[\w.]+[:.])\w+", value):
        raise ValueError("it should be file.py:Class or package.module:Class")
    return value


def _parse_environment(value: object) -> str | None:
    if _lower_case(value) == "none":
        return None
    if _lower_case(value) == ZOOM:
        return ZOOM
    if not isinstance(value, str) or not re.fullmatch(r"[^\0]+\.py:\w+", value.strip()):
        raise ValueError("it should be zoom, file.py:Class or none")
    return value.strip()


class SettingGroup(BaseModel):
    """Settings that stand together in `--help` and in the manual. A field's docstring is its text there."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )
    heading: ClassVar[str]


class MachineSettings(SettingGroup):
    heading = "Machine"

    device: Annotated[Device, BeforeValidator(_lower_case)] = "cuda"
    """Where to train: `cuda` (the GPUs) or `cpu`. A run never falls back from one to the other."""
    gpus: int | None = Field(default=None, ge=1, le=64)
    """The number of GPUs to use on each node. Default: all visible GPUs."""
    nodes: int = Field(default=1, ge=1, le=256)
    """The number of machines. Each runs the same command, and `run_dir` must be a shared folder or a bucket URL."""
    tensor_parallel: int | None = Field(default=None, ge=1, le=64)
    """The number of GPUs on a node that share one vLLM copy of the model. Default: the fewest that it fits on."""
    gpu_memory_gb: float | None = Field(default=None, ge=4, le=1024)
    """The memory of one GPU, used to choose offloading and batching. Default: what the driver reports."""
    fork_workers: bool = False
    """Start Ray and vLLM processes by forking a process that has already imported their packages. CPU only."""


class ModelSettings(SettingGroup):
    heading = "Model"

    model: Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)] = "Qwen/Qwen3-VL-2B-Instruct"
    """The model to train: a Hub name, a folder, or a built-in test model such as `tiny` or `tiny-gemma3`."""
    model_revision: str | None = None
    """The branch, tag or commit of a Hub model. Default: the latest commit, which the run keeps when it resumes."""
    image_size: int = Field(default=256, ge=64, le=2048)
    """Images are scaled down to at most `image_size` x `image_size` pixels in area. Built-in tasks use this size."""
    max_prompt_tokens: int = Field(default=512, ge=1)
    """The prompt length limit, including image tokens. A row over it is a bad row, and an episode over it ends."""
    max_reply_tokens: int = Field(default=128, ge=1)
    """The reply length limit. A longer reply is truncated."""


class DataSettings(SettingGroup):
    heading = "Data"

    data: Annotated[str | list[SourceValues], BeforeValidator(_parse_data_or_sources), Field(min_length=1)] = (
        CLUTTERED_CIRCLES
    )
    """The training data: a file, folder, URL, Hub dataset, list of sources, `cluttered-circles` or `circles`."""
    data_revision: str | None = None
    """The branch, tag or commit of a Hub dataset. Default: the latest commit, which the run keeps when it resumes."""
    val_data: Annotated[str, BeforeValidator(_parse_data)] | None = None
    """A separate file, folder, URL or Hub dataset to take the held-out rows from."""
    train_split: str | None = None
    """The split to train on. Default: `train`."""
    val_split: str | None = None
    """The split to validate on. Default: `validation`, then `test`. Without either, training rows are held out."""
    train_size: int | None = Field(default=1000, ge=1, le=1_000_000)
    """The maximum number of training rows."""
    val_size: int | None = Field(default=250, ge=1, le=100_000)
    """The maximum number of held-out rows. Your own data uses its split or a tenth of its rows, up to 1,000."""
    seed: int = Field(default=1, ge=0, lt=2**32)
    """The seed for choosing and ordering the rows. It does not make vLLM's sampling reproducible."""
    image_column: str | None = None
    """The column with the images. Separate several columns with commas. Default: detected."""
    image_path: str | None = None
    """An image path built from a row's columns, such as `png/{imgname}`. It is relative to the table's folder."""
    video_column: str | None = None
    """The column with the video clips. Default: detected, if the table has no images."""
    video_frames: int | None = Field(default=None, ge=1, le=64)
    """The number of evenly spaced frames to take from a clip. `image_size` applies to each frame. Default: 8."""
    question_column: str | None = None
    """The column with the question or the conversation. Default: detected."""
    options_column: str | None = None
    """The column with multiple-choice options, or `none`. Default: `options`, `choices`, or columns `A`, `B`, etc."""
    answer_column: str | None = None
    """The column with the answers, or `none`. Write `a.b` or `a.0` for a nested value. Default: detected."""
    answer_coordinates: Annotated[AnswerCoordinates, BeforeValidator(_lower_case)] | None = None
    """The unit of the answers' boxes: `pixels` (default), `stored-pixels`, `thousandths`, `percent` or `fractions`."""
    box_format: Annotated[BoxFormat, BeforeValidator(_lower_case)] | None = None
    """The format of the answers' boxes: `xyxy`, `xywh`, `cxcywh` or `yxyx`. Default: `xyxy` (`xywh` for COCO)."""
    data_encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    """The text encoding of CSV and JSON files. Default: detected, and reported if it is not UTF-8."""
    system_prompt: str | None = None
    """A system message to put before every question. It replaces a row's own system message."""
    prompt_template: str | None = None
    """A template for the prompt. `{question}` inserts the question, and `{name}` inserts the column `name`."""
    text_only_rows: Annotated[Switch, BeforeValidator(_parse_switch)] = "auto"
    """Allow rows without an image: `on`, `off` or `auto`. `auto` reports rows whose image seems to be missing."""
    skip_bad_rows: bool = False
    """Skip and count bad rows (rows that fail the data checks) instead of stopping with an error."""
    allow_image_urls: bool = False
    """Download images that the data refers to by http or https URL."""

    @property
    def data_path(self) -> str:
        """`data`, for code that reads one source. `mixture.sources_of` gives such settings for each of a list."""
        if not isinstance(self.data, str):
            raise TypeError("These are the settings of a mixture, and not those of one source.")
        return self.data


class RewardSettings(SettingGroup):
    heading = "Reward"

    reward: Annotated[str, AfterValidator(_normalize_reward)] = "count"
    """How to score a reply: a built-in scorer such as `exact` or `math`, `file.py:function`, or a weighted sum."""
    reply_coordinates: Annotated[Coordinates, BeforeValidator(_lower_case)] | None = None
    """The unit of coordinates in replies, such as `pixels`, for `box`, `point` and `zoom`. Default: the model's."""
    length_budget: int | None = Field(default=None, ge=1)
    """`length` scores 1 up to this many characters, and 0 at twice as many. Default: twice `max_reply_tokens`."""
    reward_timeout_seconds: float = Field(default=60, gt=0)
    """The timeout of one call to a reward, environment or judge. A failing reward is also retried for this long."""
    requirements: Annotated[tuple[str, ...], BeforeValidator(_parse_requirements)] = ()
    """pip packages that your own code needs, such as `jiwer==3.1 shapely`. They do not affect the trainer."""
    agent: Annotated[str, AfterValidator(_check_agent)] | None = None
    """An Agent Lightning agent that produces and scores the rollouts, as `file.py:Class` or `module:Class`."""


class EpisodeSettings(SettingGroup):
    heading = "Episodes"

    environment: Annotated[str | None, BeforeValidator(_parse_environment)] = None
    """The environment for multi-turn episodes: `zoom` or `file.py:Class`. Default: `none`, which is single-turn."""
    max_turns: int = Field(default=4, ge=1, le=100)
    """The maximum number of replies in one episode."""
    episode_timeout_seconds: float | None = Field(default=None, gt=0)
    """The timeout of one episode. Default: a third of `rollout_timeout_seconds`, or all of it with an `agent`."""
    environment_concurrency: int = Field(default=128, ge=1, le=512)
    """The maximum number of concurrent episodes of your own environment. Each runs in its own process."""

    @property
    def environment_file(self) -> str | None:
        """The file of the user's own environment. None for `zoom`, and without an environment."""
        return (self.environment or "").rpartition(":")[0] or None


class JudgeSettings(SettingGroup):
    heading = "Judge"

    judge_url: Annotated[str, AfterValidator(check_judge_url)] | None = None
    """The OpenAI-compatible endpoint that the `judge` reward calls. Put its key, if any, in `JUDGE_API_KEY`."""
    judge_model: str | None = None
    """The name of the model at `judge_url`."""
    judge_rubric: str = Field(default=DEFAULT_RUBRIC, min_length=1)
    """The criteria by which the judge scores a reply."""
    judge_max_score: float = Field(default=10, gt=0, le=1000)
    """The top of the judge's scale, which starts at 0. The reward is the judge's score divided by this number."""
    judge_sees_images: bool = False
    """Also send the row's images to the judge."""
    judge_concurrency: int = Field(default=16, ge=1, le=512)
    """The maximum number of concurrent requests to the judge."""
    judge_cache: bool = True
    """Cache the judge's scores on disk, so that you do not pay for the same request twice."""
    judge_options: Annotated[dict[str, JsonValue], BeforeValidator(parse_judge_options)] = Field(default_factory=dict)
    """Extra request fields as JSON, such as `max_tokens`. `temperature` defaults to 0, and `null` omits a field."""


class RunSettings(SettingGroup):
    heading = "Run"

    run_dir: Annotated[Path, BeforeValidator(_parse_run_dir)] = Path("runs/cuda")
    """The run folder, or an `s3://`, `gs://` or `az://` URL. If it contains a checkpoint, the run resumes."""
    steps: int = Field(default=100, ge=1)
    """The total number of training steps. Raise it to continue a finished run."""
    epochs: float | None = Field(default=None, gt=0, le=1e6)
    """The number of passes over the training rows. Use it instead of `steps`."""
    save_every: int = Field(default=10, ge=0)
    """The number of steps between checkpoints, or 0 to save by time only. The last step is always saved."""
    save_every_minutes: float = Field(default=30, ge=0)
    """Also save a checkpoint when this many minutes have passed since the last one. 0 turns this off."""
    keep_checkpoints: int = Field(default=2, ge=1)
    """The number of recent checkpoints to keep, both on disk and in a bucket."""
    keep_best: bool = True
    """Also save and keep the checkpoint with the highest held-out score (`val_score`)."""
    val_every: int = Field(default=10, ge=0)
    """The number of steps between validations. With 0, only step 0 and the last step are validated."""
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many consecutive validations without a new best score, and export the best step to `model/`."""
    wandb: bool = False
    """Also log to Weights & Biases. Requires `WANDB_API_KEY`."""

    @field_validator("run_dir")
    @classmethod
    def _make_absolute(cls, run_dir: Path) -> Path:
        try:
            return run_dir.expanduser().absolute()
        except RuntimeError as error:
            raise ValueError("it starts with the home folder of a user who does not exist") from error

    @property
    def run_url(self) -> str | None:
        """The URL of a run in object storage, whose `run_dir` is its local working folder. None for other runs."""
        return url_of_working_folder(Path(self.run_dir))

    @property
    def run_location(self) -> str:
        """The run as a user names it: by its URL, or else by its folder."""
        return self.run_url or str(self.run_dir)

    @field_serializer("run_dir", when_used="json")
    def _show_location(self, _run_dir: Path) -> str:
        return self.run_location


class TrainingSettings(SettingGroup):
    heading = "Training"

    algorithm: Annotated[AlgorithmName, BeforeValidator(_parse_algorithm)] = "grpo"
    """The algorithm: `grpo`, `dapo`, `dr-grpo`, `gspo`, `cispo`, `sapo`, `rloo` or `reinforce++`."""
    kl_coef: float = Field(default=0, ge=0)
    """The weight of the KL penalty against the starting model. Without LoRA, it needs a second copy of the model."""
    batch_size: int = Field(default=32, ge=1)
    """The number of rows in each step. The default is rounded up so that the replies divide evenly among the GPUs."""
    mini_batch_size: int | None = Field(default=None, ge=1)
    """The number of rows in each optimizer update. Default: `batch_size`, or a quarter of it for some algorithms."""
    group_size: int = Field(default=8, ge=2)
    """The number of replies to sample for each row. GRPO learns from the differences between their rewards."""
    dynamic_sampling: bool = False
    """Replace groups whose rewards are all equal by sampling more rows, and skip rows that stay solved."""
    max_sampling_rounds: int = Field(default=8, ge=1, le=100)
    """The maximum number of sampling rounds in a step of `dynamic_sampling`. A round has up to `batch_size` rows."""
    learning_rate: float = Field(default=1e-6, gt=0)
    """The learning rate of AdamW. With LoRA, the default is ten times as high."""
    lr_schedule: Annotated[Literal["constant", "cosine"], BeforeValidator(_lower_case)] = "constant"
    """The learning rate after the warm-up: `constant`, or `cosine`, which decays to 0 at the end of the run."""
    warmup_steps: int = Field(default=0, ge=0)
    """The number of steps over which the learning rate rises from 0 to `learning_rate`."""
    lora_rank: int | None = Field(default=None, ge=1, le=1024)
    """Train a LoRA adapter of this rank instead of all weights. The export has the merged model and the adapter."""
    lora_alpha: int | None = Field(default=None, ge=1)
    """LoRA's alpha. The adapter's output is scaled by alpha divided by the rank. Default: twice the rank."""
    adapter: Annotated[str, BeforeValidator(_parse_adapter), Field(min_length=1)] | None = None
    """An existing PEFT LoRA adapter for `model` to continue training: a folder, a Hub name or a URL."""
    freeze_vision: bool | None = None
    """Freeze the vision tower and its projector. Default: true with LoRA, and false otherwise."""
    temperature: float = Field(default=1.0, ge=0.01, le=2)
    """The temperature for sampling replies and for computing their log-probs. Validation uses greedy decoding."""
    shortcuts: bool = True
    """Compute each group's prompt once, and skip work that doesn't change the gradient. If off, verl's update runs."""
    verl: dict[str, Any] = Field(default_factory=dict)
    """Overrides of verl's config, by dotted key. In a flag or a variable, write them as `a.b=1 c.d=2`."""

    @property
    def uses_lora(self) -> bool:
        """Whether the run trains an adapter, new or given, instead of all weights."""
        return bool(self.lora_rank or self.adapter)

    @property
    def freezes_vision(self) -> bool:
        """`freeze_vision`, or its default if it is unset."""
        return self.uses_lora if self.freeze_vision is None else self.freeze_vision


class CacheSettings(SettingGroup):
    heading = "vLLM's caches"

    prefix_caching: Annotated[Switch, BeforeValidator(_parse_switch)] = "auto"
    """Use vLLM's prefix cache: `on`, `off` or `auto`. `auto` decides from the vLLM version and the model family."""
    mm_cache_gb: float = Field(default=0, ge=0)
    """The size of vLLM's multimodal processor cache. 0 disables it, since it can get out of sync with the engine."""


class SupervisionSettings(SettingGroup):
    heading = "Supervision"

    rollout_timeout_seconds: float = Field(default=900, gt=0)
    """The timeout for all rollouts of one step or validation. Time for your agent or environment is added to it."""
    phase_timeout_seconds: float = Field(default=1800, gt=0)
    """The timeout for each phase of a run: start-up, a step, a save, a validation or the export."""
    join_timeout_seconds: float = Field(default=900, gt=0)
    """How long a node waits for the other nodes to join."""
    deadlines: Annotated[dict[Activity, PositiveFloat], BeforeValidator(_parse_deadlines)] = Field(default_factory=dict)
    """Seconds without progress that count as a stall, as in `rollouts=300 save=900`. Default: adapted to the run."""
    max_restarts: int = Field(default=3, ge=0)
    """The maximum number of automatic restarts after a failure. The count resets at each new checkpoint."""
    no_signal_steps: int = Field(default=20, ge=1)
    """Stop the run after this many consecutive steps in which the rewards within every group are equal."""
    stop_on_alarm: bool = True
    """Stop the run when an alarm shows that training is being wasted. If off, those alarms only warn."""
    stop_grace_seconds: float = Field(default=100, ge=0)
    """How long the run has to save a checkpoint after SIGTERM or Ctrl-C. The default is higher for large models."""


# pydantic takes the fields of the last base first.
class Settings(
    SupervisionSettings,
    CacheSettings,
    TrainingSettings,
    RunSettings,
    JudgeSettings,
    EpisodeSettings,
    RewardSettings,
    DataSettings,
    ModelSettings,
    MachineSettings,
):
    """All the settings of a run. They can't be changed once made.

    A field's own default is for the built-in task on GPUs. CPU_DEFAULTS and OWN_DATA_DEFAULTS replace some of them.
    """

    heading = "Other settings"

    @property
    def uses_reward(self) -> bool:
        """Whether `reward` scores the replies. The user's agent or environment gives rewards of its own."""
        return not (self.agent or self.environment_file)

    @model_validator(mode="wrap")
    @classmethod
    def _apply_defaults(cls, given: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        settings = validate(_defaults_for(given) | given)
        # The plan rounds the batch size up, and lets epochs decide the steps, unless these count as set by the user.
        # A written recipe leaves dynamic_sampling to the algorithm in the same way.
        for name in ("batch_size", "steps", "dynamic_sampling"):
            if name not in given:
                settings.model_fields_set.discard(name)
        return settings


def _defaults_for(given: Mapping[str, object]) -> dict[str, object]:
    """Returns the defaults that depend on the device, the data, the environment, LoRA and the algorithm."""
    device = "cpu" if _lower_case(given.get("device")) == "cpu" else "cuda"
    data = _lower_case(given.get("data", CIRCLES))
    defaults: dict[str, object] = {}
    if device == "cpu":
        defaults.update(CPU_DEFAULTS)
    if data not in BUILT_IN_TASKS:
        defaults.update(OWN_DATA_DEFAULTS[device])
    elif device == "cpu" and data == CLUTTERED_CIRCLES:
        defaults.update(CLUTTERED_CPU_DEFAULTS)
    environment = _lower_case(given.get("environment") or "none")
    if environment != "none":
        defaults["max_prompt_tokens"] = PROMPT_GROWTH_IN_EPISODES * _PROMPT_TOKENS[device]
    if environment == ZOOM and device == "cpu":
        defaults.update(ZOOM_CPU_DEFAULTS)
    if given.get("lora_rank") or given.get("adapter"):
        defaults["learning_rate"] = LORA_LEARNING_RATES[device]
    for name, algorithm in ALGORITHMS.items():
        if name == _parse_algorithm(given.get("algorithm")):
            defaults["dynamic_sampling"] = algorithm.dynamic_sampling
    return defaults


def names_by_heading() -> dict[str, list[str]]:
    """Returns the name of every setting, under the heading of the group that declares it."""
    groups = [group for group in reversed(Settings.__mro__) if issubclass(group, SettingGroup)]
    names: dict[str, list[str]] = {}
    for name in Settings.model_fields:
        heading = next(group.heading for group in groups if name in group.model_fields)
        names.setdefault(heading, []).append(name)
    return names


def shown_defaults(setting: str) -> tuple[str, str]:
    """Returns a setting's default, and its default on the CPU, as users write them. Each is empty if there is none."""

    def shown(value: object) -> str:
        if value in (None, {}, ()):
            return ""
        return str(value).lower() if isinstance(value, bool) else str(value)

    default = Settings.model_fields[setting].get_default(call_default_factory=True)
    return shown(default), shown(CPU_DEFAULTS.get(setting))


def plain_description(setting: str) -> str:
    """Returns a setting's meaning and its defaults, without Markdown."""
    meaning = (Settings.model_fields[setting].description or "").replace("`", "")
    default, cpu_default = shown_defaults(setting)
    if not default:
        return meaning
    for_built_in_tasks = _on_both_devices(default, cpu_default)
    if setting not in OWN_DATA_DEFAULTS["cuda"]:
        return f"{meaning} Default: {for_built_in_tasks}."
    for_own_data = _on_both_devices(*(str(OWN_DATA_DEFAULTS[device][setting] or "unset") for device in ("cuda", "cpu")))
    return f"{meaning} Default for your own data: {for_own_data}. For the built-in tasks: {for_built_in_tasks}."


def _on_both_devices(default: str, cpu_default: str) -> str:
    if cpu_default in ("", default):
        return default
    return f"{default}; on the CPU, {cpu_default}"


def variable_name(setting: str) -> str:
    """Returns the setting's environment variable, such as MMGRPO_VAL_SIZE."""
    return ENV_PREFIX + setting.upper()


def flag_name(setting: str) -> str:
    """Returns the setting's flag, such as --val-size."""
    return "--" + setting.replace("_", "-")
