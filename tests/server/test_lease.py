"""How often calls over HTTP ask a network store whether their hits still hold."""

import asyncio

import pytest

from freshcall import Caller, Gateway
from freshcall.engine.view import LEASE
from freshcall.server.lease import Lease
from freshcall.stores.memory import MemoryStore

pytestmark = pytest.mark.anyio


class Remote(MemoryStore):
    is_remote = True

    def is_at(self, epoch, clock):
        return False


@pytest.fixture
async def gateway(clock):
    with Gateway("shop", Remote(clock), clock=clock, secret="s" * 32, caller=Caller("acme", "ann")) as made:

        @made.read(ttl=60, name="look")
        async def look():
            return 1

        await look()
        yield made


async def test_steady_calls_never_wait(gateway, clock):
    lease = Lease(gateway)
    for _ in range(50):
        clock.advance(LEASE / 10)
        call = gateway.begin("look", {})
        assert not lease.must_wait(call) and gateway.hit_at_once(call)
        await asyncio.sleep(0)


async def test_a_call_too_late_for_the_renewal_under_way_gets_the_next(gateway, clock):
    lease = Lease(gateway)
    clock.advance(2 * LEASE)
    assert lease.must_wait(gateway.begin("look", {}))
    await asyncio.sleep(0)
    clock.advance(2 * LEASE)
    late = gateway.begin("look", {})
    assert not gateway.hit_at_once(late)
    await lease.wait(late)
    assert gateway.hit_at_once(late)
