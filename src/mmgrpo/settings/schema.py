"""Every setting, with its type, default and meaning."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

ENV_PREFIX = "MMGRPO_"
Device = Literal["cuda", "cpu"]
Switch = Literal["auto", "on", "off"]

CPU_DEFAULTS: dict[str, Any] = {
    "model": "tiny",
    "run_dir": "runs/cpu",
    "steps": 30,
    "val_size": 200,
    "image_size": 128,
    "batch_size": 8,
    "learning_rate": 1.5e-4,
    "max_prompt_tokens": 96,
    "max_reply_tokens": 4,
}
SWITCH_SPELLINGS = {
    "auto": "auto",
    **dict.fromkeys(("on", "true", "yes", "1"), "on"),
    **dict.fromkeys(("off", "false", "no", "0"), "off"),
}


def _folded(value: object) -> str:
    return str(value).strip().lower()


def _switch(value: object) -> str:
    if _folded(value) not in SWITCH_SPELLINGS:
        raise ValueError("the values are auto, on and off (also true/false, yes/no, 1/0)")
    return SWITCH_SPELLINGS[_folded(value)]


class Settings(BaseModel):
    """The defaults below are for GPUs; `device: cpu` lays CPU_DEFAULTS over them."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )

    device: Annotated[Device, BeforeValidator(_folded)] = "cuda"
    """`cuda` trains on the GPUs, `cpu` runs the demo. There is no fallback from one to the other."""
    gpus: int | None = Field(default=None, ge=1, le=64)
    """How many GPUs to use. Unset: all that are visible."""
    model: str = Field(default="Qwen/Qwen3-VL-2B-Instruct", min_length=1)
    """A Hub name, a folder, or a built-in test model: `tiny`, `tiny-qwen3.5`, `tiny-qwen2.5-vl`."""
    data: Annotated[Literal["circles"], BeforeValidator(_folded)] = "circles"
    """What to train on. `circles` draws its pictures at start-up."""
    reward: Annotated[Literal["count"], BeforeValidator(_folded)] = "count"
    """How a reply is scored. `count` gives 1 when the reply's last number is the answer."""
    run_dir: Path = Path("runs/cuda")
    """The run folder. A run resumes when it holds a checkpoint."""
    seed: int = Field(default=1, ge=0, lt=2**32)
    """Decides the pictures and their order. vLLM's sampling is not reproducible."""

    prefix_caching: Annotated[Switch, BeforeValidator(_switch)] = "auto"
    """vLLM's prefix cache: `auto`, `on` or `off`."""
    mm_cache_gb: float = Field(default=0, ge=0)
    """vLLM's multimodal processor cache. Above 0 it can fall out of step with the engine."""

    steps: int = Field(default=100, ge=1)
    """The step at which the run ends. Raise it to train a finished run further."""
    save_every: int = Field(default=10, ge=0)
    """Steps between checkpoints. The last step is always saved; 0 saves no other."""
    keep_checkpoints: int = Field(default=2, ge=1)
    """How many of the newest checkpoints stay on disk."""
    val_every: int = Field(default=10, ge=0)
    """Steps between validations. Step 0 and the last step are always validated; 0 validates no other."""
    train_size: int = Field(default=1000, ge=1, le=1_000_000)
    """Training pictures."""
    val_size: int = Field(default=250, ge=1, le=100_000)
    """Held-out pictures."""
    image_size: int = Field(default=256, ge=64, le=2048)
    """The side of a picture in pixels, before it is fitted to the model's patch grid."""

    batch_size: int = Field(default=32, ge=1)
    """Questions a step. The default is rounded up to share evenly among the GPUs."""
    mini_batch_size: int | None = Field(default=None, ge=1)
    """Questions an optimizer update. Unset: the whole batch."""
    group_size: int = Field(default=8, ge=2)
    """Replies a question. GRPO learns from the differences among them."""
    learning_rate: float = Field(default=1e-6, gt=0)
    """AdamW's learning rate."""
    temperature: float = Field(default=1.0, ge=0.01, le=2)
    """For sampling and for the actor's log-probs alike. Validation is greedy."""
    max_prompt_tokens: int = Field(default=512, ge=1)
    """The longest prompt, image tokens included. A longer one stops the run."""
    max_reply_tokens: int = Field(default=128, ge=1)
    """Replies are cut off here."""

    rollout_timeout_seconds: float = Field(default=900, gt=0)
    """How long one step's or one validation's rollouts may take before the run stops."""
    phase_timeout_seconds: float = Field(default=1800, gt=0)
    """How long start-up, a step, a save, a validation or the export may take before the run stops."""
    stop_grace_seconds: float = Field(default=100, ge=0)
    """After SIGTERM or Ctrl-C, how long the step in progress has to finish and be saved."""
    wandb: bool = False
    """Also log to Weights & Biases. Needs `WANDB_API_KEY`."""

    verl: dict[str, Any] = Field(default_factory=dict)
    """Overrides of verl's config, by dotted key."""

    @model_validator(mode="before")
    @classmethod
    def _apply_cpu_defaults(cls, given: Any) -> Any:
        if isinstance(given, dict) and _folded(given.get("device")) == "cpu":
            return CPU_DEFAULTS | given
        return given

    @field_validator("run_dir")
    @classmethod
    def _absolute(cls, run_dir: Path) -> Path:
        try:
            return run_dir.expanduser().absolute()
        except RuntimeError as error:
            raise ValueError("no such user's home folder") from error


def variable_name(setting: str) -> str:
    return ENV_PREFIX + setting.upper()
