"""Tells clients of changes, each in its own revision's way."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

import anyio
import mcp_types as types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import ServerEvent, event_to_notification

from freshcall.core.errors import StoreUnavailable
from freshcall.mcp.catalog import Catalog
from freshcall.mcp.client import Client
from freshcall.mcp.errors import UpstreamError
from freshcall.mcp.listing import source_name
from freshcall.mcp.relay import Relay
from freshcall.mcp.tasks import Tasks
from freshcall.mcp.visit import Visit
from freshcall.mcp.watching import Listener
from freshcall.mcp.wire import Json

Stop = Callable[[], Awaitable[None]]


class Subscriptions:
    def __init__(self, catalog: Catalog, relay: Relay) -> None:
        self._catalog = catalog
        self._relay = relay
        self._sessions: dict[Client, dict[str, Stop]] = {}
        self._streams: set[ListenHandler] = set()
        self._tasks = Tasks()
        catalog.changes.subscribe(self._tell_sessions)

    def add_session(self, client: Client) -> None:
        self._sessions[client] = {}

    async def remove_session(self, client: Client) -> None:
        await asyncio.gather(*(stop() for stop in self._sessions.pop(client, {}).values()))

    async def subscribe(self, visit: Visit) -> Json:
        stops, uri = self._sessions[visit.client], visit.params["uri"]
        if uri not in stops:
            stops[uri] = await self._watch(visit, uri, lambda event: _tell(visit.client, event))
        return {}

    async def unsubscribe(self, visit: Visit) -> Json:
        if stop := self._sessions[visit.client].pop(visit.params["uri"], None):
            await stop()
        return {}

    async def listen(self, visit: Visit) -> Json:
        """Each 2026 stream has a bus of its own, so that it hears only from its caller's connections."""
        params = types.SubscriptionsListenRequestParams.model_validate(visit.params)
        bus = InMemorySubscriptionBus()
        stream = ListenHandler(bus)

        def forward(event: ServerEvent) -> None:
            self._tasks.start(bus.publish(event))

        async with AsyncExitStack() as stack:
            stack.callback(self._catalog.changes.subscribe(forward))
            self._streams.add(stream)
            stack.callback(self._streams.discard, stream)
            for uri in set(params.notifications.resource_subscriptions or ()):
                with suppress(MCPError, UpstreamError):
                    stack.push_async_callback(await self._watch(visit, uri, bus.publish))
            ended = await stream(visit.context, params)
        return ended.model_dump(mode="json", by_alias=True, exclude_none=True)

    def end_streams(self) -> None:
        for stream in self._streams:
            stream.close()

    async def _watch(self, visit: Visit, uri: str, deliver: Listener) -> Stop:
        link, gateway = (await self._relay.resource_owners(uri, visit))[0], self._catalog.gateway
        source = source_name(link.upstream, self._catalog.listings.get(link.upstream))

        async def on_update(event: ServerEvent) -> None:
            # The client will look again, perhaps through a tool, and must not get what it saw before.
            with suppress(StoreUnavailable):
                await gateway.arun(gateway.invalidation(tenant=visit.caller.tenant, upstream=source))
            await deliver(event)

        await link.watch(uri, on_update)
        return lambda: link.unwatch(uri, on_update)

    def _tell_sessions(self, event: ServerEvent) -> None:
        for client in self._sessions:
            self._tasks.start(_tell(client, event))


async def _tell(client: Client, event: ServerEvent) -> None:
    if client.session is not None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await client.session.send_notification(event_to_notification(event, {}))
