"""Which of a run's nodes this one is, by our variables or by the platform's own."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from mmgrpo.errors import InputError

RANK, LEADER, PORT, ATTACH = "MMGRPO_NODE_RANK", "MMGRPO_LEADER_ADDRESS", "MMGRPO_LEADER_PORT", "MMGRPO_ATTACH_RAY"
PLACEMENT_VARIABLES = (RANK, LEADER, PORT, ATTACH)
# SkyPilot's own Ray holds 6380, 8076 and 8266.
USUAL_PORT = 6390
# Slurm's jobs can share a machine's network, so each gets ports of its own, below the ephemeral ones.
SLURM_PORTS = range(20000, 30000, 2)


@dataclass(frozen=True)
class Placement:
    rank: int = 0
    leader: str = "127.0.0.1"
    port: int = USUAL_PORT
    """Where the leader waits for the others. Ray's control store takes the next one."""
    hosts: tuple[str, ...] = ()
    """By rank, where the platform tells."""
    foreign_ray: str | None = None
    """The address of a Ray that is already up on all nodes."""

    @property
    def meeting_point(self) -> str:
        return f"{self.leader}:{self.port}"

    def name_of(self, rank: int) -> str:
        return f"node {rank} ({self.hosts[rank]})" if rank < len(self.hosts) else f"node {rank}"


def find_placement(nodes: int, environ: Mapping[str, str] = os.environ) -> Placement:
    given = {name: value.strip() for name, value in environ.items() if value.strip()}
    if given.get(ATTACH, "0").lower() not in ("0", "false", "no", "off"):
        return Placement(foreign_ray=_ray_address(given))
    if nodes == 1:
        if given.get(RANK, "0") != "0":
            raise InputError(f"{RANK} is {given[RANK]}, but nodes is 1.", "Set MMGRPO_NODES alike on all nodes.")
        return Placement()
    hosts, port = _hosts(given), USUAL_PORT
    if hosts and len(hosts) != nodes and RANK not in given:
        raise InputError(f"nodes is {nodes}, but the platform gave this job {len(hosts)}.", "Make the two agree.")
    if given.get("SLURM_JOB_ID", "").isdecimal():
        port = SLURM_PORTS[int(given["SLURM_JOB_ID"]) % len(SLURM_PORTS)]
    ranks = (RANK, "SKYPILOT_NODE_RANK", "SLURM_NODEID", "JOB_COMPLETION_INDEX")
    rank_variable, leader = next(filter(given.__contains__, ranks), None), given.get(LEADER) or next(iter(hosts), None)
    if not rank_variable or not leader:
        raise InputError(
            f"nodes is {nodes}, but nothing says {'where the leader is' if rank_variable else 'which one this is'}.",
            f"On each node set {RANK}, counting from 0, and {LEADER}, the address of node 0.",
        )
    if not re.fullmatch(r"\w[\w.-]*", leader):
        raise InputError(
            f"The leader's address is {leader!r}.", f"Give a name or an IPv4 address; {PORT} has the port."
        )
    return Placement(
        _number(given, rank_variable, range(nodes)),
        leader,
        _number(given, PORT, range(1024, 65535)) if PORT in given else port,
        hosts,
    )


def slurm_hosts(node_list: str) -> tuple[str, ...]:
    """`gpu[01-03,7],head` written out. scontrol, which could do it, is not in the container."""
    hosts = []
    for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", node_list):
        names = [""]
        for text, spans in re.findall(r"([^\[]*)(?:\[([\d,-]+)\])?", entry):
            numbers = [
                str(number).zfill(len(first))
                for first, last in re.findall(r"(\d+)(?:-(\d+))?", spans)
                for number in range(int(first), int(last or first) + 1)
            ]
            names = [name + text + number for name in names for number in numbers or [""]]
        hosts += names
    return tuple(hosts)


def _hosts(given: Mapping[str, str]) -> tuple[str, ...]:
    if addresses := given.get("SKYPILOT_NODE_IPS"):
        return tuple(addresses.split())
    return slurm_hosts(given.get("SLURM_STEP_NODELIST") or given.get("SLURM_JOB_NODELIST", ""))


def _number(given: Mapping[str, str], name: str, allowed: range) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", given[name]) or int(given[name]) not in allowed:
        raise InputError(f"{name} is {given[name]!r}.", f"Make it a number from {allowed[0]} to {allowed[-1]}.")
    return int(given[name])


def _ray_address(given: Mapping[str, str]) -> str:
    # Never `auto`, which takes whichever Ray it finds on the machine.
    if not re.fullmatch(r"[\w.-]+:\d+", address := given.get("RAY_ADDRESS", "")):
        raise InputError(
            f"{ATTACH} is set, but RAY_ADDRESS is {address!r}.",
            "Set RAY_ADDRESS to the HOST:PORT of the Ray's control store, and start the run on one of its nodes.",
        )
    return address
