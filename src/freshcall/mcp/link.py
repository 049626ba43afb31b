"""A lasting way to one upstream. It starts the connection when needed, and again after a crash."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

import mcp_types as types
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from freshcall.core.caller import current_caller
from freshcall.core.log import warn
from freshcall.mcp.client import Client, loud_enough
from freshcall.mcp.connection import START_TIMEOUT, Connection
from freshcall.mcp.errors import UpstreamError, UpstreamLost, UpstreamUnreachable
from freshcall.mcp.roots import RootsHandover
from freshcall.mcp.route import Route
from freshcall.mcp.tasks import Tasks
from freshcall.mcp.upstream import Upstream
from freshcall.mcp.visit import Visit
from freshcall.mcp.watching import Listener, Watching
from freshcall.mcp.wire import Json, needs_input, portable_meta, with_meta

_PAUSE_AFTER_FAILED_START = 1.0
_MOST_ROUNDS = 100
_MOST_PAGES = 1000
_PAUSE_BETWEEN_EMPTY_ROUNDS = 0.1
_RELAYED_NOTICES = ("notifications/message", "notifications/elicitation/complete")


class Link:
    def __init__(self, upstream: Upstream, route: Route) -> None:
        self.upstream = upstream
        self.route = route
        self.client = client = route.client
        """The one client that this link serves, or None if it is shared."""
        self._requests = 0
        self._closed = False
        self.last_used = time.monotonic()
        self._shown_as = client or Client(modern=True, capabilities={"elicitation": {}, "sampling": {}})
        self._connection: Connection | None = None
        self._starting: asyncio.Task[Connection] | None = None
        self._next_start = 0.0
        self._visits: list[Visit | None] = []
        self._watching = Watching()
        self._roots = RootsHandover(self._shown_as)
        self._tasks = Tasks()
        self._shown_as.roots_listeners.add(self._roots_changed)

    @property
    def in_use(self) -> bool:
        return bool(self._requests or self._watching)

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
        self._requests += 1
        try:
            return await self._request(method, params, visit, {"headers": dict(headers or {})})
        finally:
            self._requests -= 1

    async def _request(self, method: str, params: Json, visit: Visit | None, options: CallOptions) -> Json:
        if visit is None:
            result = await self._converse(method, params, None, options)
        else:
            await self.connect()
            await self._roots.settled()
            visit.reusable &= self._roots_in_force(visit)
            if visit.wants_progress:
                options["on_progress"] = visit.progress
            result = await self._converse(method, params, visit, options)
            visit.reusable &= self._roots_in_force(visit)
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
        await self._watching.add(await self.connect(), topic, listener)

    async def unwatch(self, topic: str, listener: Listener) -> None:
        await self._watching.remove(self._connection, topic, listener)

    async def close(self) -> None:
        self._closed = True
        self._shown_as.roots_listeners.discard(self._roots_changed)
        self._watching.stop()
        await self._tasks.cancel()
        if self._connection is not None:
            await self._connection.close()

    async def _converse(self, method: str, params: Json, visit: Visit | None, options: CallOptions) -> Json:
        """Answer the upstream's `input_required` rounds here, unless the client can do that itself."""
        for _ in range(_MOST_ROUNDS):
            result = await self._send(method, params, visit, options)
            if not needs_input(result) or (visit is not None and visit.relays_questions):
                return result
            params = {
                key: value for key, value in params.items() if key not in ("inputResponses", "requestState")
            }
            if "requestState" in result:
                params["requestState"] = result["requestState"]
            if questions := result.get("inputRequests"):
                if visit is None:
                    raise MCPError(
                        types.INVALID_REQUEST, "The tool needs answers that only an MCP client can give."
                    )
                visit.reusable = False
                params["inputResponses"] = await visit.ask_all(questions)
            else:
                await asyncio.sleep(_PAUSE_BETWEEN_EMPTY_ROUNDS)
        raise MCPError(types.INTERNAL_ERROR, f"The upstream still needs input after {_MOST_ROUNDS} rounds.")

    async def _send(self, method: str, params: Json, visit: Visit | None, options: CallOptions) -> Json:
        capabilities = visit.capabilities if visit else self._shown_as.capabilities
        for _ in range(2):
            connection = await self.connect()
            if connection.modern and visit is not None and visit.log_level:
                params = with_meta(
                    params, {**params.get("_meta", {}), types.LOG_LEVEL_META_KEY: visit.log_level}
                )
            headers, meta = self.route.introduce(current_caller())
            options["headers"].update(headers)
            if meta:
                params = with_meta(params, {**params.get("_meta", {}), **meta})
            self._visits.append(visit)
            try:
                return await connection.request(method, params, capabilities, options)
            except SessionNotFoundError:
                # The upstream forgot the session and ran nothing, so a new session may send it again.
                connection.alive = False
            finally:
                self._visits.remove(visit)
                self.last_used = time.monotonic()
        raise UpstreamUnreachable(self.upstream.name, "it forgets each session at once")

    async def _start(self) -> Connection:
        if self._connection is not None:
            warn("The upstream %r has stopped; starting it again.", self.upstream.name)
            self._tasks.start(self._connection.close())
            self._connection = None
        self._roots = RootsHandover(self._shown_as)
        try:
            connection = await self._open()
        except (OSError, ValueError, MCPError, UpstreamLost) as error:
            raise UpstreamUnreachable(self.upstream.name, _why_not_started(error)) from error
        finally:
            self._next_start = time.monotonic() + _PAUSE_AFTER_FAILED_START
        self._connection, self._next_start = connection, 0.0
        self._shown_as.shares_roots |= "roots" in self._shown_as.capabilities and not connection.modern
        await self._watching.resume(connection)
        return connection

    async def _open(self) -> Connection:
        """Prefer the client's own revision, in which nothing needs translating."""

        async def attempt(*, modern_first: bool) -> Connection:
            connection = Connection(self.upstream, self._on_request, self._on_notice)
            await connection.open(self._shown_as.capabilities, self.route, modern_first=modern_first)
            return connection

        if self._shown_as.modern:
            # Some 2025 servers exit when the first message is not the handshake.
            with suppress(UpstreamLost):
                return await attempt(modern_first=True)
        return await attempt(modern_first=False)

    def _addressee(self) -> Visit | None:
        """A 2025 upstream does not say which call a message belongs to: name one only if it cannot matter."""
        visits = [visit for visit in self._visits if visit is not None]
        if not self.route.is_private or (self.client is None and len(self._visits) > 1):
            return None
        return visits[-1] if visits else None

    async def _on_request(self, method: str, params: Json) -> Json:
        if method == "ping":
            return {}
        if method.partition("/")[0] not in self._shown_as.capabilities:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", method)
        if method == "roots/list":
            return await self._roots.answer(during_call=any(self._visits))
        for visit in filter(None, self._visits):
            visit.reusable = False
        request = {"method": method, "params": with_meta(params, portable_meta(params))}
        return await (self._addressee() or self._shown_as).ask(request)

    async def _on_notice(self, method: str, params: Json) -> None:
        if method not in _RELAYED_NOTICES:
            await self._watching.hear(method, params)
        elif visit := self._addressee():
            await visit.tell(method, params)
        elif "level" not in params or loud_enough(params, self._shown_as.log_level):
            await self._shown_as.tell(method, params)

    def _roots_in_force(self, visit: Visit) -> bool:
        return self.client is None or self._roots.in_force(visit.roots_digest)

    def _roots_changed(self) -> None:
        if self._connection is not None and not self._connection.modern:
            self._roots.expect_question()
            self._tasks.start(self._connection.notify("notifications/roots/list_changed"))


def _why_not_started(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"it did not answer within {START_TIMEOUT:.0f} s"
    if isinstance(error, UpstreamError):
        return "it closed the connection before it answered; its own output may say why"
    if isinstance(error, MCPError):
        return f"it refused the MCP handshake ({error})"
    return f"it could not be started ({error})"
