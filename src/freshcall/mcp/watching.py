"""Follows an upstream's changes: its lists, and the resources that clients subscribed to."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY, ResourceUpdated, ServerEvent, event_from_wire

from freshcall.mcp.connection import Connection
from freshcall.mcp.errors import UpstreamError
from freshcall.mcp.wire import Json

Listener = Callable[[ServerEvent], Awaitable[None]]

LISTS = ""
"""The topic of all list changes. Every other topic is a resource's URI."""
_KINDS = ("tools", "prompts", "resources")
_RETRY_AFTER = 2.0
_ACKNOWLEDGE_WITHIN = 2.0


class Watching:
    """Outlives a link's connections: `resume` subscribes again after a restart."""

    def __init__(self) -> None:
        self._listeners: dict[str, set[Listener]] = {}
        self._streams: dict[str, asyncio.Task[None]] = {}
        self._acknowledgements: dict[str, asyncio.Event] = {}
        self._stream_numbers = itertools.count(1)

    def __bool__(self) -> bool:
        return bool(self._listeners)

    async def add(self, connection: Connection, topic: str, listener: Listener) -> None:
        first = topic not in self._listeners
        self._listeners.setdefault(topic, set()).add(listener)
        if first:
            try:
                await self._subscribe(connection, topic)
            except BaseException:
                self._listeners.pop(topic, None)
                raise

    async def remove(self, connection: Connection | None, topic: str, listener: Listener) -> None:
        listeners = self._listeners.get(topic, set())
        listeners.discard(listener)
        if listeners or self._listeners.pop(topic, None) is None:
            return
        if stream := self._streams.pop(topic, None):
            stream.cancel()
        elif connection is not None and connection.alive:
            with suppress(MCPError, UpstreamError):
                await connection.request(
                    "resources/unsubscribe", {"uri": topic}, {}, {"timeout": _RETRY_AFTER}
                )

    async def resume(self, connection: Connection) -> None:
        self.stop()
        for topic in list(self._listeners):
            with suppress(MCPError, UpstreamError):
                await self._subscribe(connection, topic)
            await self._assume_changed(topic)

    def stop(self) -> None:
        while self._streams:
            self._streams.popitem()[1].cancel()

    async def hear(self, method: str, params: Json) -> None:
        if method == "notifications/subscriptions/acknowledged":
            stream = params.get("_meta", {}).get(SUBSCRIPTION_ID_META_KEY)
            self._acknowledgements.get(stream, asyncio.Event()).set()
        elif event := event_from_wire(method, params):
            for listener in self._audience(event):
                await listener(event)

    def _audience(self, event: ServerEvent) -> set[Listener]:
        if isinstance(event, ResourceUpdated):
            # An update may name a part of the resource that was subscribed to.
            topics = [topic for topic in self._listeners if event.uri.startswith(topic)]
            return set().union(*(self._listeners[topic] for topic in topics if topic != LISTS))
        return set(self._listeners.get(LISTS, ()))

    async def _assume_changed(self, topic: str) -> None:
        """Nothing is replayed after a gap, so the listeners must look again."""
        methods = [f"{kind}/list_changed" for kind in _KINDS] if topic == LISTS else ["resources/updated"]
        for method in methods:
            await self.hear(f"notifications/{method}", {"uri": topic})

    async def _subscribe(self, connection: Connection, topic: str) -> None:
        if not connection.modern:
            if topic != LISTS:
                await connection.request("resources/subscribe", {"uri": topic}, {})
            return
        changing = [kind for kind in _KINDS if connection.capabilities.get(kind, {}).get("listChanged")]
        wanted: Json = (
            {"resourceSubscriptions": [topic]} if topic else {f"{kind}ListChanged": True for kind in changing}
        )
        if wanted:
            acknowledged = asyncio.Event()
            self._streams[topic] = asyncio.create_task(self._listen(connection, topic, wanted, acknowledged))
            with suppress(TimeoutError):
                await asyncio.wait_for(acknowledged.wait(), _ACKNOWLEDGE_WITHIN)

    async def _listen(
        self, connection: Connection, topic: str, wanted: Json, acknowledged: asyncio.Event
    ) -> None:
        while connection.alive:
            stream = f"listen-{next(self._stream_numbers)}"
            self._acknowledgements[stream] = acknowledged
            try:
                await connection.request(
                    "subscriptions/listen", {"notifications": wanted}, {}, {"request_id": stream}
                )
            except MCPError:
                acknowledged.set()
                return
            except UpstreamError:
                pass
            finally:
                del self._acknowledgements[stream]
            await asyncio.sleep(_RETRY_AFTER)
            if acknowledged.is_set() and connection.alive:
                acknowledged.clear()
                await self._assume_changed(topic)
