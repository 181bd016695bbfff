"""Runs the programs that install the stack, and explains their failures."""

import os
import re
from pathlib import Path

from mmgrpo.errors import InputError, RunError
from mmgrpo.meter import Meter
from mmgrpo.processes.child import Program
from mmgrpo.processes.environment import NOT_INHERITED, PRIVATE
from mmgrpo.settings.installation import Installation

# Our own steps end their output with these two lines when they know what is wrong.
CAUSE_AND_FIX = re.compile(r"^Error: (.+)\nFix: (.+)\Z", re.MULTILINE)
UV_ERROR = re.compile(r"^\s*(?:error:|\N{MULTIPLICATION SIGN}) (.+)", re.MULTILINE | re.DOTALL)
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
DOWNLOAD_FAILED = re.compile(r"Failed to (download|fetch)|Request failed|not found in the (package registry|cache)")
MAX_CAUSE_LENGTH = 600
LOOK_SECONDS = 0.5


def run_step(action: str, command: list[str | Path], log: Path) -> None:
    """Runs a command with its output in `log`, and raises a RunError if it fails.

    `action` completes the sentence "Setup could not ...".
    """
    # These variables are for the user's own Python. The keeper needs them, and the stack's Python must not see them.
    without_users_python = ["env", "-u", "PYTHONPATH", "-u", "PYTHONHOME", "-u", "PYTHONSAFEPATH"]
    with Program(action, [*without_users_python, *map(str, command)], log, uv_environment()) as program:
        with Meter(f"Waiting to {action}") as meter:
            while program.wait(LOOK_SECONDS) is None:
                meter.show_waiting()
        if program.exit_code() != 0:
            raise _failure(action, program)


def _find_uv() -> str:
    """Returns the path of the uv program that was installed with mmgrpo."""
    beside_python = Installation.running().scripts / "uv"
    if beside_python.exists():
        return str(beside_python)
    try:
        # Imported here, since the images have only the program.
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        cause = "uv, which installs the training stack and the requirements, is missing from this environment."
        raise InputError(cause, "Install mmgrpo with its dependencies, or run `pip install uv`.") from None


def uv_environment() -> dict[str, str]:
    """Returns the variables for running uv. Its path is in `UV`."""
    environ = {"UV_SYSTEM_CERTS": "1"} | {
        name: value for name, value in os.environ.items() if name not in NOT_INHERITED
    }
    # Within the user's project, uv would apply that project's overrides and indexes to our locks.
    return environ | PRIVATE | {"UV": _find_uv(), "UV_WORKING_DIR": "/"}


def _failure(action: str, program: Program) -> RunError:
    output = "\n".join(program.tail())
    explained = CAUSE_AND_FIX.search(output)
    if explained:
        return RunError(explained[1], explained[2])
    uv_error = UV_ERROR.search(output)
    reason = " ".join(uv_error[1].split())[:MAX_CAUSE_LENGTH] if uv_error else program.last_error()
    cause = f"Setup could not {action}: {reason}"
    if DISK_FULL.search(output):
        return InputError(cause, "Free some space there, or set UV_CACHE_DIR and TMPDIR to folders on a larger disk.")
    if "Hash mismatch" in output:
        return RunError(cause, "Run `uv cache clean` and try again. If it stays, your package index has other files.")
    if DOWNLOAD_FAILED.search(reason):
        fix = "Check the network and try again; finished downloads are kept. For a mirror, set UV_DEFAULT_INDEX."
        return RunError(cause, fix)
    return RunError(cause, f"Read {program.log}, fix the cause and try again.")
