"""Starts the gateway, the runner and the trainer, watches them, and ends them together."""

import secrets
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from mmgrpo.errors import ERROR_BY_EXIT_CODE, RunError
from mmgrpo.rollout.job import KEY_VARIABLE, Job
from mmgrpo.run.environment import stack_environment
from mmgrpo.run.events import Channel
from mmgrpo.run.folder import RunFolder
from mmgrpo.run.processes import Child
from mmgrpo.run.progress import Progress
from mmgrpo.run.stop_signals import StopRequest, interruption
from mmgrpo.settings.plan import Plan

POLL_SECONDS = 0.2
BACKLOG = 4096


def supervise(
    plan: Plan,
    model_path: Path,
    samples_file: Path,
    scratch: Path,
    progress: Progress,
    say: Callable[[str], None],
) -> None:
    """Returns once the model is exported; raises otherwise. No process is left either way."""
    folder = RunFolder(plan.settings.run_dir)
    stop = StopRequest(plan.settings.stop_grace_seconds)
    # Bound here and handed over, so that nothing can take the port, and early requests wait in its queue.
    with (
        stop.listening(),
        socket.create_server(("127.0.0.1", 0), backlog=BACKLOG) as listener,
        ExitStack() as stack,
    ):
        job_file = scratch / "job.json"
        Job(plan, model_path, samples_file, f"http://127.0.0.1:{listener.getsockname()[1]}", scratch).write(job_file)
        channel = Channel(scratch)
        environ = stack_environment(plan.settings.device, scratch) | {
            KEY_VARIABLE: secrets.token_urlsafe(32),
            "HF_HUB_OFFLINE": "1",
            "TENSORBOARD_DIR": str(folder.tensorboard),
            "WANDB_DIR": str(folder.logs),
        }

        def start(name: str, module: str, *fds: int) -> Child:
            command = [module, str(job_file), *map(str, fds)]
            return stack.enter_context(Child(name, command, folder.logs / f"{name}.log", environ, fds))

        gateway = start("gateway", "mmgrpo.rollout.gateway", listener.fileno())
        listener.close()
        runner = start("runner", "mmgrpo.rollout.controller" if plan.settings.agent else "mmgrpo.rollout.runner")
        trainer = start("trainer", "mmgrpo.run.trainer_process")
        try:
            _watch(trainer, [gateway, runner], channel, stop, progress, say)
        except RunError:
            _keep_ray_logs(scratch, folder)
            raise


def _watch(
    trainer: Child,
    services: list[Child],
    channel: Channel,
    stop: StopRequest,
    progress: Progress,
    say: Callable[[str], None],
) -> None:
    while True:
        # Read before the events, so that none is missed of a trainer that has ended.
        dead = [child for child in (*services, trainer) if child.exit_code() is not None]
        failure = _relay(channel, progress, say)
        if trainer in dead and trainer.exit_code() == 0:
            return
        if failure and all(service.exit_code() is None for service in services):
            raise failure
        if stop.made and (dead or stop.overdue or not progress.has_unsaved_work):
            raise interruption()
        if dead:
            raise dead[0].death()
        if stop.made and not channel.stop_requested():
            say("Stopping once this step is saved. Ctrl-C again leaves at once.")
            channel.request_stop()
        progress.require_movement()
        time.sleep(POLL_SECONDS)


def _relay(channel: Channel, progress: Progress, say: Callable[[str], None]) -> RunError | None:
    for kind, content in channel.receive():
        if kind == "phase":
            progress.begin(content)
        elif kind == "step":
            say(progress.finish_step(content))
        elif kind == "note":
            say(content)
        else:
            exit_code, cause, fix = content
            return ERROR_BY_EXIT_CODE[exit_code](cause, fix)
    return None


def _keep_ray_logs(scratch: Path, folder: RunFolder) -> None:
    for log in (scratch / "session_latest" / "logs").glob("*.*"):
        try:
            (folder.logs / "ray").mkdir(exist_ok=True)
            shutil.copy(log, folder.logs / "ray")
        except OSError:
            return  # a full disk must not hide the error that brought us here
