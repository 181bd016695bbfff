import json
import re
import time

import pytest
import yaml

from mmgrpo.diagnosis.of_a_run import diagnose
from mmgrpo.supervisor.nodes.link import SILENT_SECONDS
from tests.cloud.specs import spec, start_in
from tests.containers.images import BUILD_SECONDS
from tests.containers.nodes import RUN_SECONDS, nodes_on_a_network
from tests.stack.breaking import last_step
from tests.stack.runs import GAP_LIMIT
from tests.support import run, wait_for

pytestmark = [pytest.mark.containers, pytest.mark.stack, pytest.mark.timeout(2 * BUILD_SECONDS)]
SMALL = ("--val-size=8", "--save-every=2")
# To take the stacks, to end the processes and to write the report.
ENDING_SECONDS = 60


@pytest.fixture
def nodes(image, cache, tmp_path):
    with nodes_on_a_network(image, tmp_path, cache) as nodes:
        yield nodes


def assert_trained_as_two(nodes, steps):
    lines = nodes.folder.metrics.read()
    assert [line["step"] for line in lines] == list(range(steps + 1))
    print("largest logprob_gap", gap := max(line["logprob_gap"] for line in lines[1:]))
    assert gap < GAP_LIMIT
    assert any(line["weights_updated"] for line in lines[1:])
    sealed = json.loads((nodes.folder.checkpoints.newest_complete().shards.parent / "complete.json").read_text())[
        "files"
    ]
    assert {f"actor/{kind}_world_size_2_rank_{rank}.pt" for kind in ("model", "optim") for rank in (0, 1)} <= {*sealed}
    assert (nodes.folder.model / "model.safetensors").exists()


def titles_on(nodes, rank):
    return run("docker", "top", nodes.name(rank), "-o", "pid,args", check=True).stdout


@pytest.mark.drill
def test_two_nodes_train_one_model(nodes):
    nodes.train("--steps=2", *SMALL)
    assert (nodes.exit_code(0), nodes.exit_code(1, ENDING_SECONDS)) == (0, 0), nodes.output(0)
    assert_trained_as_two(nodes, 2)


@pytest.mark.drill
def test_a_run_ends_when_a_node_is_killed_and_resumes(nodes):
    nodes.train("--steps=100", *SMALL)
    nodes.wait_for_step(3)
    for rank in (0, 1):
        titles = titles_on(nodes, rank)
        assert (titles.count("ray::WorkerDict"), titles.count("VLLM::EngineCore")) == (1, 1)
    run("docker", "kill", nodes.name(1), check=True)
    killed_at = time.monotonic()
    assert nodes.exit_code(0, SILENT_SECONDS + ENDING_SECONDS) == 1
    print(f"the leader ended {time.monotonic() - killed_at:.1f} s after the kill")
    assert f"The run lost node 1 ({nodes.name(1)})" in nodes.output(0)
    assert diagnose(nodes.folder.path)[0].id == "node-lost"

    saved = nodes.folder.checkpoints.newest_complete().step
    nodes.train(f"--steps={saved + 3}", *SMALL)
    assert (nodes.exit_code(0), nodes.exit_code(1, ENDING_SECONDS)) == (0, 0), nodes.output(0)
    assert f"Resuming from step {saved}" in nodes.output(0)
    assert_trained_as_two(nodes, saved + 3)
    nodes.train(f"--steps={saved + 3}", *SMALL)
    assert (nodes.exit_code(0, 120), nodes.exit_code(1, ENDING_SECONDS)) == (0, 0)


@pytest.mark.drill
def test_a_leader_alone_names_the_missing_node(nodes):
    place = {"MMGRPO_NODE_RANK": 0, "MMGRPO_LEADER_ADDRESS": nodes.name(0), "MMGRPO_JOIN_TIMEOUT_SECONDS": 1}
    nodes.start(0, "--nodes=2", "--run-dir=/storage/run", "--train-size=8", *SMALL, **place)
    assert nodes.exit_code(0, 120) == 1
    assert f"node 1 had not joined at {nodes.name(0)}:6390" in nodes.output(0)
    assert diagnose(nodes.folder.path)[0].id == "node-missing"


@pytest.mark.drill
def test_a_workers_dead_engine_restarts_both_its_sigterm_saves_and_its_silence_ends_the_run(nodes):
    arguments = ("--steps=200", "--val-size=8", "--save-every=3")
    nodes.train(*arguments, MMGRPO_LEARNING_RATE=2e-5)
    nodes.wait_for_step(4)
    run("kill", "-KILL", re.search(r"(\d+) +VLLM::EngineCore", titles_on(nodes, 1))[1], check=True)
    wait_for(lambda: "Restarting from step" in nodes.output(0), 200, pause=1)
    assert re.search(r"on node 1 \(.*\) died|rollouts failed|trainer failed", nodes.output(0))
    assert list(nodes.folder.logs.glob("node-1/breakdown-*/stacks.txt"))
    nodes.wait_for_step(last_step(nodes.folder) + 2)

    run("docker", "stop", "--time=120", nodes.name(1), timeout=150, check=True)
    assert (nodes.exit_code(0, ENDING_SECONDS), nodes.exit_code(1)) == (75, 75)
    assert nodes.folder.checkpoints.newest_complete().step == last_step(nodes.folder)
    print(nodes.output(0))

    nodes.train(*arguments, MMGRPO_LEARNING_RATE=2e-5)
    nodes.wait_for_step(last_step(nodes.folder) + 1)
    run("docker", "pause", nodes.name(1), check=True)
    paused_at = time.monotonic()
    assert nodes.exit_code(0, SILENT_SECONDS + ENDING_SECONDS) == 1
    print(f"the leader ended {time.monotonic() - paused_at:.1f} s after the pause")
    assert "it has been silent" in nodes.output(0)
    run("docker", "unpause", nodes.name(1), check=True)
    assert nodes.exit_code(1, 2 * ENDING_SECONDS) == 1


# As KubeRay starts it, but for the API server, which would look up cloud metadata.
RAY_START = "from mmgrpo.compat import ray_api_server as a; a.repair(); from ray.scripts.scripts import main; main()"


@pytest.mark.drill
def test_the_rayjobs_command_attaches_to_a_ray_that_is_up_and_its_hook_saves(nodes, tmp_path):
    settings = {"device": "cpu", "nodes": 2, "run_dir": "/storage/run", "val_size": 8, "steps": 200, "save_every": 0}
    text = spec("rayjob", settings=settings | {"learning_rate": 2e-5})
    start, head = start_in("rayjob", text, tmp_path), yaml.safe_load(text)["spec"]["rayClusterSpec"]["headGroupSpec"]
    variables = start.variables | {"XDG_CACHE_HOME": "/cache/.cache", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "t"}
    options = " ".join(f"--{name}={value}" for name, value in head["rayStartParams"].items())
    for rank, role in enumerate(("--head --include-dashboard=false", f"--address={nodes.name(0)}:6379")):
        ray = f"python -c '{RAY_START}' start --block {role} {options} --node-ip-address=$(hostname -i)"
        nodes.start(rank, "sh", "-c", ray, **variables)
        wait_for(lambda rank=rank: "Ray runtime started" in nodes.output(rank), 120, pause=1)
    address = run("docker", "exec", nodes.name(0), "hostname", "-i", check=True).stdout.strip()
    on_head = ("docker", "exec", f"--env=RAY_ADDRESS={address}:6379")
    script = f"{' '.join(start.command)} >/storage/output 2>&1; echo $? >/storage/code"
    run(*on_head, "--detach", nodes.name(0), "sh", "-c", script, check=True)
    wait_for(lambda: (tmp_path / "code").exists() or last_step(nodes.folder) >= 2, RUN_SECONDS, pause=1)
    hook = head["template"]["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    stopped = run("docker", "exec", nodes.name(1), *hook, timeout=150).stdout
    assert "The run has stopped" in stopped, (tmp_path / "output").read_text()
    assert wait_for(lambda: (tmp_path / "code").exists() and (tmp_path / "code").read_text(), 60) == "75\n"

    steps = nodes.folder.checkpoints.newest_complete().step + 2
    run(*on_head, nodes.name(0), *start.command, f"--steps={steps}", timeout=RUN_SECONDS, check=True)
    assert_trained_as_two(nodes, steps)
