from contextlib import ExitStack

import pytest

from freshcall import Gateway
from freshcall.feeds import Feeds


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def process(stack, tmp_path):
    """Makes gateways on one store, each standing for another process."""
    return lambda: stack.enter_context(Gateway("shop", f"sqlite:///{tmp_path}/state.db"))


@pytest.fixture
def gateway(process):
    return process()


@pytest.fixture
def running(stack):
    return lambda gateway, *feeds: stack.enter_context(Feeds(gateway, feeds))
