"""Real runs, broken from outside. scripts/drill runs them all, and prints a table."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from mmgrpo.run.folder import RunFolder
from mmgrpo.supervisor.watch.vitals import is_alive
from tests.run.folders import overwrite
from tests.stack.breaking import (
    VARIABLES,
    Script,
    assert_as_if_unbroken,
    assert_nothing_left,
    kill_everything,
    last_step,
    record,
    rows_seen,
    signalling,
    small_run,
)
from tests.stack.runs import RUN_SECONDS
from tests.support import MMGRPO, ROOT, run, wait_for

pytestmark = [pytest.mark.stack, pytest.mark.breakdown, pytest.mark.timeout(4 * RUN_SECONDS)]
NOTICE_SECONDS = 10
IN_A_THREAD = """
import sys
from concurrent.futures import ThreadPoolExecutor
from mmgrpo.settings.load import load_settings
from mmgrpo.supervisor.train import train
settings = load_settings(flags={"device": "cpu", "run_dir": sys.argv[1], "steps": 99, "train_size": 40, "val_size": 4})
with ThreadPoolExecutor() as pool:
    error = pool.submit(train, settings, lambda line: print(line, flush=True)).exception()
print(error)
sys.exit(error.exit_code)
"""


def loading(module):
    """The variables that make each of verl's processes import the module."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "VERL_USE_EXTERNAL_MODULES": module}


def diagnosis(folder):
    return [found["id"] for found in json.loads(run(MMGRPO, "diagnose", folder.path, "--json", check=True).stdout)]


def state(folder):
    return json.loads(run(MMGRPO, "status", folder.path, "--json", check=True).stdout)["state"]


def assert_restarted_from(script, name, cause, within=NOTICE_SECONDS):
    fault = script.injected[name]
    assert cause in fault["cause"]
    assert fault["noticed"] < within
    record(name, fault["noticed"], fault["lost"], "restarts by itself")


def test_a_dead_engine_then_sigterm_then_a_truncated_and_a_damaged_shard(tmp_path):
    script = Script(
        ("SIGKILL of vLLM's engine", 3, signalling("engine")),
        ("SIGTERM", 5, lambda supervisor, _: supervisor.terminate()),
    )
    first = small_run(tmp_path / "run", "--steps=16", "--save-every=2", meanwhile=script, MMGRPO_KEEP_CHECKPOINTS="3")
    folder, asked = first.folder, script.injected["SIGTERM"]
    assert first.exit_code == 75, first.output
    assert_restarted_from(script, "SIGKILL of vLLM's engine", "vLLM's engine died")
    assert diagnosis(folder) == ["process-died"]
    (stacks,) = folder.logs.glob("breakdown-*/stacks.txt")
    assert all(name in stacks.read_text() for name in ("trainer_process.py", "gateway.py", "default_worker.py"))
    newest, damaged, earlier = folder.checkpoints.complete()
    assert newest.step == last_step(folder) >= asked["step"]
    record("SIGTERM", first.ended_at - asked["at"], 0, "saves and exits 75; resumes")

    os.truncate(next(newest.shards.glob("optim*.pt")), 1000)
    overwrite(next(damaged.shards.glob("model*.pt")))
    second = small_run(folder.path, "--steps=16", "--save-every=2")
    assert second.exit_code == 0, second.output
    assert f"step {newest.step} is damaged" in second.output
    assert f"step {damaged.step} is damaged" in second.output
    assert f"Resuming from step {earlier.step}" in second.output
    record("two damaged checkpoints", None, newest.step - earlier.step, "resumes from the checkpoint before them")
    assert_as_if_unbroken(folder, 16)
    assert_nothing_left(first, second)

    import torch

    # Adam counts its own updates, so a fresh optimizer would show here.
    optimizer = torch.load(next(folder.checkpoints.newest_complete().shards.glob("optim*.pt")), weights_only=False)
    assert {int(moments["step"]) for moments in optimizer["state"].values()} == {16}


@pytest.mark.drill
def test_dead_and_stopped_processes_then_the_end_of_everything(tmp_path):
    def during_the_next_save(supervisor, observed):
        def saving():
            folders = observed.folder.checkpoints.path.iterdir()
            return any(any(folder.glob("actor/*.pt")) and not (folder / "complete.json").exists() for folder in folders)

        wait_for(saving, 60, pause=0.002)
        kill_everything(supervisor)

    script = Script(
        ("SIGKILL of the actor", 2, signalling("actor")),
        ("SIGKILL of the gateway", 4, signalling("gateway")),
        ("SIGKILL of the runner", 6, signalling("runner")),
        # At least two steps after the last restart, or no deadline has been learnt yet.
        ("SIGSTOP of vLLM's engine", 9, signalling("engine", signal.SIGSTOP)),
        ("everything", 11, during_the_next_save),
    )
    arguments = [tmp_path / "run", "--steps=24", "--save-every=2"]
    first = small_run(*arguments, meanwhile=script, seconds=2 * RUN_SECONDS)
    folder = first.folder
    assert first.exit_code == -signal.SIGKILL, first.output
    for name in ("actor", "gateway", "runner"):
        assert_restarted_from(script, f"SIGKILL of the {name}", f"The {name} ")
    assert_restarted_from(script, "SIGSTOP of vLLM's engine", "made no progress for 90 s", within=90 + NOTICE_SECONDS)
    assert "(stopped): VLLM::EngineCore" in max(folder.logs.glob("breakdown-*/stacks.txt")).read_text()
    assert (state(folder), diagnosis(folder)[0]) == ("killed", "killed")
    # Steps are so short that the kill may hit a later save than the next one.
    saved = folder.checkpoints.newest_complete().step
    assert saved >= 10
    assert (folder.checkpoints.path / f"global_step_{saved + 2}").exists()
    assert first.new_shared_files
    record("SIGKILL of everything during a save", None, 2, "resumes at the next start")

    script = Script(("supervisor", saved + 3, lambda supervisor, _: supervisor.kill()))
    second = small_run(*arguments, meanwhile=script)
    assert f"Resuming from step {saved}" in second.output
    wait_for(lambda: not any(map(is_alive, second.processes)), NOTICE_SECONDS)
    lost = last_step(folder) - folder.checkpoints.newest_complete().step
    record(
        "SIGKILL of the supervisor",
        time.time() - script.injected["supervisor"]["at"],
        lost,
        "resumes at the next start",
    )
    assert_nothing_left(first, second)

    third = small_run(*arguments)
    assert third.exit_code == 0, third.output
    assert_as_if_unbroken(folder, 24)
    assert_nothing_left(third)


@pytest.mark.drill
def test_a_thread_without_a_stdout_then_a_hangup_then_lost_weights(tmp_path):
    folder = RunFolder(tmp_path / "run")
    command = [sys.executable, "-c", IN_A_THREAD, folder.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | VARIABLES) as program:
        try:
            program.stdout.close()
            wait_for(lambda: last_step(folder) >= 2 or program.poll() is not None, RUN_SECONDS)
            run(MMGRPO, "stop", folder.path, timeout=200, check=True)
            assert program.wait(60) == 75
        finally:
            program.kill()
    stopped_at = folder.checkpoints.newest_complete().step
    assert stopped_at == last_step(folder)

    script = Script(("SIGHUP", stopped_at + 1, lambda supervisor, _: supervisor.send_signal(signal.SIGHUP)))
    hung_up = small_run(folder.path, "--steps=99", meanwhile=script)
    assert hung_up.exit_code == 75, hung_up.output
    steps = folder.checkpoints.newest_complete().step
    assert steps == last_step(folder) > stopped_at

    assert small_run(folder.path, f"--steps={steps}").exit_code == 0
    weights = folder.model / "model.safetensors"
    exported = weights.read_bytes()
    os.truncate(weights, len(exported) // 2)
    again = small_run(folder.path, f"--steps={steps}")
    assert (again.exit_code, "will be exported again" in again.output) == (0, True), again.output
    assert weights.read_bytes() == exported
    assert_as_if_unbroken(folder, steps)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if run("mount", "-t", "tmpfs", "-o", "size=80m", "tmpfs", disk).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    run("umount", "--lazy", disk, check=True)


@pytest.mark.drill
def test_a_full_disk_stops_the_run_at_once_with_its_checkpoints_complete(tmp_path, small_disk):
    def fill(*_):
        with (small_disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(4096))

    # Filling the disk takes about as long as a step, so the next save must be several steps away.
    script = Script(("full", 8, fill))
    observed = small_run(small_disk / "run", "--steps=24", "--save-every=8", meanwhile=script, log=tmp_path / "out")
    folder = observed.folder
    assert (observed.exit_code, "Restarting" in observed.output) == (2, False), observed.output
    assert "Diagnosis: disk-full" in observed.output
    assert diagnosis(folder)[0] == "disk-full"
    assert [checkpoint.step for checkpoint in folder.checkpoints.complete()] == [8]
    assert_nothing_left(observed)
    record(
        "a full disk", observed.ended_at - script.injected["full"]["at"], last_step(folder) - 8, "exits 2: `disk-full`"
    )


@pytest.mark.drill
def test_the_cache_hang_of_the_legacy_vllm_is_ended_and_named(tmp_path, legacy_mmgrpo):
    observed = small_run(
        tmp_path / "run",
        "--steps=6",
        "--save-every=1",
        mmgrpo=legacy_mmgrpo,
        MMGRPO_DEADLINES="update=30",
        **loading("tests.stack.cache_fault"),
    )
    folder = observed.folder
    assert (observed.exit_code, "Restarting" in observed.output) == (2, False), observed.output
    assert "made no progress for 30 s" in observed.output
    assert "Diagnosis: mm-cache-desync" in observed.output
    assert diagnosis(folder) == ["mm-cache-desync", "stall"]
    assert "in clear" in next(folder.logs.glob("breakdown-*/stacks.txt")).read_text()
    assert folder.checkpoints.newest_complete().step == last_step(folder)
    assert_nothing_left(observed)
    since_last_step = folder.history.read()[-1]["time"] - folder.metrics.path.stat().st_mtime
    record("the cache hang of vLLM 0.20.2, with `update=30`", since_last_step, 0, "exits 2: `mm-cache-desync`")


@pytest.mark.drill
def test_a_worker_that_fails_in_the_weight_sync_stops_the_run_before_any_deadline(tmp_path):
    variables = {"MMGRPO_MAX_RESTARTS": "0", "MMGRPO_DEADLINES": "start=150", **loading("tests.stack.sync_fault")}
    observed = small_run(tmp_path / "run", "--steps=2", **variables)
    assert observed.exit_code == 1, observed.output
    assert re.search(r"vLLM's \w+ died", observed.output), observed.output
    assert diagnosis(observed.folder)[0] == "process-died"
    assert "These weights have the wrong shape." in (observed.folder.logs / "trainer.log").read_text()
    assert_nothing_left(observed)
    record("vLLM's worker fails to load new weights, with `max_restarts: 0`", None, 0, "exits 1: `process-died`")


def allocated_bytes(process):
    """The process's share of memory that no file backs. Its share of libraries depends on what else is running."""
    try:
        summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    except OSError:
        return 0
    return 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", summary)))


@pytest.mark.drill
def test_a_long_run_raises_no_alarm_keeps_its_memory_flat_and_leaks_no_secret(tmp_path):
    memory = {}

    def measure(supervisor, observed):
        step = observed.folder.read_status().get("step", 0)
        if step % 5 == 2 and step not in memory:
            processes = [supervisor, *supervisor.children(recursive=True)]
            memory[step] = sum(map(allocated_bytes, processes))

    secrets = {"HF_TOKEN": "hf_never_to_be_seen", "WANDB_API_KEY": "0123456789" * 4}
    wandb = {"MMGRPO_WANDB": "true", "WANDB_MODE": "offline"}
    settings = {"MMGRPO_LEARNING_RATE": "2e-5", "MMGRPO_VAL_EVERY": "50", **wandb, **secrets}
    observed = small_run(tmp_path / "run", "--steps=300", meanwhile=measure, seconds=3 * RUN_SECONDS, **settings)
    assert observed.exit_code == 0, observed.output
    assert [entry["event"] for entry in observed.folder.history.read()] == ["start"]
    assert diagnosis(observed.folder) == []
    assert_as_if_unbroken(observed.folder, 300)
    assert len({tuple(rows_seen(observed.folder, step)) for step in range(1, 21)}) == 20
    warm = [size for step, size in memory.items() if step > 20]
    print(f"GB after step 20: from {warm[0] / 1e9:.2f} to {warm[-1] / 1e9:.2f}; at most {max(warm) / 1e9:.2f}")
    assert max(warm) < 1.1 * min(warm)
    files = [file.read_bytes() for file in observed.folder.path.rglob("*") if file.is_file()]
    assert any((observed.folder.logs / "wandb").iterdir())
    for secret in (*secrets.values(), *observed.keys):
        assert not any(secret in text for text in (observed.output, *observed.command_lines))
        assert not any(secret.encode() in content for content in files)
