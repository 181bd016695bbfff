"""Draw clips of a rolling ball, and write them with a table: python make_data.py FOLDER."""

import csv
import random
import sys
from pathlib import Path

import av
from PIL import Image

from mmgrpo.tiny.motion_lesson import DIRECTIONS, FRAMES_PER_SECOND, QUESTION, draw_clip

CLIPS_BY_SPLIT = {"train": 300, "val": 100}


def write_clip(file: Path, frames: list[Image.Image]) -> None:
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", rate=FRAMES_PER_SECOND)
        stream.codec_context.width, stream.codec_context.height = frames[0].size
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def write_clips(folder: Path) -> None:
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    with (folder / "balls.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["video", "question", "answer", "split"])
        for split, count in CLIPS_BY_SPLIT.items():
            rng = random.Random(split)
            for number in range(count):
                direction = DIRECTIONS[number % len(DIRECTIONS)]
                name = f"clips/{split}-{number:04}.mp4"
                write_clip(folder / name, draw_clip(direction, rng.random(), rng))
                table.writerow([name, QUESTION, direction, split])
    print(f"Wrote {sum(CLIPS_BY_SPLIT.values()):,} clips to {folder}")


if __name__ == "__main__":
    write_clips(Path(sys.argv[1] if len(sys.argv) > 1 else "data/motion"))
