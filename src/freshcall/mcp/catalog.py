"""Keeps the gateway's tools the same as the upstreams', and sends their calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NoReturn

from mcp.server.subscriptions import InMemorySubscriptionBus
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged

from freshcall.core.caller import Caller
from freshcall.core.errors import FreshcallError
from freshcall.core.log import warn
from freshcall.gateway.facade import Gateway
from freshcall.mcp import remote
from freshcall.mcp.adoption import adopt
from freshcall.mcp.connection import Connection
from freshcall.mcp.errors import UpstreamError, UpstreamUnreachable
from freshcall.mcp.links import Links
from freshcall.mcp.listing import Listing, save, saved
from freshcall.mcp.route import Router
from freshcall.mcp.tasks import Tasks
from freshcall.mcp.upstream import Upstream, upstreams_of
from freshcall.mcp.watching import LISTS
from freshcall.mcp.wire import Json

_REFRESH_AT_MOST_EVERY = 1.0
_WAIT_FOR_REFRESH = 5.0
_FIRST_RETRY, _SLOWEST_RETRY = 2.0, 60.0


class Catalog:
    """`async with Catalog(gateway).running():` gives the gateway the tools of its config's upstreams."""

    def __init__(
        self, gateway: Gateway, router: Router | None = None, upstreams: Sequence[Upstream] | None = None
    ) -> None:
        self.gateway = gateway
        self.links = Links(router)
        self.upstreams = upstreams_of(gateway.config) if upstreams is None else upstreams
        self.listings: dict[Upstream, Listing] = {}
        self.missing: dict[Upstream, UpstreamError] = {}
        """Those that have not listed their tools yet, and why."""
        self.patience: float | None = None
        """At the start, how long a slow upstream may hold up those that are ready."""
        self.changes = InMemorySubscriptionBus()
        """Announces each change to the lists of tools, prompts and resources."""
        self._connections: dict[Upstream, Connection] = {}
        self._offered: dict[Upstream, Listing] = {}
        self._listeners = {upstream: partial(self._hear, upstream) for upstream in self.upstreams}
        self._loading = {upstream: asyncio.Lock() for upstream in self.upstreams}
        self._tasks = Tasks()
        self._refreshed_at = 0.0
        self._started = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Catalog"]:
        try:
            await self.start()
            yield self
        finally:
            await self.close()

    async def start(self, on_connected: Callable[[], None] | None = None) -> None:
        """Raises for a mistake in the config, or if no upstream is there. Missing ones may come later."""
        self._started, self.missing = False, {}
        up = await self._for_each(self.upstreams, self._connect)
        if on_connected:
            on_connected()
        up = await self._for_each(up, self._load)
        # A write may name a read of an upstream that is missing, or was not asked for.
        if len(up) >= len(upstreams_of(self.gateway.config)):
            self.gateway.toolbox.check()
        for upstream in self.missing:
            self._tasks.start(self._await_return(upstream))
        self._started, self._refreshed_at = True, time.monotonic()
        self._tasks.start(self.links.close_idle_forever())

    async def stand_in_for_missing(self) -> None:
        """Their tools as last seen, failing at once. Replays and `stale_if_error` need no more than that."""
        for upstream, error in list(self.missing.items()):
            if known := await self.gateway.arun(saved(self.gateway, upstream)):
                send = partial(_fail, error)
                self.listings[upstream] = adopt(self.gateway, upstream, known, None, send, strict=False)

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.links.close()

    async def refresh(self) -> None:
        """Look again, since not every server announces its changes. A slow one keeps its last list."""
        if time.monotonic() - self._refreshed_at >= _REFRESH_AT_MOST_EVERY:
            self._refreshed_at = time.monotonic()
            idle = [upstream for upstream in self.upstreams if not self._loading[upstream].locked()]
            if reloads := [self._tasks.start(self._reload(upstream)) for upstream in idle]:
                await asyncio.wait(reloads, timeout=_WAIT_FOR_REFRESH)

    def offering(self, capability: str) -> list[Upstream]:
        known = [upstream for upstream in self.upstreams if upstream in self._connections]
        return [upstream for upstream in known if capability in self._connections[upstream].capabilities]

    def is_open_to(self, caller: Caller, upstream: Upstream) -> bool:
        """Whoever may use none of an upstream's tools gets none of its resources and prompts either."""
        listing = self.listings.get(upstream)
        visible = {tool.name for tool in self.gateway.toolbox.visible_to(caller)}
        return listing is not None and (not listing.tools or not visible.isdisjoint(listing.tools))

    def instructions(self) -> str | None:
        known = [self._connections[upstream] for upstream in self.upstreams if upstream in self._connections]
        return "\n\n".join(filter(None, (connection.instructions for connection in known))) or None

    def definition(self, name: str) -> Json | None:
        return next((each.tools[name] for each in self.listings.values() if name in each.tools), None)

    async def _for_each(
        self, upstreams: Sequence[Upstream], step: Callable[[Upstream], Coroutine[Any, Any, object]]
    ) -> list[Upstream]:
        """The upstreams for which the step worked."""
        tasks = {upstream: self._tasks.start(step(upstream)) for upstream in upstreams}
        ended, slow = await asyncio.wait(tasks.values(), timeout=self.patience) if tasks else (set(), set())
        while slow and all(task.exception() for task in ended):
            ended, slow = await asyncio.wait(slow, return_when=asyncio.FIRST_COMPLETED)
        failures: dict[Upstream, BaseException] = {}
        for upstream, task in tasks.items():
            if task.cancel():
                failures[upstream] = UpstreamUnreachable(upstream.name, "it is still starting")
            elif error := task.exception():
                failures[upstream] = error
        for upstream, failure in failures.items():
            if not isinstance(failure, UpstreamError):
                raise failure
            self.missing[upstream] = failure
        for failure in failures.values():
            if len(failures) == len(upstreams):
                raise failure
            warn("%s Its tools are missing until it is back.", failure)
        return [upstream for upstream in upstreams if upstream not in failures]

    async def _await_return(self, upstream: Upstream) -> None:
        """Most clients list the tools once, and again only when told that they have changed."""
        pause = _FIRST_RETRY
        while upstream in self.missing:
            await asyncio.sleep(pause)
            pause = min(pause * 2, _SLOWEST_RETRY)
            with suppress(UpstreamError):
                await self._connect(upstream)
                await self._reload(upstream)

    async def _connect(self, upstream: Upstream) -> None:
        link = self.links.to(upstream)
        self._connections[upstream] = await link.connect()
        await link.watch(LISTS, self._listeners[upstream])

    async def _hear(self, upstream: Upstream, event: ServerEvent) -> None:
        is_tools = isinstance(event, ToolsListChanged)
        self._tasks.start(self._reload(upstream) if is_tools else self.changes.publish(event))

    async def _reload(self, upstream: Upstream) -> None:
        try:
            if await self._load(upstream):
                await self.changes.publish(ToolsListChanged())
        except FreshcallError as error:
            warn("%s", error)

    async def _load(self, upstream: Upstream) -> bool:
        """Whether the tools have changed."""
        async with self._loading[upstream]:
            await self._connect(upstream)
            listing, before = await remote.list_tools(self.links.to(upstream)), self.listings.get(upstream)
            self.missing.pop(upstream, None)
            if listing == self._offered.get(upstream):
                return False
            send = partial(remote.call_tool, self.links, upstream)
            adopted = adopt(self.gateway, upstream, listing, before, send, strict=not self._started)
            self._offered[upstream], self.listings[upstream] = listing, adopted
            await self.gateway.arun(save(self.gateway, upstream, adopted))
            return adopted != before


async def _fail(error: UpstreamError, *_: object) -> NoReturn:
    raise error
