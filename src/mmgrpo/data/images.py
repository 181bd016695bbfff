"""Images in the one form that vLLM and the trainer read alike.

Left to themselves, vLLM shows transparent pixels as white and the trainer as black, and neither turns
a photo upright. So each image is made upright, RGB and final-sized once, before either sees it.
"""

import base64
import hashlib
import io
import math
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image, ImageCms

from mmgrpo.files import write_atomically

# By EXIF orientation. Pillow's own helper also rewrites the EXIF block, and fails on those of some cameras.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def prepare_image(image: Image.Image, grid_pixels: int, max_pixels: float = math.inf) -> Image.Image:
    return fitted(as_seen(image), grid_pixels, max_pixels)


def as_seen(image: Image.Image) -> Image.Image:
    """What a viewer shows: upright, in sRGB, on white."""
    image.load()
    turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    opacity = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    seen = _in_srgb(image, profile)
    if opacity:
        seen = Image.composite(seen, Image.new("RGB", seen.size, "white"), opacity)
    return seen if turn is None else seen.transpose(turn)


def fitted(image: Image.Image, grid_pixels: int, max_pixels: float) -> Image.Image:
    prepared = image.resize(fitted_size(image.size, grid_pixels, max_pixels), Image.Resampling.BICUBIC)
    prepared.info = {}
    return prepared


def fitted_size(size: tuple[int, int], grid_pixels: int, max_pixels: float) -> tuple[int, int]:
    """Whole cells of the grid, within the budget, as near to the picture's shape as those allow."""
    most_cells = max(1, max_pixels / grid_pixels**2)
    across, down = (max(1, round(side / grid_pixels)) for side in size)
    if across * down > most_cells:
        short = max(1, int(math.sqrt(most_cells * min(size) / max(size))))
        long = min(round(short * max(size) / min(size)), int(most_cells / short), max(across, down))
        across, down = (long, short) if size[0] > size[1] else (short, long)
    return across * grid_pixels, down * grid_pixels


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip at 255, and show a 16-bit scan as a white page."""
    values = image.convert("F")
    brightest: float = values.getextrema()[1]  # type: ignore[assignment]
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # these modes don't say what white is
        white = next((top for top in (1.0, 255.0, 65535.0) if brightest <= top), brightest)
    return values.point(lambda value: value * (255 / white) + 0.5).convert("L")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")
    colours = image if image.mode in ("RGB", "CMYK") else image.convert("RGB")
    with suppress(ImageCms.PyCMSError, OSError):  # viewers, too, pass over a broken or unfitting profile
        if profile and "sRGB" not in ImageCms.getProfileDescription(io.BytesIO(profile)):
            srgb = ImageCms.createProfile("sRGB")
            colours = ImageCms.profileToProfile(colours, io.BytesIO(profile), srgb, outputMode="RGB") or colours
    return colours if colours.mode == "RGB" else colours.convert("RGB")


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


def described(stored: Path) -> tuple[str, int, int]:
    """The pixel hash, width and height of a stored image, from its name."""
    digest, _, size = stored.stem.partition("-")
    width, height = map(int, size.split("x"))
    return digest, width, height


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
