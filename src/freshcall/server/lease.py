"""Renews the lease once for all the requests in flight, so that each stays on the short path to a hit."""

import asyncio
from contextlib import suppress
from typing import Any

from freshcall.core.errors import StoreDown
from freshcall.engine.call import Call
from freshcall.gateway.facade import Gateway


class Lease:
    """Only a matter of speed: the engine still decides whether the lease covers a call."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._renewal: asyncio.Task[None] | None = None

    def has_lapsed_for(self, call: Call[Any]) -> bool:
        """Whether the lease may be all that stands between this call and a hit from memory."""
        engine = self._gateway.engine
        if not call.key or engine.link.down or engine.link.is_current(call.monotonic, call.wall):
            return False
        return engine.cache.tier.get(call.key) is not None

    async def renew(self) -> None:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._catch_up())
        await asyncio.shield(self._renewal)

    async def _catch_up(self) -> None:
        with suppress(StoreDown):
            await self._gateway.arun(self._gateway.engine.link.catch_up_unless_down())
