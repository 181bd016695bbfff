"""Calling a platform's own command-line client."""

import shutil
import subprocess
from collections.abc import Sequence

from mmgrpo.errors import InputError, RunError

CLIENT_SECONDS = 300
INSTALL = {
    "aws": "Install the AWS CLI, and run `aws configure`.",
    "kubectl": "Install kubectl, and point it at your cluster.",
    "sbatch": "Run this on the cluster's login node.",
    "sky": "Install SkyPilot in an environment of its own, and run `sky check`.",
}


def call(command: Sequence[str], spec: str = "", fix: str = "", shown: bool = False) -> str:
    """Returns its output; or with `shown`, lets it print, for as long as it takes."""
    if not (client := shutil.which(command[0])):
        raise InputError(f"{command[0]} is not on the PATH.", f"{INSTALL[command[0]]} --dry-run needs no client.")
    try:
        result = subprocess.run(
            [client, *command[1:]],
            input=spec,
            capture_output=not shown,
            text=True,
            timeout=None if shown else CLIENT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        cause = f"{command[0]} gave no answer in {CLIENT_SECONDS} s."
        raise RunError(cause, "Look whether the job exists before you submit it again.") from error
    if result.returncode:
        said = (result.stderr or result.stdout or "see above").strip()
        fix = fix or "Mend what it names; --dry-run shows the spec."
        raise RunError(f"{command[0]} exited with code {result.returncode}: {said}", fix)
    return (result.stdout or "").strip()
