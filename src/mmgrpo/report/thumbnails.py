"""Small copies of the gallery's pictures, kept in the run folder: the full ones are in the training machine's cache."""

import io
import re
import zipfile
from contextlib import suppress

from PIL import Image

from mmgrpo.files import cache_dir, write_atomically
from mmgrpo.run.folder import RunFolder

SIDE_PIXELS, QUALITY = 448, 70
PREPARED_NAME = re.compile(r"[0-9a-f]{64}(-[0-9]+x[0-9]+)?\.png")


class Thumbnails:
    def __init__(self, folder: RunFolder) -> None:
        self._archive = folder.samples / "thumbnails.zip"
        self._stored: dict[str, bytes] = {}
        self._used: dict[str, bytes] = {}
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(self._archive) as archive:
            self._stored = {name.removesuffix(".webp"): archive.read(name) for name in archive.namelist()}

    def has(self, name: str) -> bool:
        return name in self._stored or bool(PREPARED_NAME.fullmatch(name) and (cache_dir() / "images" / name).exists())

    def webp(self, name: str) -> bytes | None:
        with suppress(OSError):
            if name not in self._used and self.has(name):
                self._used[name] = self._stored.get(name) or _shrunk(name)
        return self._used.get(name)

    def keep(self) -> None:
        """Only with new ones to add, so that a machine without the cache takes none away."""
        if self._used.keys() <= self._stored.keys():
            return
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, webp in self._used.items():
                archive.writestr(f"{name}.webp", webp)
        with suppress(OSError):  # the folder may be another user's
            write_atomically(self._archive, content.getvalue())


def _shrunk(name: str) -> bytes:
    webp = io.BytesIO()
    with Image.open(cache_dir() / "images" / name) as image:
        image.thumbnail((SIDE_PIXELS, SIDE_PIXELS))
        image.save(webp, "WEBP", quality=QUALITY, method=2)
    return webp.getvalue()
