import pytest

from tests.containers.images import Project, ensure_stand_in, skip_without_docker


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    skip_without_docker()
    ensure_stand_in()
    project = Project(tmp_path_factory.mktemp("compose"))
    yield project
    project.remove()
