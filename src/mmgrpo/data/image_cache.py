"""Each image is prepared once: an index remembers what came of which bytes."""

import hashlib
import io
import sqlite3
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from PIL import Image, UnidentifiedImageError

from mmgrpo.data.image_source import Source, Url, name_of, read_bytes
from mmgrpo.data.images import as_seen, fitted, pixel_hash, store_image
from mmgrpo.data.limits import MAX_ASPECT_RATIO, MAX_IMAGE_PIXELS
from mmgrpo.data.records import BadRow
from mmgrpo.errors import RunError

# Raise it when the same bytes would come out as other pixels.
PREPARATION_VERSION = 1
# Not EPS or PDF, for which Pillow would start another program.
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
ENTRIES_PER_WRITE = 500
# A file this young may change again within the same tick of its clock.
SETTLED_SECONDS = 2
SCHEMA = "CREATE TABLE IF NOT EXISTS images (key BLOB PRIMARY KEY, name, picture, width, height) WITHOUT ROWID"
TOO_MANY_PIXELS = f"over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels; scale it down"

# Our own limit is checked before a pixel is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Prepared(NamedTuple):
    name: str
    """Of the stored file."""
    picture: bytes
    """Tells the picture by its full-sized pixels, whatever its format and whichever model it is fitted to."""
    width: int
    height: int
    """Upright, before it was fitted."""


class ImageCache:
    """For many threads at once. Use it in a `with` block."""

    def __init__(self, folder: Path, grid_pixels: int, max_pixels: int) -> None:
        self.folder = folder
        self.newly_prepared = 0
        self._grid_pixels, self._max_pixels = grid_pixels, max_pixels
        self._lock = threading.Lock()
        self._unwritten: dict[bytes, Prepared] = {}
        folder.mkdir(parents=True, exist_ok=True)
        self._index = sqlite3.connect(folder / "index.sqlite", check_same_thread=False)
        # The index only saves time, so one that is locked or broken stops nothing.
        with suppress(sqlite3.Error):
            self._index.execute(SCHEMA)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._write()
            self._index.close()

    def prepared(self, source: Source) -> Prepared:
        address = self._address_key(source)
        if address and (known := self._look_up(address)):
            return known
        content = read_bytes(source)
        key = self._key(content)
        if not (known := self._look_up(key)):
            known = self._prepare(content, name_of(source))
            self._remember(key, known, new=True)
        if address:
            self._remember(address, known)
        return known

    def _address_key(self, source: Source) -> bytes | None:
        """Spares a second start the reading too."""
        if isinstance(source, Url):
            return self._key(b"url " + source.encode(errors="replace"))
        with suppress(OSError):
            if isinstance(source, Path) and time.time() - (stat := source.stat()).st_ctime > SETTLED_SECONDS:
                return self._key(b"file %d %d %d %s" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, source))
        return None

    def _key(self, content: bytes) -> bytes:
        digest = hashlib.sha256(b"%d %d %d " % (PREPARATION_VERSION, self._grid_pixels, self._max_pixels))
        digest.update(content)
        return digest.digest()

    def _prepare(self, content: bytes, name: str) -> Prepared:
        seen = _decoded(content, name)
        stored = store_image(fitted(seen, self._grid_pixels, self._max_pixels), self.folder)
        picture = hashlib.sha256(f"{pixel_hash(seen)} {seen.size}".encode()).digest()[:16]
        return Prepared(stored.name, picture, *seen.size)

    def _look_up(self, key: bytes) -> Prepared | None:
        with self._lock, suppress(sqlite3.Error):
            query = "SELECT name, picture, width, height FROM images WHERE key = ?"
            entry = self._unwritten.get(key) or self._index.execute(query, [key]).fetchone()
            if entry and (self.folder / entry[0]).exists():
                return Prepared(*entry)
        return None

    def _remember(self, key: bytes, prepared: Prepared, new: bool = False) -> None:
        with self._lock:
            self.newly_prepared += new
            self._unwritten[key] = prepared
            if len(self._unwritten) >= ENTRIES_PER_WRITE:
                self._write()

    def _write(self) -> None:
        with suppress(sqlite3.Error), self._index:
            entries = ((key, *prepared) for key, prepared in self._unwritten.items())
            self._index.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?)", entries)
        self._unwritten.clear()


def _decoded(content: bytes, name: str) -> Image.Image:
    Image.init()
    try:
        image = Image.open(io.BytesIO(content), formats=[kind for kind in FORMATS if kind in Image.OPEN])
        size = f"{name} is {image.width:,} x {image.height:,} px"
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise BadRow(f"{size}, {TOO_MANY_PIXELS}")
        if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            raise BadRow(f"{size}, over {MAX_ASPECT_RATIO} times as long as it is wide")
        return as_seen(image)
    except (BadRow, RunError):
        raise
    except Image.DecompressionBombError as error:
        raise BadRow(f"{name} is {TOO_MANY_PIXELS}") from error
    except UnidentifiedImageError as error:
        raise BadRow(f"{name} is not a PNG, JPEG, WebP, TIFF, BMP, GIF or AVIF image") from error
    except Exception as error:  # Pillow's decoders have no common base for their errors
        raise BadRow(f"{name} is damaged ({error})") from error
