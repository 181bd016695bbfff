import pytest

from tests.support import ROOT, run


@pytest.fixture(scope="session")
def legacy_mmgrpo():
    run(ROOT / "scripts/setup", "legacy", timeout=600, check=True)
    return ROOT / ".venv-legacy/bin/mmgrpo"
