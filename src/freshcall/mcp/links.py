"""The one place that decides which connection a request takes to an upstream."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from freshcall.core.caller import Caller
from freshcall.mcp.client import Client
from freshcall.mcp.link import Link
from freshcall.mcp.upstream import Upstream

_IDLE_LIMIT = 300.0
_SWEEP_EVERY = 5.0


@dataclass(frozen=True)
class Route:
    key: Hashable = None
    """Requests with equal keys and clients share a connection."""
    client: Client | None = None
    """Gives the connection to this client alone, with its revision, capabilities, roots and log."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Sent to a URL upstream. They must be the same, or mean the same, for all who share the connection."""


Router = Callable[[Upstream, Caller | None, Client | None], Route]
"""The caller is None when the proxy lists the tools; the client also when a call did not come by MCP."""


class Links:
    def __init__(self, router: Router | None = None) -> None:
        """Without a router there is one connection to each upstream, for a client that can answer nothing."""
        unattended = Route(client=Client())
        self._router: Router = router or (lambda *_: unattended)
        self._links: dict[tuple[str, Hashable, Client | None], Link] = {}

    def to(self, upstream: Upstream, caller: Caller | None = None, client: Client | None = None) -> Link:
        route = self._router(upstream, caller, client)
        key = (upstream.name, route.key, route.client)
        link = self._links.get(key)
        if link is None:
            link = self._links[key] = Link(upstream, route.client)
        link.headers = route.headers
        link.last_used = time.monotonic()
        return link

    def retire(self, client: Client) -> None:
        """The client has gone, so its links may close as soon as their calls have ended."""
        for link in self._links.values():
            if link.client is client:
                link.last_used -= _IDLE_LIMIT

    async def close(self, which: Callable[[Link], bool] = lambda link: True) -> None:
        chosen = [key for key, link in self._links.items() if which(link)]
        await asyncio.shield(asyncio.gather(*(self._links.pop(key).close() for key in chosen)))

    async def close_idle_forever(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            await self.close(_is_idle)


def _is_idle(link: Link) -> bool:
    return not link.in_use and time.monotonic() - link.last_used > _IDLE_LIMIT
