import pytest

from tests.mcp.support import Project


@pytest.fixture(scope="module")
def anyio_backend():
    """For a whole module, so that its tests can share one running proxy."""
    return "asyncio"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
