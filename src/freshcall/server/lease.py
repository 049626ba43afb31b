"""Renews the lease once for all the requests in flight, so that each stays on the short path to a hit."""

import asyncio
from contextlib import suppress
from typing import Any

from freshcall.core.errors import StoreDown
from freshcall.engine.call import Call
from freshcall.engine.view import LEASE
from freshcall.gateway.facade import Gateway

_AHEAD = LEASE / 5


class Lease:
    """Only a matter of speed: the engine still decides whether the lease covers a call."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._renewal: asyncio.Task[None] | None = None

    def must_wait(self, call: Call[Any]) -> bool:
        """Whether a renewal, which this starts, may be all that keeps the call from a hit in memory.

        A lease that is about to end is renewed too, so that steady traffic never waits for the store.
        """
        engine = self._gateway.engine
        link = engine.link
        if call.monotonic + _AHEAD < link.view.monotonic_until or not call.key or link.down:
            return False
        is_current = link.is_current(call.monotonic, call.wall)
        if (is_current and not link.store.is_remote) or engine.cache.tier.get(call.key) is None:
            return False
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._catch_up())
        return not is_current

    async def wait(self, call: Call[Any]) -> None:
        assert self._renewal
        await asyncio.shield(self._renewal)
        if self.must_wait(call):  # it was asked for over a lease before the call; the next one is not
            await asyncio.shield(self._renewal)

    async def _catch_up(self) -> None:
        with suppress(StoreDown):
            await self._gateway.arun(self._gateway.engine.link.catch_up_unless_down())
