import itertools
import json
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmgrpo.data.cluttered_circles import LEVELS, RED, arrange_shapes, cluttered_images
from mmgrpo.data.prepare import fingerprint, prepare_samples
from mmgrpo.errors import InputError
from mmgrpo.run.folder import RunFolder
from mmgrpo.settings.schema import Settings
from tests.cloud.specs import submission
from tests.support import MMGRPO, plan_for, run


@given(st.sampled_from(LEVELS), st.integers())
def test_the_fullest_image_has_its_red_circles_and_no_shape_hides_another(level, seed):
    shapes = arrange_shapes(level, max(level.red_circles), random.Random(seed))
    assert sum((shape.colour, shape.corners) == (RED, 0) for shape in shapes) == max(level.red_circles) < len(shapes)
    assert all(shape.radius < place < 1 - shape.radius for shape in shapes for place in (shape.x, shape.y))
    for a, b in itertools.combinations(shapes, 2):
        assert math.dist((a.x, a.y), (b.x, b.y)) > a.radius + b.radius


def test_the_answer_is_the_number_of_round_red_patches_in_the_pixels():
    import cv2

    counts = set()
    for image, count in itertools.islice(cluttered_images(256, "test"), 400):
        red = (np.abs(np.asarray(image).astype(int) - RED).sum(axis=2) < 100).astype("uint8")
        outlines, _ = cv2.findContours(red, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        filled = [
            cv2.contourArea(outline) / (math.pi * cv2.minEnclosingCircle(outline)[1] ** 2) for outline in outlines
        ]
        assert sum(share > 0.78 for share in filled) == count
        counts.add(count)
    assert counts == set(range(21))


def test_the_rows_follow_the_seed(tmp_path):
    def rows(seed):
        return fingerprint(prepare_samples(Settings(seed=seed, train_size=8, val_size=4), 32, tmp_path))

    assert rows(1) == rows(1) != rows(2)


def test_it_is_the_default_on_gpus_alone():
    assert (plan_for().settings.data, plan_for(device="cpu").settings.data) == ("cluttered-circles", "circles")
    chosen = plan_for(device="cpu", data=" Cluttered-Circles").settings
    assert (chosen.data, chosen.reward, chosen.image_size) == ("cluttered-circles", "count", 256)


def test_a_run_begun_on_circles_resumes_without_naming_them(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write_manifest(plan_for(data="circles", run_dir=tmp_path), "rows")
    assert plan_for(run_dir=tmp_path).settings.data == "cluttered-circles"  # there is nothing to resume yet
    with folder.checkpoints.writing(10, {}, keep=1):
        pass
    assert folder.resume_point(plan_for(run_dir=tmp_path), "rows").step == 10
    # As the image's entrypoint does.
    shown = run(MMGRPO, "config", "--save", MMGRPO_RUN_DIR=tmp_path, check=True).stdout
    assert "\ndata: circles\n" in folder.config.read_text(), shown
    assert json.loads(folder.manifest.read_text())["data"] == "circles"
    with pytest.raises(InputError, match="data circles, and this one has cluttered-circles"):
        folder.resume_point(plan_for(data="cluttered-circles", run_dir=tmp_path))


def test_a_job_names_its_task_only_if_the_user_did():
    assert "MMGRPO_DATA" not in submission("kubernetes").job.variables
    assert submission("kubernetes", settings={"data": "circles"}).job.variables["MMGRPO_DATA"] == "circles"
