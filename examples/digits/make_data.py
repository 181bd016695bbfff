"""Write scikit-learn's handwritten digits as an image folder: python make_data.py FOLDER."""

import csv
import sys
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

FULL_INK = 16
SIDE = 64


def write_digits(folder: Path) -> None:
    digits = load_digits()
    (folder / "images").mkdir(parents=True, exist_ok=True)
    with (folder / "metadata.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file_name", "question", "answer"])
        for index, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
            scan = Image.fromarray((255 - ink * 255 / FULL_INK).round().astype("uint8"))
            name = f"images/{index:04}.png"
            scan.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(folder / name)
            rows.writerow([name, "Which digit is this?", digit])
    print(f"Wrote {len(digits.images):,} digits to {folder}")


if __name__ == "__main__":
    write_digits(Path(sys.argv[1] if len(sys.argv) > 1 else "data/digits"))
