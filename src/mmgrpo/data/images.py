"""Images in the one form that vLLM and the trainer read alike.

Left to themselves, vLLM shows transparent pixels as white and the trainer as black, and neither turns
a photo upright. So each image is made upright, RGB and final-sized once, before either sees it.
"""

import base64
import hashlib
import io
from pathlib import Path

from PIL import Image, ImageOps

from mmgrpo.files import write_atomically


def prepare_image(image: Image.Image, grid_pixels: int) -> Image.Image:
    upright = ImageOps.exif_transpose(image)
    if upright.has_transparency_data:
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
    width, height = (max(1, round(side / grid_pixels)) * grid_pixels for side in upright.size)
    prepared = upright.convert("RGB").resize((width, height), Image.Resampling.BICUBIC)
    prepared.info = {}
    return prepared


def pixel_hash(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


def png_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format="PNG", compress_level=3)
    return buffer.getvalue()


def store_image(image: Image.Image, folder: Path) -> Path:
    path = folder / f"{pixel_hash(image)}-{image.width}x{image.height}.png"
    if not path.exists():
        write_atomically(path, png_bytes(image))
    return path


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
