"""A real Slurm runs our image, by Apptainer."""

import re
import shutil

import pytest

from mmgrpo.run.folder import RunFolder
from tests.cloud.platforms import island, require, start_slurm
from tests.containers.images import BUILD_SECONDS
from tests.stack.breaking import last_step
from tests.support import MMGRPO, run, wait_for

pytestmark = [pytest.mark.containers, pytest.mark.platforms, pytest.mark.stack, pytest.mark.timeout(2 * BUILD_SECONDS)]
STEPS = 12
# While the file is there, a step takes long enough for Slurm to get round to its warning.
REWARD = """
import pathlib, time

def slow(reply, row):
    time.sleep(0.5 * pathlib.Path(__file__).with_name("slowly").exists())
    return 0.0
"""


@pytest.fixture
def sandbox(image):
    """The image's files as a folder, which Apptainer runs without the minutes that converting them would take."""
    require("apptainer")
    container = run("docker", "run", "--detach", "--network=none", image, "sleep", "1500", check=True).stdout.strip()
    try:
        yield run("docker", "inspect", "--format={{.GraphDriver.Data.MergedDir}}", container, check=True).stdout.strip()
    finally:
        run("docker", "rm", "--force", container)


@pytest.mark.drill
def test_a_job_trains_takes_the_warning_saves_requeues_and_finishes(sandbox, cache, tmp_path):
    storage, code = tmp_path / "shared folder", tmp_path / "code"
    shutil.copytree(cache, storage / "runs/.cache/.cache")
    code.mkdir()
    (code / "reward.py").write_text(REWARD)
    (code / "slowly").touch()
    folder = RunFolder(storage / "runs/mine")
    with island(tmp_path) as place:
        start_slurm(place)
        # As for any user. For root it would ask for every capability, which a sandboxed machine lacks.
        place.variables["APPTAINER_NO_PRIVS"] = "1"
        job = ("--name=mine", f"--image={sandbox}", "--runtime=apptainer", f"--storage={storage}", "--time-limit=60")
        settings = ("--device=cpu", f"--steps={STEPS}", "--save-every=0", "--val-size=4")
        reward = "--reward=count + code/reward.py:slow"
        output = place.run(MMGRPO, "submit", "slurm", *job, *settings, reward, check=True).stdout
        job_id, log = re.search(r"scancel (\d+)", output)[1], tmp_path / re.search(r"tail -F (.*)", output)[1]

        def in_log(text):
            said = log.read_text() if log.exists() else ""
            assert not re.search("Error:|exit code [12]", said), said
            return text in said

        wait_for(lambda: in_log("step  1/"), 600)
        # Brings the time limit near, so that the warning is Slurm's own.
        place.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+150", check=True)
        wait_for(lambda: in_log("Stopped on request"), 200)
        saved = folder.checkpoints.newest_whole().step
        assert 1 <= saved == last_step(folder) < STEPS
        (code / "slowly").unlink()
        wait_for(lambda: "Restarts=1" in place.run("scontrol", "show", "job", job_id).stdout, 60, pause=1)
        place.run("scontrol", "update", f"JobId={job_id}", "TimeLimit=60", check=True)
        wait_for(lambda: in_log("Finished."), 600)
        wait_for(lambda: "JobState=COMPLETED" in place.run("scontrol", "show", "job", job_id).stdout, 60, pause=1)
    print(log.read_text())
    assert in_log(f"Resuming from step {saved}")
    assert not in_log("Restarting")
    assert [line["step"] for line in folder.metrics.read()] == list(range(STEPS + 1))
    assert folder.finished_at(STEPS)
