"""A job's spec, checked, and handed to its platform."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mmgrpo.cloud import aws_batch, kubernetes, rayjob, skypilot, slurm
from mmgrpo.cloud.describe import describe_job
from mmgrpo.cloud.job import CloudJob, Platform, Request
from mmgrpo.errors import InputError
from mmgrpo.settings.schema import Settings
from mmgrpo.settings.secrets import SECRET_VARIABLES

PLATFORMS = {module.PLATFORM.name: module.PLATFORM for module in (skypilot, kubernetes, rayjob, slurm, aws_batch)}
# Linux starts no process with a longer variable than 128 KB.
MOST_VARIABLE_BYTES = 100_000
SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Submission:
    platform: Platform
    job: CloudJob
    spec: str

    def notes(self) -> list[str]:
        return [*self.job.notes, *self.platform.notes(self.job)]

    def hand_over(self, say: Callable[[str], None]) -> None:
        commands = self.platform.hand_over(self.job, self.spec)
        say(f"Submitted {self.job.name}. Its run folder is {self.job.run_dir}; submit it again to resume there.")
        for purpose, command in commands.items():
            say(f"{purpose + ':':<9}{command}")


def prepare_submission(platform_name: str, settings: Settings, request: Request) -> Submission:
    """Needs no client, no credentials and no network."""
    if not (platform := PLATFORMS.get(platform_name)):
        raise InputError(f"{platform_name!r} is no platform.", f"Name one first: {', '.join(PLATFORMS)}.")
    job = describe_job(settings, request, platform)
    for name, value in job.variables.items():
        if len(value) > MOST_VARIABLE_BYTES:
            raise InputError(f"{name} would be over {MOST_VARIABLE_BYTES:,} bytes.", "Shorten that setting.")
    spec = platform.render(job)
    for name in (*SECRET_VARIABLES, *job.secrets):
        if len(value := os.environ.get(name, "")) >= SHORTEST_SECRET and value in spec:
            raise InputError(f"The value of {name} is in a setting or an option.", "Take it out; it goes by name.")
    return Submission(platform, job, spec)


def usual_name(recipe: Path | None) -> str:
    """`chartqa` for chartqa.yaml, and for chartqa/recipe.yaml."""
    named = "" if recipe is None else recipe.absolute().parent.name if recipe.stem == "recipe" else recipe.stem
    return re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", named.lower()))[:40].rstrip("-") or "mmgrpo"
