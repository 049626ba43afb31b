import pytest

from tests.server.shop import served


@pytest.fixture
def http():
    with served() as client:
        yield client
