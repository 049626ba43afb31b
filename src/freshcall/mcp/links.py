"""The one place that decides which connection a request takes to an upstream."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from freshcall.core.caller import Caller
from freshcall.mcp.client import Client
from freshcall.mcp.errors import UpstreamUnreachable
from freshcall.mcp.link import Link
from freshcall.mcp.route import Room, Route, Router
from freshcall.mcp.upstream import Upstream

_IDLE_LIMIT = 300.0
_SWEEP_EVERY = 5.0

_Key = tuple[str, Caller | None, Client | None]


class Links:
    def __init__(self, router: Router | None = None) -> None:
        """Without a router there is one connection to each upstream, for a client that can answer nothing."""
        unattended = Route(client=Client())
        self._router: Router = router or (lambda *_: unattended)
        self._links: dict[_Key, Link] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def to(self, upstream: Upstream, caller: Caller | None = None, client: Client | None = None) -> Link:
        route = self._router(upstream, caller, client)
        key = (upstream.name, route.owner, route.client)
        link = self._links.get(key)
        if link is None:
            if route.room:
                self._make_room(upstream, route.owner.tenant if route.owner else None, route.room)
            link = self._links[key] = Link(upstream, route)
        link.last_used = time.monotonic()
        return link

    def retire(self, client: Client) -> None:
        """The client has gone, so its links may close as soon as their calls have ended."""
        for link in self._links.values():
            if link.client is client:
                link.last_used -= _IDLE_LIMIT

    async def close(self, which: Callable[[Link], bool] = lambda link: True) -> None:
        for key in [key for key, link in self._links.items() if which(link)]:
            self._begin_closing(key)
        await asyncio.shield(asyncio.gather(*self._closing))

    async def close_idle_forever(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            await self.close(_is_idle)

    def _make_room(self, upstream: Upstream, tenant: str | None, room: Room) -> None:
        counted = {key: it for key, it in self._links.items() if it.upstream is upstream and it.route.room}
        idle = [key for key, link in counted.items() if not link.in_use]
        busy = [owner and owner.tenant for (_, owner, _), link in counted.items() if link.in_use]
        if busy.count(tenant) >= room.per_tenant or len(busy) >= room.total:
            raise UpstreamUnreachable(upstream.name, "all the sessions that it may have are in use")
        if len(counted) >= room.total:
            self._begin_closing(min(idle, key=lambda key: counted[key].last_used))

    def _begin_closing(self, key: _Key) -> None:
        self._closing.add(closing := asyncio.create_task(self._links.pop(key).close()))
        closing.add_done_callback(self._closing.discard)


def _is_idle(link: Link) -> bool:
    return not link.in_use and time.monotonic() - link.last_used > _IDLE_LIMIT
