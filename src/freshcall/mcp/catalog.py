"""Keeps the gateway's tools the same as the upstreams', and sends their calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from difflib import get_close_matches
from functools import partial

from mcp.server.subscriptions import InMemorySubscriptionBus
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged

from freshcall.core.caller import Caller, Sharing
from freshcall.core.errors import ConfigError, FreshcallError
from freshcall.core.log import warn
from freshcall.core.policy import ReadPolicy
from freshcall.gateway.config import located
from freshcall.gateway.facade import Gateway
from freshcall.mcp import remote
from freshcall.mcp.connection import Connection
from freshcall.mcp.errors import UpstreamError
from freshcall.mcp.links import Links
from freshcall.mcp.listing import Listing, policy_of, register, save
from freshcall.mcp.route import Router
from freshcall.mcp.tasks import Tasks
from freshcall.mcp.upstream import Upstream, upstreams_of
from freshcall.mcp.watching import LISTS
from freshcall.mcp.wire import Json

_REFRESH_AT_MOST_EVERY = 1.0
_WAIT_FOR_REFRESH = 5.0


class Catalog:
    """`async with Catalog(gateway).running():` gives the gateway the tools of its config's upstreams."""

    def __init__(
        self, gateway: Gateway, router: Router | None = None, upstreams: Sequence[Upstream] | None = None
    ) -> None:
        self.gateway = gateway
        self.links = Links(router)
        self.upstreams = upstreams_of(gateway.config) if upstreams is None else upstreams
        self.listings: dict[Upstream, Listing] = {}
        self.changes = InMemorySubscriptionBus()
        """Announces each change to the lists of tools, prompts and resources."""
        self._connections: dict[Upstream, Connection] = {}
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
        self._started = False
        up = await self._for_each(self.upstreams, self._connect)
        if on_connected:
            on_connected()
        up = await self._for_each(up, self._load)
        if len(up) == len(self.upstreams):
            self.gateway.toolbox.check()
        self._started, self._refreshed_at = True, time.monotonic()
        self._tasks.start(self.links.close_idle_forever())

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
        self, upstreams: Sequence[Upstream], step: Callable[[Upstream], Awaitable[object]]
    ) -> list[Upstream]:
        """The upstreams for which the step worked."""
        ends = await asyncio.gather(*map(step, upstreams), return_exceptions=True)
        failures = [end for end in ends if isinstance(end, BaseException)]
        for failure in failures:
            if not isinstance(failure, UpstreamError) or len(failures) == len(upstreams):
                raise failure
            warn("%s Its tools are missing until it is back.", failure)
        return [upstream for upstream, end in zip(upstreams, ends, strict=True) if end not in failures]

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
            if listing == before:
                return False
            self._adopt(upstream, listing, before)
            await self.gateway.arun(save(self.gateway, upstream, listing))
            return True

    def _adopt(self, upstream: Upstream, listing: Listing, before: Listing | None) -> None:
        gateway, known = self.gateway, before.tools if before else {}
        same_server = before is not None and before.server_version == listing.server_version
        kept = {name for name in known if same_server and listing.tools.get(name) == known[name]}
        for name in known.keys() - kept:
            gateway.toolbox.remove(name)
        reads = {
            name: Sharing(policy.share, policy.vary)
            for name, definition in listing.tools.items()
            if isinstance(policy := policy_of(gateway, upstream, name, definition), ReadPolicy)
        }
        adopted = dict(listing.tools)
        # Reads first: a write is checked against the reads that it names.
        for name in sorted(listing.tools.keys() - kept, key=lambda name: (name not in reads, name)):
            try:
                self._refuse_taken(upstream, name)
                register(
                    gateway,
                    upstream,
                    listing,
                    name,
                    partial(remote.call_tool, self.links, upstream, adopted[name], reads.get(name)),
                )
            except ConfigError as error:
                if not self._started:
                    raise
                warn("%s The tool %s is left out.", error, name)
                del adopted[name]
        self.listings[upstream] = Listing(listing.server_name, listing.server_version, adopted)
        if before is None and not self._started:
            self._check_rules(upstream, [definition["name"] for definition in adopted.values()])

    def _refuse_taken(self, upstream: Upstream, name: str) -> None:
        if other := self.gateway.toolbox.tools.get(name):
            with located(self.gateway.config.path, f"upstreams.{upstream.name}"):
                advice = f'give one of them a prefix, such as prefix = "{upstream.name}_"'
                raise ConfigError(f"the upstream {other.upstream.name!r} also has a tool {name!r}; {advice}")

    def _check_rules(self, upstream: Upstream, names: list[str]) -> None:
        """A misspelt name leaves a write unguarded. Any other may be a tool that only some clients get."""
        rules = upstream.config.tools
        for name, rule in rules.items():
            if name not in names and not set(name) & set("*?["):
                if meant := get_close_matches(name, set(names) - set(rules), n=1, cutoff=0.8):
                    with located(self.gateway.config.path, rule.key):
                        raise ConfigError(f"the upstream has no such tool; did you mean {meant[0]!r}?")
                warn("%s: the upstream lists no such tool.", rule.key)
