"""The one form that every source of data is brought to."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Split = Literal["train", "val", "test"]
IMAGE_MARK = "<image>"


class Turn(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: Literal["system", "user", "assistant"]
    text: str
    """Each IMAGE_MARK in a user's turn stands for the sample's next image."""


class Sample(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    split: Split
    question: str
    answers: tuple[str, ...]
    images: tuple[Path, ...]
    """Prepared PNG files, each named for the hash of its pixels."""
    prompt: tuple[Turn, ...] = ()
    """Empty for the usual one: the images, then the question."""
    columns: dict[str, Any] | None = None
    """The row as it was read, where a user's reward or agent will want it."""

    def turns(self) -> tuple[Turn, ...]:
        return self.prompt or (Turn(role="user", text=IMAGE_MARK * len(self.images) + self.question),)

    def whole_row(self) -> dict[str, Any]:
        """What a reward function or an agent is given."""
        images = [str(image) for image in self.images]
        ours = {"row_id": self.id, "question": self.question, "answers": list(self.answers), "images": images}
        return (self.columns or {}) | ours


def write_samples(path: Path, samples: list[Sample]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{sample.model_dump_json(exclude_defaults=True)}\n" for sample in samples)


def read_samples(path: Path) -> dict[str, Sample]:
    with path.open("rb") as file:
        return {sample.id: sample for sample in map(Sample.model_validate_json, file)}
