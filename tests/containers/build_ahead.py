"""Builds the tests' CPU image, so that they find its layers cached."""

import tempfile
from pathlib import Path

from tests.containers.images import Project, ensure_stand_in

if __name__ == "__main__":
    ensure_stand_in()
    with tempfile.TemporaryDirectory() as folder:
        Project(Path(folder)).compose("build", "cpu", check=True)
