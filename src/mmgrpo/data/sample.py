"""The one form that every source of data is brought to."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

Split = Literal["train", "val"]


class Sample(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    split: Split
    question: str
    answers: tuple[str, ...]
    images: tuple[Path, ...]
    """Prepared PNG files, each named for the hash of its pixels."""


def write_samples(path: Path, samples: list[Sample]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{sample.model_dump_json()}\n" for sample in samples)


def read_samples(path: Path) -> dict[str, Sample]:
    with path.open("rb") as file:
        return {sample.id: sample for sample in map(Sample.model_validate_json, file)}
