"""A pytest plugin: `pytest_plugins = ["freshcall.testing.fixtures"]`."""

from collections.abc import Iterator

import pytest

from freshcall.testing import FakeClock, isolated


@pytest.fixture
def freshcall_clock() -> Iterator[FakeClock]:
    """Isolates every gateway for one test."""
    with isolated() as clock:
        yield clock
