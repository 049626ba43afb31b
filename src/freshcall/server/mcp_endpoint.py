"""MCP over Streamable HTTP, in both revisions, on the same front as the stdio proxy."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import mcp_types as types
import msgspec
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from freshcall.core.caller import Caller
from freshcall.mcp.front import Front
from freshcall.mcp.visit import Context
from freshcall.server.lease import Lease
from freshcall.server.mcp_hits import McpHits
from freshcall.server.requests import Inquiry
from freshcall.server.sessions import Session, Sessions
from freshcall.server.tools import Json

_CALLER = "freshcall.caller"


def caller_of(context: Context) -> Caller:
    assert context.request is not None
    caller: Caller = context.request.scope[_CALLER]
    return caller


class McpEndpoint:
    def __init__(self, front: Front, lease: Lease, max_body: int) -> None:
        self._front = front
        self._hits = McpHits(front.catalog.gateway, lease)
        self._sessions = Sessions(front)
        self._modern = StreamableHTTPSessionManager(front.server, max_request_body_size=max_body)
        self._closing = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with self._modern.run():
                yield
        finally:
            await self._sessions.close()

    def end_streams(self) -> None:
        """End the responses that would never end by themselves. Their clients connect again elsewhere."""
        self._closing.set()
        self._front.subscriptions.end_streams()

    async def __call__(self, inquiry: Inquiry) -> ASGIApp:
        headers, is_post = inquiry.headers, inquiry.scope["method"] == "POST"
        version = headers.get(b"mcp-protocol-version", b"").decode("latin-1")
        if version and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            if is_post and (hit := await self._hits.answer(inquiry, version, modern=True)):
                return Json(hit)
            return partial(self._pass_on, self._modern.handle_request, inquiry)
        if not (given_id := headers.get(b"mcp-session-id", b"").decode("latin-1")):
            return self._begin_session(inquiry)
        session = self._sessions.open_here(given_id, inquiry.caller)
        if session is None and (session := await self._sessions.take_on(given_id, inquiry.caller)) is None:
            return _error(404, types.INVALID_REQUEST, "Session not found")
        if inquiry.scope["method"] == "DELETE":
            await self._sessions.end(session)
            return Response()
        if is_post and (hit := await self._hit_in(session, inquiry)):
            return Json(hit, (b"mcp-session-id", headers[b"mcp-session-id"]))
        return partial(self._pass_on, session.handle, inquiry)

    async def _hit_in(self, session: Session, inquiry: Inquiry) -> bytes | None:
        if (client := session.client) is None:
            return None
        if b"roots/list_changed" in inquiry.body:
            # Now, or the next call could overtake the change on its way through the SDK.
            client.doubt_roots()
        if client.must_ask_roots:
            return None
        return await self._hits.answer(inquiry, session.version, modern=False, variant=client.roots_digest)

    def _begin_session(self, inquiry: Inquiry) -> ASGIApp:
        try:
            offer = types.InitializeRequest.model_validate_json(inquiry.body, by_name=False).params
        except ValueError:
            message = "Send a valid `initialize` first, or name a 2026 revision in MCP-Protocol-Version."
            return _error(400, types.INVALID_REQUEST, f"Bad Request: Missing session ID. {message}")
        return partial(self._pass_on, self._sessions.begin(inquiry.caller, offer).handle, inquiry)

    async def _pass_on(
        self, app: ASGIApp, inquiry: Inquiry, scope: Scope, receive: Receive, send: Send
    ) -> None:
        unread: list[Message] = [{"type": "http.request", "body": inquiry.body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        scope[_CALLER] = inquiry.caller
        if scope["method"] != "GET":
            return await app(scope, replay, send)
        streaming = asyncio.ensure_future(app(scope, replay, send))
        closing = asyncio.create_task(self._closing.wait())
        try:
            await asyncio.wait([streaming, closing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            closing.cancel()
            is_cut = streaming.cancel()
        with suppress(asyncio.CancelledError):
            await streaming
        if is_cut:
            with suppress(RuntimeError):  # it had not begun, or had just ended
                await send({"type": "http.response.body"})


def _error(status: int, code: int, message: str) -> Response:
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return Response(msgspec.json.encode(body), status, media_type="application/json")
