"""Containers as the nodes of one run, on a network that has no way out."""

import os
from contextlib import contextmanager

from mmgrpo.run.folder import RunFolder
from tests.support import run, wait_for

RUN_SECONDS = 600


class Nodes:
    def __init__(self, image, storage, cache):
        self.network = f"mmgrpo-test-{os.getpid()}"
        self.folder = RunFolder(storage / "run")
        self._image, self._mounts = image, [f"--volume={storage}:/storage", f"--volume={cache}:/cache/.cache"]
        self._started = set()

    def name(self, rank):
        return f"{self.network}-{rank}"

    def start(self, rank, *command, **variables):
        self.remove(rank)
        options = [f"--name={self.name(rank)}", f"--hostname={self.name(rank)}", f"--network={self.network}"]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        self._started.add(rank)
        run("docker", "run", "--detach", "--shm-size=2g", *self._mounts, *options, self._image, *command, check=True)

    def train(self, *arguments, **variables):
        variables |= {"MMGRPO_NODES": 2, "MMGRPO_LEADER_ADDRESS": self.name(0), "MMGRPO_RUN_DIR": "/storage/run"}
        for rank in (1, 0):
            self.start(rank, "train", *arguments, MMGRPO_NODE_RANK=rank, **variables)

    def wait_for_step(self, step):
        def reached():
            running = run("docker", "inspect", "--format={{.State.Running}}", self.name(0)).stdout.strip()
            assert running == "true", self.output(0)
            return any(line["step"] >= step for line in self.folder.metrics.read())

        wait_for(reached, RUN_SECONDS, pause=0.5)

    def exit_code(self, rank, seconds=RUN_SECONDS):
        return int(run("docker", "wait", self.name(rank), timeout=seconds, check=True).stdout)

    def output(self, rank):
        return run("docker", "logs", self.name(rank)).stdout

    def remove(self, *ranks):
        for rank in ranks or list(self._started):
            run("docker", "rm", "--force", "--volumes", self.name(rank))


@contextmanager
def nodes_on_a_network(image, storage, cache):
    nodes = Nodes(image, storage, cache)
    run("docker", "network", "create", "--internal", nodes.network, check=True)
    try:
        yield nodes
    finally:
        nodes.remove()
        run("docker", "network", "rm", nodes.network)
