import pytest
from hypothesis import settings

from freshcall import Caller, Gateway, acting_as
from freshcall.testing import FakeClock
from tests.stores_under_test import KINDS, Place

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _own_data_folder(tmp_path_factory, monkeypatch):
    """No test touches the real default store, or depends on the shell's settings."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
    for name in ("FRESHCALL_MODE", "FRESHCALL_SECRET", "FRESHCALL_CONFIG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def ann():
    with acting_as(Caller(tenant="acme", user="ann")) as caller:
        yield caller


@pytest.fixture(params=KINDS)
def place(request, tmp_path):
    """An empty store of each kind. Each `place.gateway()` stands for another process on it."""
    place = Place(request, tmp_path)
    yield place
    place.close()


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def gateway(clock):
    """In memory, on the fake clock."""
    with Gateway("shop", "memory://", clock=clock) as gateway:
        yield gateway


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unskipped(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unskipped(collector.config, (yield))


def _unskipped(config, report):
    if report.skipped and config.getoption("--forbid-skips"):
        report.outcome, report.longrepr = "failed", f"Skips are forbidden: {report.longrepr}"
    return report
