"""A lasting way to one upstream. It starts the connection when needed, and again after a crash."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping

import mcp_types as types
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from freshcall.core.caller import current_caller
from freshcall.core.log import warn
from freshcall.mcp.backchannel import Backchannel
from freshcall.mcp.connection import Connection
from freshcall.mcp.errors import UpstreamUnreachable
from freshcall.mcp.roots import RootsHandover
from freshcall.mcp.route import Route
from freshcall.mcp.starting import start
from freshcall.mcp.tasks import Tasks
from freshcall.mcp.upstream import Upstream
from freshcall.mcp.visit import Visit
from freshcall.mcp.watching import Listener
from freshcall.mcp.wire import Json, needs_input, portable_meta, with_meta

_PAUSE_AFTER_FAILED_START = 1.0
_MOST_ROUNDS = 100
_MOST_PAGES = 1000
_PAUSE_BETWEEN_EMPTY_ROUNDS = 0.1


class Link:
    def __init__(self, upstream: Upstream, route: Route) -> None:
        self.upstream = upstream
        self.route = route
        self.client = route.client
        """The one client that this link serves, or None if it is shared."""
        self._requests = 0
        self._closed = False
        self.last_used = time.monotonic()
        self._back = Backchannel(route)
        self._connection: Connection | None = None
        self._starting: asyncio.Task[Connection] | None = None
        self._next_start = 0.0
        self._tasks = Tasks()
        self._back.client.roots_listeners.add(self._roots_changed)

    @property
    def in_use(self) -> bool:
        return bool(self._requests or self._back.watching)

    async def connect(self) -> Connection:
        if self._connection is not None and self._connection.alive:
            return self._connection
        if self._closed:
            raise UpstreamUnreachable(self.upstream.name, "its connection has just been closed")
        if self._starting is None or (self._starting.done() and time.monotonic() >= self._next_start):
            self._starting = self._tasks.start(self._start())
        return await asyncio.shield(self._starting)

    async def request(
        self, method: str, params: Json, visit: Visit | None = None, headers: Mapping[str, str] | None = None
    ) -> Json:
        """Send a request and return its result, without what belongs to this hop."""
        options: CallOptions = {"headers": dict(headers or {})}
        self._requests += 1
        try:
            if visit is not None:
                await self.connect()
                await self._back.roots.settled()
                visit.reusable &= self._back.roots_in_force(visit)
                if visit.wants_progress:
                    options["on_progress"] = visit.progress
            result = await self._converse(method, params, visit, options)
        finally:
            self._requests -= 1
        if visit is not None:
            visit.reusable &= self._back.roots_in_force(visit)
        if not needs_input(result):
            result.pop("resultType", None)
        return with_meta(result, portable_meta(result))

    async def list_all(self, method: str, field: str) -> list[Json]:
        items: list[Json] = []
        params: Json = {}
        for _ in range(_MOST_PAGES):
            page = await self.request(method, params)
            items += page.get(field, [])
            if not page.get("nextCursor"):
                return items
            params = {"cursor": page["nextCursor"]}
        raise MCPError(types.INTERNAL_ERROR, f"The answer to {method} has more than {_MOST_PAGES} pages.")

    async def watch(self, topic: str, listener: Listener) -> None:
        await self._back.watching.add(await self.connect(), topic, listener)

    async def unwatch(self, topic: str, listener: Listener) -> None:
        await self._back.watching.remove(self._connection, topic, listener)

    async def close(self) -> None:
        self._closed = True
        self._back.client.roots_listeners.discard(self._roots_changed)
        self._back.watching.stop()
        await self._tasks.cancel()
        if self._connection is not None:
            await self._connection.close()

    async def _converse(self, method: str, params: Json, visit: Visit | None, options: CallOptions) -> Json:
        """Answer the upstream's `input_required` rounds here, unless the client can do that itself."""
        for _ in range(_MOST_ROUNDS):
            result = await self._send(method, params, visit, options)
            if not needs_input(result) or (visit is not None and visit.relays_questions):
                return result
            params = await _continued(params, result, visit)
        raise MCPError(types.INTERNAL_ERROR, f"The upstream still needs input after {_MOST_ROUNDS} rounds.")

    async def _send(self, method: str, params: Json, visit: Visit | None, options: CallOptions) -> Json:
        capabilities = visit.capabilities if visit else self._back.client.capabilities
        for _ in range(2):
            connection = await self.connect()
            headers, meta = self.route.introduce(current_caller())
            options["headers"].update(headers)
            if connection.modern and visit is not None and visit.log_level:
                meta = {**meta, types.LOG_LEVEL_META_KEY: visit.log_level}
            if meta:
                params = with_meta(params, {**params.get("_meta", {}), **meta})
            self._back.in_flight.append(visit)
            try:
                return await connection.request(method, params, capabilities, options)
            except SessionNotFoundError:
                # The upstream forgot the session and ran nothing, so a new session may send it again.
                connection.abandon()
            finally:
                self._back.in_flight.remove(visit)
                self.last_used = time.monotonic()
        raise UpstreamUnreachable(self.upstream.name, "it rejects the request in a new session too")

    async def _start(self) -> Connection:
        if self._connection is not None:
            warn("The upstream %r has stopped; starting it again.", self.upstream.name)
            self._tasks.start(self._connection.close())
            self._connection = None
        self._back.roots = RootsHandover(self._back.client)
        try:
            connection = await start(self.upstream, self.route, self._back)
        finally:
            self._next_start = time.monotonic() + _PAUSE_AFTER_FAILED_START
        self._connection, self._next_start = connection, 0.0
        if "roots" in self._back.client.capabilities and not connection.modern:
            self._back.client.shares_roots = True
        await self._back.watching.resume(connection)
        return connection

    def _roots_changed(self) -> None:
        if self._connection is not None and not self._connection.modern:
            self._back.roots.expect_question()
            self._tasks.start(self._connection.notify("notifications/roots/list_changed"))


async def _continued(params: Json, asked: Json, visit: Visit | None) -> Json:
    """The request that follows an `input_required`."""
    params = {key: value for key, value in params.items() if key not in ("inputResponses", "requestState")}
    if "requestState" in asked:
        params["requestState"] = asked["requestState"]
    if not asked.get("inputRequests"):
        await asyncio.sleep(_PAUSE_BETWEEN_EMPTY_ROUNDS)
    elif visit is None:
        raise MCPError(types.INVALID_REQUEST, "The tool needs answers that only an MCP client can give.")
    else:
        visit.reusable = False
        params["inputResponses"] = await visit.ask_all(asked["inputRequests"])
    return params
