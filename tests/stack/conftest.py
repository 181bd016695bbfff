import pytest

from tests.stack.runs import mmgrpo_with_vllm


@pytest.fixture(scope="session")
def legacy_mmgrpo():
    return mmgrpo_with_vllm("legacy")
