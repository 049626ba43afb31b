import pytest

from tests.conversation.home import Home
from tests.conversation.provider import MODELS, Provider


@pytest.fixture(params=MODELS)
def provider(request):
    """Each provider in turn. `@only("anthropic")` picks some."""
    server = Provider(request.param)
    yield server
    server.close()


@pytest.fixture
def home(gateway):
    return Home().offer(gateway)
