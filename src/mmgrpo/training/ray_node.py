"""A worker node's part of Ray, until it is ended: python -m ... RANK NODE_ADDRESS HEAD RESOURCES_JSON SCRATCH.

Not `ray start`, whose fixed ports another Ray on the machine may hold, and which probes the network for its address.
"""

import json
import signal
import socket
import sys
import time

from ray._private.node import Node
from ray._private.parameter import RayParams

from mmgrpo.compat import ray_slow_start

RETRY_SECONDS = 0.5


def node_name(rank: int) -> str:
    return f"node {rank}"


def main(rank: str, node_address: str, head: str, resources: str, scratch: str) -> None:
    host, _, port = head.rpartition(":")
    # The leader is still importing the stack. It holds the deadline.
    while not _is_open(host, int(port)):
        time.sleep(RETRY_SECONDS)
    place = {"node_name": node_name(int(rank)), "node_ip_address": node_address, "gcs_address": head}
    ray_slow_start.repair()
    sizes = json.loads(resources)
    Node(RayParams(**place, **sizes, temp_dir=scratch), head=False, shutdown_at_exit=False, spawn_reaper=False)
    while True:
        signal.pause()


def _is_open(host: str, port: int) -> bool:
    with socket.socket() as attempt:
        return attempt.connect_ex((host, port)) == 0


if __name__ == "__main__":
    main(*sys.argv[1:])
