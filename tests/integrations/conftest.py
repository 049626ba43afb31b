import pytest

from tests.integrations.script import HOSTS, Shop, host_class


@pytest.fixture(autouse=True)
def _no_uploads(monkeypatch):
    for name, value in {
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "LANGSMITH_TRACING_V2": "false",
        "FASTMCP_CHECK_FOR_UPDATES": "off",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=HOSTS)
def framework(request):
    return host_class(request.param)


@pytest.fixture
def shop():
    return Shop()
