"""Starts the gateway, the runner and the trainer, watches them, and ends them together."""

import math
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from mmgrpo.errors import Breakdown, InputError, Interrupted, RunError, error_from
from mmgrpo.inputs.origins import wandb_variables
from mmgrpo.processes.child import Child
from mmgrpo.processes.environment import interface_variables, on_foreign_ray, training_environment
from mmgrpo.rollout.job import KEY_VARIABLE, Job, RayPlace
from mmgrpo.run.events import AlarmRaised, Channel, Note, PhaseBegan, RolloutsCounted, StepFinished, TrainerFailed
from mmgrpo.run.folder import RunFolder
from mmgrpo.run.phases import Phase
from mmgrpo.settings.placement import Placement
from mmgrpo.settings.plan import Plan
from mmgrpo.supervisor.meters import RunMeters
from mmgrpo.supervisor.nodes.leader import NODE_LOST, Workers
from mmgrpo.supervisor.progress import Progress
from mmgrpo.supervisor.stack import Stack
from mmgrpo.supervisor.stop_signals import StopRequest, interruption
from mmgrpo.supervisor.watch.evidence import keep_evidence, keep_ray_logs
from mmgrpo.supervisor.watch.vitals import Vitals

POLL_SECONDS = 0.2
# How often the children's descendants are searched for vital processes.
LOOK_SECONDS = 2.0
# A process that dies at start-up has usually met an error. The trainer gets this long to report that error.
TRAINER_REPORT_SECONDS = 5.0
BACKLOG = 4096


def supervise(
    plan: Plan,
    model_path: Path,
    samples_file: Path,
    scratch: Path,
    progress: Progress,
    say: Callable[[str], None],
    workers: Workers | None = None,
) -> None:
    """Runs the stack once. Returns when the model is exported, and raises a RunError otherwise.

    No process is left either way.
    """
    logs = RunFolder(plan.settings.run_dir).logs
    workers = workers or Workers(plan, Placement())
    stop = progress.stop
    with stop.listening(), ExitStack() as running:
        channel = Channel(scratch)
        stack = _start_stack(running, plan, model_path, samples_file, scratch, workers)
        try:
            workers.start_ray(stack.environ.get("RAY_AUTH_TOKEN", ""))
            with closing(RunMeters(progress, plan.settings.steps, say)) as meters:
                _Watch(stack.children, workers, channel, progress, say).until_finished(stop, meters)
        except RunError as error:
            if not isinstance(error, Interrupted):
                progress.begin_stopping(error)
                workers.end_ray(breakdown=error.cause)
                keep_evidence(error, stack.children[::-1], scratch, logs)
            keep_ray_logs(scratch, logs)
            running.close()
            # A request that came while the stack was being taken down must not be lost to a restart.
            if stop.made and (isinstance(error, Breakdown) or error.kind == NODE_LOST):
                raise interruption() from error
            raise


def _start_stack(
    running: ExitStack, plan: Plan, model_path: Path, samples_file: Path, scratch: Path, workers: Workers
) -> Stack:
    """The trainer is the last of the stack's children."""
    folder = RunFolder(plan.settings.run_dir)
    environ = training_environment(plan.settings.device, model_path, scratch, plan.gpus_per_node)
    environ |= {"TENSORBOARD_DIR": str(folder.tensorboard), "WANDB_DIR": str(folder.logs)}
    environ |= wandb_variables(folder)
    environ, ray_place = _place_ray(environ, workers)
    job_file = scratch / "job.json"
    # The gateway inherits this socket, so that nothing can take its port, and early requests wait in the queue.
    with socket.create_server(("127.0.0.1", 0), backlog=BACKLOG) as listener:
        gateway_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        Job(plan, model_path, samples_file, gateway_url, scratch, ray_place).write(job_file)
        forks = plan.settings.fork_workers and not workers.placement.foreign_ray
        stack = Stack(running, environ, scratch, folder.logs, forks)
        stack.environ[KEY_VARIABLE] = secrets.token_urlsafe(32)
        stack.start("gateway", ["mmgrpo.rollout.gateway", str(job_file), str(listener.fileno())], [listener.fileno()])
    runner = "mmgrpo.rollout.controller" if plan.settings.agent else "mmgrpo.rollout.runner"
    stack.start("runner", [runner, str(job_file)])
    stack.start("trainer", ["mmgrpo.training.trainer_process", str(job_file)])
    return stack


def _place_ray(environ: dict[str, str], workers: Workers) -> tuple[dict[str, str], RayPlace]:
    """Returns the children's environment for the Ray that the run uses, and where that Ray is."""
    if workers.placement.foreign_ray:
        environ, passed_on = on_foreign_ray(environ)
        return environ, RayPlace(head=workers.placement.foreign_ray, foreign_variables=passed_on)
    place = workers.ray_place()
    if place.head:
        environ = environ | interface_variables(place.node_address)
    return environ, place


class _Watch:
    """Follows a running stack: the trainer's events, the deaths of processes, stalls and requests to stop."""

    def __init__(
        self, children: list[Child], workers: Workers, channel: Channel, progress: Progress, say: Callable[[str], None]
    ) -> None:
        self._children = children
        self._trainer = children[-1]
        self._workers = workers
        self._channel = channel
        self._progress = progress
        self._say = say
        self._vitals = Vitals()
        self._looked_at = 0.0

    def until_finished(self, stop: StopRequest, meters: RunMeters) -> None:
        while True:
            # This is read before the events, so that no last event of a trainer that has ended is missed.
            trainer_exit_code = self._trainer.exit_code()
            reported = self._handle_events()
            if trainer_exit_code == 0:
                return
            if isinstance(reported, Interrupted | InputError):
                raise reported
            # A dead process explains whatever error the trainer met because of it.
            error = self._find_death(reported, trainer_exit_code) or reported
            if error:
                raise error
            self._handle_stop_request(stop)
            self._progress.require_movement()
            meters.refresh()
            time.sleep(POLL_SECONDS)

    def _handle_stop_request(self, stop: StopRequest) -> None:
        if self._workers.stop_asked() or self._progress.stop_is_asked():
            stop.make()
        if not stop.made:
            return
        if stop.overdue or not self._progress.has_unsaved_work:
            raise interruption()
        if not self._channel.stop_requested():
            self._channel.request_stop()
            self._say("Stopping once the finished steps are saved. Ctrl-C again leaves at once.")

    def _find_death(self, reported: RunError | None, trainer_exit_code: int | None) -> RunError | None:
        if reported:
            time.sleep(POLL_SECONDS)  # A keeper takes a moment to end after its child.
        if not self._is_exporting():
            self._workers.require_all()
        for child in self._children[:-1]:
            if child.exit_code() is not None:
                return child.death()
        if trainer_exit_code is not None:
            return None if reported else self._trainer.death()
        name = self._dead_vital_process()
        return self._explain_death(name, reported) if name else None

    def _dead_vital_process(self) -> str | None:
        if time.monotonic() - self._looked_at > LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self._vitals.find_among([process for child in self._children for process in child.processes()])
        name = self._vitals.dead()
        if name is None and not self._is_exporting():
            return self._workers.dead_process()
        return name

    def _explain_death(self, name: str, reported: RunError | None) -> RunError | None:
        """Returns the error for the death of the vital process `name`, or None if it only followed another event."""
        # The keeper of a dead trainer ends Ray before it ends itself.
        may_follow_trainer = self._progress.phase == Phase.STARTING or name.startswith("Ray")
        if self._trainer.wait(TRAINER_REPORT_SECONDS if may_follow_trainer else POLL_SECONDS) is not None:
            return None
        reported = reported or self._handle_events()
        if self._is_exporting() or (reported and self._progress.phase == Phase.STARTING):
            self._vitals = Vitals()
            return reported
        return Breakdown(
            f"{name} died after step {self._progress.step}.",
            f"Read the end of {self._trainer.log}. If no error is there, it was killed, most often for lack of RAM.",
            kind="process-died",
        )

    def _is_exporting(self) -> bool:
        """The export needs neither Ray nor the other nodes."""
        return self._progress.phase == Phase.EXPORTING

    def _handle_events(self) -> RunError | None:
        """Acts on the trainer's new events. Returns the error that it has reported, if any."""
        for event in self._channel.new_events():
            match event:
                case PhaseBegan():
                    self._begin(event.phase)
                case RolloutsCounted():
                    self._progress.count_rollouts(event.done, event.total)
                case StepFinished():
                    self._say(self._progress.finish_step(event.line))
                case AlarmRaised():
                    self._say(self._progress.record_alarm(event.id, event.cause, event.fix))
                case Note():
                    self._say(event.text)
                case TrainerFailed():
                    return error_from(event.error)
        return None

    def _begin(self, phase: Phase) -> None:
        self._progress.begin(phase)
        if phase == Phase.EXPORTING:  # Ray is about to shut down, so its processes may end from now on.
            self._vitals = Vitals()
            self._looked_at = math.inf
            self._workers.end_ray()
