"""MCP over Streamable HTTP, in both revisions, on the same front as the stdio proxy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import Any

import mcp_types as types
import msgspec
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from freshcall.core.caller import Caller
from freshcall.mcp import hits
from freshcall.mcp.front import Front
from freshcall.mcp.peer import Message
from freshcall.mcp.visit import Context
from freshcall.server.exchange import Exchange, Responder
from freshcall.server.lease import Lease
from freshcall.server.mcp_hits import McpHits
from freshcall.server.requests import Inquiry
from freshcall.server.responses import JsonResponse
from freshcall.server.session import Session
from freshcall.server.sessions import Sessions

_CALLER = "freshcall.caller"
_decode = msgspec.json.Decoder(Message).decode


def caller_of(context: Context) -> Caller:
    assert context.request is not None
    caller: Caller = context.request.scope[_CALLER]
    return caller


class McpEndpoint:
    def __init__(self, front: Front, lease: Lease, max_body: int) -> None:
        self._front, self._gateway = front, front.catalog.gateway
        self._hits = McpHits(self._gateway, lease)
        self._sessions = Sessions(front)
        self._runner_for = lru_cache(maxsize=64)(self._new_runner)
        self._sdk = StreamableHTTPSessionManager(front.server, max_request_body_size=max_body)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with self._sdk.run():
                yield
        finally:
            await self._sessions.close()

    def end_streams(self) -> None:
        """End the responses that would never end by themselves. Their clients connect again elsewhere."""
        self._sessions.end_streams()
        self._front.subscriptions.end_streams()

    async def __call__(self, inquiry: Inquiry) -> ASGIApp:
        inquiry.scope[_CALLER] = inquiry.caller
        version = inquiry.headers.get(b"mcp-protocol-version", b"").decode("latin-1")
        if version and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            return await self._modern_read(inquiry, version) or partial(self._through_sdk, inquiry.body)
        if refusal := _unacceptable(inquiry):
            return _error(*refusal)
        if not (given_id := inquiry.headers.get(b"mcp-session-id", b"").decode("latin-1")):
            return self._begin_session(inquiry)
        session = self._sessions.open_here(given_id, inquiry.caller)
        if session is None and (session := await self._sessions.take_on(given_id, inquiry.caller)) is None:
            return _error(404, "Session not found")
        if inquiry.scope["method"] == "DELETE":
            await self._sessions.end(session)
            return Response()
        if inquiry.scope["method"] == "POST":
            return await self._hit_in(session, inquiry) or _delivery(session, inquiry.body)
        return session.stream

    async def _modern_read(self, inquiry: Inquiry, version: str) -> ASGIApp | None:
        """None unless it is plainly a valid call of a read."""
        request = hits.read_call(inquiry.body) if inquiry.scope["method"] == "POST" else None
        if request is None or _unacceptable(inquiry):
            return None
        if not self._hits.headers_agree(inquiry, request.params.name, request.params.arguments):
            return None
        if (call := hits.begin(self._gateway, request, inquiry.caller, version)) is None:
            return None
        if hit := await self._hits.answer(request, call, version):
            return JsonResponse(hit)
        message = _decode(inquiry.body)
        meta = (message.params or {})["_meta"]
        client = meta.get(types.CLIENT_INFO_META_KEY), meta.get(types.CLIENT_CAPABILITIES_META_KEY)
        runner = self._runner_for(version, msgspec.json.encode(client))
        return lambda *channel: Exchange(Responder(*channel), message).serve(runner)

    def _new_runner(self, version: str, client: bytes) -> ServerRunner[Any]:
        """In 2026 it holds only what the client says of itself, so clients that say the same can share it."""
        connection = Connection.from_envelope(version, *msgspec.json.decode(client))
        return ServerRunner(self._front.server, connection, None)

    async def _through_sdk(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        await self._sdk.handle_request(scope, replay, send)

    async def _hit_in(self, session: Session, inquiry: Inquiry) -> ASGIApp | None:
        client, request = session.client, hits.read_call(inquiry.body)
        if client is None or request is None or client.must_ask_roots:
            return None
        version = session.connection.protocol_version
        call = hits.begin(self._gateway, request, inquiry.caller, version, client.roots_digest)
        hit = await self._hits.answer(request, call, version) if call else None
        return JsonResponse(hit, session.header) if hit else None

    def _begin_session(self, inquiry: Inquiry) -> ASGIApp:
        try:
            offer = types.InitializeRequest.model_validate_json(inquiry.body, by_name=False).params
        except ValueError:
            advice = "Send a valid `initialize` first, or name a 2026 revision in MCP-Protocol-Version."
            return _error(400, f"The session ID is missing. {advice}")
        return _delivery(self._sessions.begin(inquiry.caller, offer), inquiry.body)


def _delivery(session: Session, body: bytes) -> ASGIApp:
    try:
        message = _decode(body)
    except msgspec.ValidationError as error:
        return _error(400, f"The body must be one JSON-RPC message: {error}.")
    except (msgspec.DecodeError, UnicodeError) as error:
        return _error(400, f"The body is not JSON in UTF-8: {error}.", types.PARSE_ERROR)
    return partial(session.take, message)


def _unacceptable(inquiry: Inquiry) -> tuple[int, str] | None:
    headers = inquiry.headers
    return _objection(inquiry.scope["method"], headers.get(b"accept", b""), headers.get(b"content-type", b""))


@lru_cache(maxsize=32)
def _objection(method: str, accept: bytes, content_type: bytes) -> tuple[int, str] | None:
    takes_json, takes_events = check_accept_headers(
        Request({"type": "http", "headers": [(b"accept", accept)]})
    )
    if method != "DELETE" and not (takes_events and (takes_json or method != "POST")):
        return 406, "The client must accept application/json and text/event-stream."
    if method == "POST" and content_type.partition(b";")[0].strip().lower() != b"application/json":
        return 415, "The Content-Type must be application/json."
    return None


def _error(status: int, message: str, code: int = types.INVALID_REQUEST) -> Response:
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return Response(msgspec.json.encode(body), status, media_type="application/json")
