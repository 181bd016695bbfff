"""Installing the training stack, and training."""

from pathlib import Path

from mmgrpo.api.runs import Run
from mmgrpo.api.settings import checked_settings
from mmgrpo.installer.install import install_stack
from mmgrpo.settings.schema import Settings
from mmgrpo.supervisor import train as supervisor
from mmgrpo.wording import Say


def setup(device: str | None = None, *, vllm: str = "current", say: Say = print) -> Path:
    """Installs the locked training stack, unless it is there already, and returns its folder.

    Args:
        device: `cpu` or `cuda`. Without it, `cuda` where a GPU is visible, and `cpu` elsewhere.
        vllm: Which of the pinned vLLMs to install: `current`, `previous` or `legacy`.
        say: Takes each line of progress.

    Raises:
        InputError: This machine can't run the stack.
        RunError: The installation failed.
    """
    checked_device = None if device is None else checked_settings(Settings(), {"device": device}).device
    return install_stack(checked_device, say, vllm=vllm)


def train(settings: Settings, *, say: Say = print) -> Run:
    """Trains up to `settings.steps`, and returns the finished run. A run folder with a checkpoint is resumed.

    For a run in a bucket, the result reads the working folder on this machine, so that nothing has to be downloaded.
    It has no `url`. Use `open_run` to read the bucket.

    Args:
        settings: What `load_settings` returned.
        say: Takes each line of progress.

    Raises:
        InputError: The settings, the data or the machine can't work. A retry won't help.
        Interrupted: The run was asked to stop. Its finished steps are saved, and the same call resumes it.
        RunError: The run failed. Both errors above are kinds of this one.
    """
    settings = checked_settings(settings)
    supervisor.train(settings, say)
    return Run(settings.run_dir)
