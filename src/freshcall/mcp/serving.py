"""Runs the SDK's server for one client on a `Peer`, in the revision that the client opens with."""

import asyncio
from collections.abc import Mapping
from typing import Any

import mcp_types as types
from mcp.server.connection import Connection, NotifyOnlyOutbound
from mcp.server.lowlevel.server import Server
from mcp.server.runner import ServerRunner
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import InboundLadderRejection, InboundModernRoute, classify_inbound_request
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from freshcall.mcp.peer import Message, Peer
from freshcall.mcp.wire import Json


class _Exchange:
    """As much of the SDK's `DispatchContext` as its server uses."""

    message_metadata = None

    def __init__(self, peer: Peer, message: Message) -> None:
        self.request_id = message.id
        self.progress_token = progress_token_from_params(message.params)
        self.send_raw_request = peer.send_raw_request
        self.is_open = True
        self._peer = peer

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> None:
        if self.is_open:
            await self._peer.notify(method, params)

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


class Serving:
    def __init__(self, server: Server[Any]) -> None:
        self._server = server
        self._handshake = asyncio.Lock()
        self._session: ServerRunner[Any] | None = None
        self._latest: tuple[InboundModernRoute, ServerRunner[Any]] | None = None

    async def handle(self, peer: Peer, message: Message) -> Json | None:
        exchange: Any = _Exchange(peer, message)
        method, params = message.method or "", message.params
        try:
            if method == "initialize":
                async with self._handshake:
                    return await self._runner(peer, message).on_request(exchange, method, params)
            if self._handshake.locked():
                # A client may send its next messages without waiting for the handshake's answer.
                async with self._handshake:
                    pass
            if message.id is not None:
                return await self._runner(peer, message).on_request(exchange, method, params)
            if self._session is not None:
                await self._session.on_notify(exchange, method, params)
            return None
        finally:
            exchange.is_open = False

    def _runner(self, peer: Peer, request: Message) -> ServerRunner[Any]:
        meta = (request.params or {}).get("_meta")
        is_handshake = request.method == "initialize"
        names_revision = (
            not is_handshake and isinstance(meta, dict) and types.PROTOCOL_VERSION_META_KEY in meta
        )
        if self._latest is None and not names_revision:
            self._session = self._session or ServerRunner(self._server, Connection.for_loop(peer), None)
            return self._session
        if self._session is not None:
            raise MCPError(types.INVALID_REQUEST, "This connection began in a revision from before 2026.")
        if is_handshake:
            versions = {
                "supported": MODERN_PROTOCOL_VERSIONS,
                "requested": (request.params or {}).get("protocolVersion"),
            }
            raise MCPError(
                types.UNSUPPORTED_PROTOCOL_VERSION, "This connection began without a handshake.", versions
            )
        route = classify_inbound_request({"method": request.method, "params": request.params})
        if isinstance(route, InboundLadderRejection):
            raise MCPError(route.code, route.message, route.data)
        if self._latest is None or self._latest[0] != route:
            client = (route.protocol_version, route.client_info, route.client_capabilities)
            connection = Connection.from_envelope(*client, outbound=NotifyOnlyOutbound(peer))
            self._latest = route, ServerRunner(self._server, connection, None)
        return self._latest[1]
