"""`mmgrpo setup`: builds a separate Python environment that holds the locked training stack."""

import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

from filelock import FileLock, Timeout

from mmgrpo.errors import InputError
from mmgrpo.files import write_atomically
from mmgrpo.installer.requirements import missing_compilers, require_disk, require_platform
from mmgrpo.installer.steps import run_step
from mmgrpo.settings.installation import STAMP, Installation, default_device, find_stack, fingerprint, stack_homes
from mmgrpo.settings.package_data import DEFAULT_RECIPE, INSTALL_STEPS, PACKAGE, lock_file, pins
from mmgrpo.settings.schema import Device

MAKE_VENV = Path(__file__).with_name("make_venv.sh")
# Python runs this line when it starts. PYTHONPATH may hold packages for the user's own Python, which must not win.
OWN_PACKAGES_FIRST = "import sys; sys.path.sort(key=lambda folder: not folder.startswith(sys.prefix))\n"
# Ray starts its workers with a shell command in which the path of Python is not quoted.
BREAKS_A_SHELL_COMMAND = re.compile(r"""[\s'"`$&|;<>(){}\[\]*?\\]""")


def install_stack(device: Device | None, say: Callable[[str], None], *, vllm: str = "current") -> Path:
    """Installs the training stack unless it is there already, and returns the folder of its environment.

    `device` is cpu or cuda; None means cuda where a GPU is visible. `vllm` is a name or a version from the pins. `say`
    gets the progress, a line at a time. Raises a RunError with the cause and the fix, and changes none of the
    packages of the running environment.
    """
    if device is not None and device not in get_args(Device):
        raise InputError(f"There is no training stack for the device {device!r}.", "Choose cpu or cuda.")
    device = device or default_device()
    vllm_version = _pinned_vllm(vllm)
    stack = _installed(device, vllm_version)
    if stack:
        say(f"The {device} stack is already installed in {stack.folder}")
    else:
        stack = _install_alone(device, vllm_version, say)
    _say_how_to_train(device, say)
    return stack.folder


def _pinned_vllm(name_or_version: str) -> str:
    pinned = pins()["vllm"]
    version = pinned.get(name_or_version, name_or_version)
    if version not in pinned.values():
        choices = ", ".join(f"{name} ({number})" for name, number in pinned.items())
        raise InputError(f"There is no lock for the vLLM {name_or_version!r}.", f"Choose one of: {choices}.")
    return version


def _installed(device: Device, vllm_version: str) -> Installation | None:
    """Returns the stack that runs on this device would use, if it has exactly the pinned versions."""
    stack = find_stack(device)
    if not stack.can_train_on(device):
        return None
    found = {name: version.partition("+")[0] for name, version in stack.versions().items() if version}
    wanted = pins()["stack"] | {"vllm": vllm_version}
    return stack if wanted.items() <= found.items() else None


def _install_alone(device: Device, vllm_version: str, say: Callable[[str], None]) -> Installation:
    """Installs the stack while no other setup of this mmgrpo can."""
    require_platform(device)
    home = _choose_home()
    with _one_at_a_time(home, say):
        # Another setup may have installed it while this one waited.
        stack = _installed(device, vllm_version)
        if stack is None:
            stack = Installation.in_folder(home / device)
            _build(stack, device, vllm_version, say)
    say(f"Installed the {device} stack, with vLLM {vllm_version}, in {stack.folder}")
    return stack


def _choose_home() -> Path:
    """Returns the first of the stacks' homes that can be written to, and that Ray can start workers from."""
    for home in stack_homes():
        if BREAKS_A_SHELL_COMMAND.search(str(home)):
            continue
        with suppress(OSError):
            home.mkdir(parents=True, exist_ok=True)
        if os.access(home, os.W_OK):
            return home
    raise InputError(
        "The training stack needs a writable folder whose path has no spaces, quotes or brackets. "
        f"Setup tried {' and '.join(map(str, stack_homes()))}.",
        "Set XDG_DATA_HOME to such a folder, for this command and for later ones.",
    )


@contextmanager
def _one_at_a_time(home: Path, say: Callable[[str], None]) -> Iterator[None]:
    lock = FileLock(home / "setup.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say("Waiting for another `mmgrpo setup` to finish.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _build(stack: Installation, device: Device, vllm_version: str, say: Callable[[str], None]) -> None:
    """Builds the environment from nothing. It counts as a stack only once the stamp is written, at the very end."""
    flash_attn = _flash_attn_source() if device == "cuda" else "skip"
    log = stack.folder.with_suffix(".log")
    try:
        (stack.folder / STAMP).unlink(missing_ok=True)
        log.unlink(missing_ok=True)
        if stack.folder.exists():
            # The earlier install passed the disk check, and uv's cache still holds most of its files.
            shutil.rmtree(stack.folder)
        else:
            require_disk(stack.folder.parent, device)
        say(f"Installing the {device} stack: several GB, which takes some minutes. Its output goes to {log}")
        _make_venv(stack, log)
        _install_packages(stack, device, vllm_version, flash_attn, log, say)
        _link_mmgrpo(stack)
        write_atomically(stack.folder / STAMP, fingerprint(device, vllm_version))
    except OSError as error:
        cause = f"Can't install the stack in {stack.folder}: {error}"
        raise InputError(cause, "Check the permissions and the free space there, and try again.") from error


def _flash_attn_source() -> str:
    source = os.environ.get("FLASH_ATTN") or "wheel"
    if source not in ("wheel", "source"):
        raise InputError(f"FLASH_ATTN is {source!r}.", "Set it to wheel or source, or unset it.")
    return source


def _make_venv(stack: Installation, log: Path) -> None:
    version = pins()["python"]
    command: list[str | Path] = ["bash", MAKE_VENV, version, stack.folder, stack.folder.with_name(f"python{version}")]
    if platform.python_version().startswith(f"{version}."):
        command.append(sys.executable)
    run_step(f"make an environment with Python {version}", command, log)


def _install_packages(
    stack: Installation, device: Device, vllm_version: str, flash_attn: str, log: Path, say: Callable[[str], None]
) -> None:
    """Runs the steps that also build the images."""
    lock = f"--requirements={lock_file(device, vllm_version)}"
    run_step("install the locked packages", [stack.python, INSTALL_STEPS / "install_locks.py", device, lock], log)
    if device == "cuda":
        say("Installing flash-attn. If it has to be compiled, that can take hours.")
        run_step("install flash-attn", [stack.python, INSTALL_STEPS / "install_flash_attn.py", flash_attn], log)
    say("Checking that the packages can be imported.")
    run_step("import the packages", [stack.python, INSTALL_STEPS / "check_imports.py", device, flash_attn], log)


def _link_mmgrpo(stack: Installation) -> None:
    """Makes the stack import this very mmgrpo, also after an upgrade, and none of the packages beside it."""
    site_packages = Path(stack.import_folders[0])
    (site_packages / "mmgrpo").symlink_to(PACKAGE)
    (site_packages / "mmgrpo.pth").write_text(OWN_PACKAGES_FIRST)


def _say_how_to_train(device: Device, say: Callable[[str], None]) -> None:
    if device == "cuda":
        for compiler in missing_compilers():
            say(f"Warning: {compiler} is not installed. Runs on GPUs need gcc and the CUDA toolkit to compile kernels.")
    say(f"Train on the default job: mmgrpo train --device {device}")
    say(f"Or edit its recipe first: cp {shlex.quote(str(DEFAULT_RECIPE))} recipe.yaml")
    say(f"                          mmgrpo train recipe.yaml --device {device}")
