"""One MCP request and its HTTP response: plain JSON, or a stream of events once there is more than a result.

It stands in for the SDK's transport, whose streams and task groups cost more than the rest of a miss.
What the messages mean is still the SDK's to check.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp.server.runner import ServerRunner, modern_error_data
from mcp.server.streamable_http import REQUEST_CANCELLED
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.message import ServerMessageMetadata
from mcp_types import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from freshcall.mcp.peer import Message
from freshcall.mcp.wire import Json
from freshcall.server.responses import JsonResponse, encoded

Emit = Callable[[Json], Awaitable[None]]
Ask = Callable[[Emit, str, Mapping[str, Any] | None], Awaitable[Json]]

_WATCHED_AFTER = 0.05
"""Most calls have ended by then, and are spared the task that watches their connection."""
_PING_EVERY = 15.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]
_ALSO_A_HANDLERS = (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS)


class Responder:
    def __init__(self, scope: Scope, receive: Receive, send: Send, *headers: tuple[bytes, bytes]) -> None:
        self.request = Request(scope)
        self._receive, self._send, self._headers = receive, send, headers
        self._is_stream = self._is_cancelled = self._has_ended = False
        self._task: asyncio.Task[Any] | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def during(self, work: Awaitable[Json | None], *, ends_with_connection: bool) -> Json | None:
        """Keeps the connection alive meanwhile. None if the work was cancelled."""
        task = self._task = asyncio.current_task()
        timer = asyncio.get_running_loop().call_later(
            _WATCHED_AFTER, self._begin_watching, ends_with_connection
        )
        try:
            return await work
        except asyncio.CancelledError:
            if not (self._is_cancelled and task) or task.uncancel():
                raise
            return None
        finally:
            self._task = None
            timer.cancel()
            if self._watcher:
                self._watcher.cancel()

    def cancel(self) -> None:
        if self._task and not self._is_cancelled:
            self._is_cancelled = self._task.cancel()

    async def emit(self, message: Json | None = None) -> None:
        """Without a message, a comment, which keeps proxies from closing the connection."""
        if not self._has_ended:
            await self._write(_event(message) if message else b": ping\n\n", more=True)

    async def end(self, message: Json | None, status: int = 200) -> None:
        self._has_ended = True
        if self._is_stream:
            return await self._write(_event(message) if message else b"", more=False)
        response = JsonResponse(encoded(message), *self._headers)
        response.status_code = status
        return await response(self.request.scope, self._receive, self._send)

    async def _write(self, body: bytes, *, more: bool) -> None:
        if not self._is_stream:
            self._is_stream = True
            headers = [*_STREAM_HEADERS, *self._headers]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    def _begin_watching(self, ends_with_connection: bool) -> None:
        self._watcher = asyncio.create_task(self._watch(ends_with_connection))

    async def _watch(self, ends_with_connection: bool) -> None:
        while True:
            try:
                async with asyncio.timeout(_PING_EVERY):
                    if (await self._receive())["type"] == "http.disconnect":
                        break
            except TimeoutError:
                await self.emit()
        if ends_with_connection:
            self.cancel()


class Exchange:
    """As much of the SDK's `DispatchContext` as its server uses. Without `ask`, the request is of 2026."""

    def __init__(self, responder: Responder, message: Message, ask: Ask | None = None) -> None:
        self.request_id = message.id
        self.progress_token = progress_token_from_params(message.params)
        self.message_metadata = ServerMessageMetadata(request_context=responder.request)
        self._responder, self._message, self._ask = responder, message, ask

    async def serve(self, runner: ServerRunner[Any]) -> None:
        message, modern, status = self._message, self._ask is None, 200
        work = runner.on_request(self, message.method or "", message.params)  # type: ignore[arg-type]
        try:
            # In 2025 a lost connection cancels nothing; only a notification does.
            if (result := await self._responder.during(work, ends_with_connection=modern)) is None:
                raise MCPError(REQUEST_CANCELLED, "Request cancelled")
            outcome: Json = {"result": result}
        except Exception as error:
            described = modern_error_data(error)
            outcome = {"error": described.model_dump(mode="json", exclude_none=True)}
            if modern and described.code not in _ALSO_A_HANDLERS:
                status = ERROR_CODE_HTTP_STATUS.get(described.code, 200)
        await self._responder.end({"jsonrpc": "2.0", "id": message.id, **outcome}, status)

    async def send_raw_request(self, method: str, params: Mapping[str, Any] | None, _: object = None) -> Json:
        if self._ask is None:
            raise NoBackChannelError(method)
        return await self._ask(self._responder.emit, method, params)

    async def notify(self, method: str, params: Mapping[str, Any] | None, _: object = None) -> None:
        await self._responder.emit(notification(method, params))

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress_token is not None:
            fields = {
                "progressToken": self.progress_token,
                "progress": progress,
                "total": total,
                "message": message,
            }
            await self.notify(
                "notifications/progress", {key: it for key, it in fields.items() if it is not None}
            )


def notification(method: str, params: Mapping[str, Any] | None) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params or {}}


def _event(message: Json) -> bytes:
    return b"event: message\ndata: %b\n\n" % encoded(message)
