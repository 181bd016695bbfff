"""A row's clip becomes timed frames."""

import io
import itertools
import json
import struct
from fractions import Fraction

import av
import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mmgrpo.data.clip_decoding import timed_frames
from mmgrpo.data.dataset import load_dataset
from mmgrpo.data.records import BadRow
from mmgrpo.report.gallery import _shown_images
from mmgrpo.settings.schema import Settings
from tests.data.layouts import picture, write_table

CODECS = {
    "mp4": "libx264",
    "mov": "mpeg4",
    "matroska": "libx264",
    "webm": "libvpx",
    "avi": "mpeg4",
    "mpegts": "libx264",
}
GREY_PER_FRAME = 10


def clip(frames=20, rate=10, form="mp4", images=None, stamps=None, pixel_shape=None, **options):
    """Unless `images` are given, a frame's grey tells its number."""
    images = images or [Image.new("RGB", (64, 32), (GREY_PER_FRAME * number,) * 3) for number in range(frames)]
    content = io.BytesIO()
    with av.open(content, "w", format=form, options=options) as container:
        stream = container.add_stream(CODECS[form], rate=rate)
        stream.codec_context.width, stream.codec_context.height = images[0].size
        if pixel_shape:
            stream.codec_context.sample_aspect_ratio = pixel_shape
        for image, stamp in zip(images, stamps or itertools.count(), strict=False):
            frame = av.VideoFrame.from_image(image)
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return content.getvalue()


def number_of(image):
    return round(numpy.asarray(image).mean() / GREY_PER_FRAME)


def times_and_numbers(content, count):
    return [(round(seconds, 2), number_of(image)) for seconds, image in timed_frames(content, count, "its video")]


def load(folder, rows, table="rows.jsonl", **flags):
    write_table(folder / table, [{"question": "What happens?", "answer": "a"} | row for row in rows])
    flags = {"device": "cpu", "data": str(folder / table), "video_frames": 2} | flags
    return load_dataset(Settings(**flags), 32, folder / "cache", only_split="all")


@pytest.mark.parametrize("form", CODECS)
def test_frames_are_those_in_the_middle_of_equal_parts(form):
    assert times_and_numbers(clip(form=form), 4) == [(0.2, 2), (0.7, 7), (1.2, 12), (1.7, 17)]


def test_frames_are_spaced_by_time_where_the_rate_varies():
    assert times_and_numbers(clip(6, form="matroska", stamps=[0, 1, 2, 3, 20, 39]), 2) == [(0.3, 3), (2.0, 4)]


@settings(max_examples=25)
@given(st.integers(1, 24), st.integers(1, 30), st.integers(1, 64))
def test_every_clip_gives_as_many_frames_as_asked_each_with_its_own_time(frames, rate, count):
    found = times_and_numbers(clip(frames, rate), count)
    assert len(found) == count
    assert found == sorted(found)
    assert all(seconds == pytest.approx(number / rate, abs=0.006) for seconds, number in found)


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), Image.Transpose.ROTATE_270),  # as a phone that is held upright writes it
        ((0, -1, 1, 0), Image.Transpose.ROTATE_90),
        ((-1, 0, 0, -1), Image.Transpose.ROTATE_180),
        ((-1, 0, 0, 1), Image.Transpose.FLIP_LEFT_RIGHT),
        ((0, 1, 1, 0), Image.Transpose.TRANSPOSE),
    ],
)
def test_frames_are_upright(matrix, turn):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 16))
    content = bytearray(clip(images=[stored] * 2))
    a, b, c, d = (65536 * value for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    ((_, shown),) = timed_frames(bytes(content), 1, "its video")
    assert numpy.array_equal(numpy.asarray(shown) > 127, numpy.asarray(stored.transpose(turn)) > 127)


def test_wide_pixels_become_square():
    ((_, shown),) = timed_frames(clip(pixel_shape=Fraction(2)), 1, "its video")
    assert shown.size == (128, 32)


def noisy_clip(**options):
    noise = numpy.random.default_rng(0).integers(0, 255, (20, 64, 64, 3), dtype=numpy.uint8)
    return clip(images=list(map(Image.fromarray, noise)), **options)


def first_half(content):
    return content[: len(content) // 2]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "is an empty file"),
        (lambda: b"<html>Not found</html>", "is damaged, or is not a video"),
        (lambda: b"ffconcat version 1.0\nfile other.mp4\n", "is damaged, or is not a video"),
        (lambda: first_half(noisy_clip()), "is damaged"),
        (lambda: first_half(noisy_clip(form="matroska")), "is cut off after"),
        (lambda: clip(2, rate=1, form="matroska", stamps=[0, 700]), "lasts 701 s, over the limit of 600 s"),
    ],
)
def test_an_unusable_clip_is_a_bad_row_and_the_others_load(tmp_path, make, cause):
    (tmp_path / "good.mp4").write_bytes(clip())
    (tmp_path / "bad.mp4").write_bytes(make())
    dataset = load(tmp_path, [{"video": "good.mp4"}, {"video": "bad.mp4"}, {"video": "lost.mp4"}])
    assert len(dataset.samples) == 1
    assert f"its video bad.mp4 {cause}" in dataset.faults[0].cause
    assert "its video lost.mp4 is not in" in dataset.faults[1].cause


@settings(max_examples=60)
@given(st.sampled_from(list(CODECS)), st.randoms())
def test_a_clip_with_changed_bytes_loads_or_is_a_bad_row(form, random):
    content = bytearray(clip(4, form=form))
    for _ in range(5):
        content[random.randrange(len(content))] = random.randrange(256)
    try:
        count = len(list(timed_frames(bytes(content), 3, "its video")))
    except BadRow:
        return
    assert count == 3


ASKED = {"type": "text", "text": "What happens?"}
FRAMES = "Frames of a video:\n0.50 s: <image>\n1.50 s: <image>\n"


@pytest.mark.parametrize(
    ("row", "flags"),
    [
        ({"video": "a.mp4"}, {}),
        ({"videos": ["a.mp4"], "question": "<video>\nWhat happens?"}, {}),
        ({"file_name": "a.mp4"}, {}),
        ({"Recording": "a.mp4"}, {}),
        ({"take": "a.bin"}, {"video_column": "take"}),
        ({"name": "a"}, {"image_path": "{name}.mp4"}),
        ({"video": "a.mp4", "image": None}, {}),
        ({"video": "a.bin"}, {}),
        ({"question": [{"role": "user", "content": [{"type": "video", "video": "a.mp4"}, ASKED]}]}, {}),
        ({"question": [{"role": "user", "content": [{"type": "video"}, ASKED]}], "videos": ["a.mp4"]}, {}),
    ],
)
def test_a_clip_is_asked_as_timed_frames_at_their_final_size(tmp_path, row, flags):
    for name in ("a.mp4", "a.bin"):
        (tmp_path / name).write_bytes(clip())
    dataset = load(tmp_path, [row], **flags)
    assert dataset.faults == []
    (sample,) = dataset.samples
    assert (sample.question, [turn.text for turn in sample.turns()]) == ("What happens?", [f"{FRAMES}What happens?"])
    assert [(number_of(image), image.size) for image in map(Image.open, sample.images)] == [
        (5, (64, 32)),
        (15, (64, 32)),
    ]


def test_a_clip_within_a_parquet_file_is_read(tmp_path):
    dataset = load(tmp_path, [{"video": {"bytes": clip(), "path": None}}], table="rows.parquet")
    assert [number_of(Image.open(image)) for image in dataset.samples[0].images] == [5, 15]


@pytest.mark.parametrize(
    ("question", "prompt", "place"),
    [
        ("Is <image> in <video>?", f"Is <image> in {FRAMES}?", 0),
        ("Does <video> show <image>?", f"Does {FRAMES} show <image>?", 2),
        ("Is it in <video>?", f"<image>Is it in {FRAMES}?", 0),
        ("Is <image> in it?", f"{FRAMES}Is <image> in it?", 2),
    ],
)
def test_images_and_clips_follow_their_marks(tmp_path, question, prompt, place):
    (tmp_path / "a.mp4").write_bytes(clip())
    picture("a", (96, 96)).save(tmp_path / "a.png")
    (sample,) = load(
        tmp_path, [{"image": "a.png", "video": "a.mp4", "question": question}], video_column="video"
    ).samples
    assert sample.turns()[0].text == prompt
    assert sample.given_image_sizes.index((96, 96)) == place


def test_beside_images_a_column_of_clips_is_unused_until_it_is_named(tmp_path):
    picture("a", (96, 96)).save(tmp_path / "a.png")
    dataset = load(tmp_path, [{"image": "a.png", "video": "source.mp4"}])
    assert len(dataset.samples[0].images) == 1
    assert any("video_frames is set, but no row has a video" in note for note in dataset.notes)


def test_a_row_whose_only_clip_is_unused_is_never_asked_as_text(tmp_path):
    picture("a", (96, 96)).save(tmp_path / "a.png")
    (fault,) = load(tmp_path, [{"image": "a.png"}, {"video": "a.mp4"}]).faults
    assert "set video_column: video" in fault.cause


def test_a_clip_is_decoded_once_and_again_if_a_frame_is_lost(tmp_path):
    (tmp_path / "a.mp4").write_bytes(clip())
    first, second = (load(tmp_path, [{"video": "a.mp4"}]) for _ in range(2))
    assert (first.newly_prepared, second.newly_prepared, second.samples) == (2, 0, first.samples)
    first.samples[0].images[1].unlink()
    assert all(image.exists() for image in load(tmp_path, [{"video": "a.mp4"}]).samples[0].images)
    assert len(load(tmp_path, [{"video": "a.mp4"}], video_frames=3).samples[0].images) == 3


def test_clips_with_a_frame_in_common_can_be_held_out_but_one_clip_stays_on_one_side(tmp_path):
    for number in range(10):
        images = [Image.new("RGB", (32, 32), grey) for grey in ("black", (20 * number + 20,) * 3)]
        (tmp_path / f"{number}.mp4").write_bytes(clip(images=images))
    rows = [{"video": f"{number % 10}.mp4", "question": f"Q{number}?", "answer": number % 10} for number in range(20)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    samples = load_dataset(Settings(device="cpu", data=str(tmp_path / "rows.jsonl")), 32, tmp_path / "cache").samples
    train, val = ({sample.answers for sample in samples if sample.split == split} for split in ("train", "val"))
    assert val
    assert train.isdisjoint(val)


def test_the_report_shows_frames_from_all_of_a_clip():
    assert _shown_images(list("abcdefgh")) == list("abcdefgh")
    assert _shown_images(list("abcdefghijklmno")) == list("acegikmo")
