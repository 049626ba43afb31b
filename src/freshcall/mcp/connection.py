"""One connection to an upstream, in whichever protocol revision the upstream speaks."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import metadata

import httpx2
import mcp_types as types
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from freshcall.core.outcomes import Outcome
from freshcall.mcp.channel import open_channel
from freshcall.mcp.errors import UpstreamError, UpstreamLost, UpstreamStatus, UpstreamUnreachable
from freshcall.mcp.peer import Message
from freshcall.mcp.route import Route
from freshcall.mcp.transports import HttpFailure
from freshcall.mcp.upstream import Upstream
from freshcall.mcp.wire import Json

START_TIMEOUT = 120.0
"""Long, because `npx` and `uvx` may have to install the server first."""
_PROBE_TIMEOUT = 10.0
IDENTITY = {"name": "freshcall", "version": metadata.version("freshcall")}


class Connection:
    """Lives from `open` until either side closes it. The two callbacks get what the upstream sends."""

    def __init__(
        self,
        upstream: Upstream,
        on_request: Callable[[str, Json], Awaitable[Json]],
        on_notice: Callable[[str, Json], Awaitable[None]],
    ) -> None:
        self._upstream = upstream
        self._on_request = on_request
        self._on_notice = on_notice
        self._ended = asyncio.Event()
        self.version = LATEST_MODERN_VERSION
        self.capabilities: Json = {}
        self.server_info: Json = {}
        self.instructions: str | None = None

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    @property
    def modern(self) -> bool:
        return self.version not in HANDSHAKE_PROTOCOL_VERSIONS

    async def open(self, capabilities: Json, route: Route, *, modern_first: bool) -> None:
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._runner = asyncio.create_task(self._run(route, started))
        try:
            async with asyncio.timeout(START_TIMEOUT):
                await asyncio.shield(started)
                await self._negotiate(capabilities, modern_first)
        except BaseException:
            await self.close()
            raise

    def abandon(self) -> None:
        self._ended.set()

    async def close(self) -> None:
        self.abandon()
        await asyncio.wait([self._runner])

    async def request(
        self, method: str, params: Json, capabilities: Json, options: CallOptions | None = None
    ) -> Json:
        options = {**options} if options else {}
        headers = options["headers"] = {**options.get("headers", {})}
        if method != "initialize":
            headers[inbound.MCP_PROTOCOL_VERSION_HEADER] = self.version
        if self.modern:
            envelope = {
                types.PROTOCOL_VERSION_META_KEY: self.version,
                types.CLIENT_INFO_META_KEY: IDENTITY,
                types.CLIENT_CAPABILITIES_META_KEY: capabilities,
            }
            params = {**params, "_meta": {**params.get("_meta", {}), **envelope}}
            headers[inbound.MCP_METHOD_HEADER] = method
            if subject := inbound.NAME_BEARING_METHODS.get(method):
                headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[subject])
        try:
            return await self._dispatcher.send_raw_request(method, params, options)
        except ConnectionClosedError as closed:
            raise self._explain(closed.__cause__) from closed

    async def notify(self, method: str) -> None:
        await self._dispatcher.notify(
            method, None, {"headers": {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version}}
        )

    async def _run(self, route: Route, started: asyncio.Future[None]) -> None:
        try:
            async with open_channel(self._upstream.config, route, self._handle) as (self._dispatcher, ended):
                if not self.alive:  # closed while it started
                    return
                self._ended = ended
                started.set_result(None)
                await ended.wait()
        except Exception as error:
            # Once it has started, each waiting request learns of the failure from the channel.
            if not started.done():
                started.set_exception(error)
        finally:
            self._ended.set()

    async def _handle(self, message: Message) -> Json | None:
        handler = self._on_notice if message.id is None else self._on_request
        return await handler(message.method or "", message.params or {})

    async def _negotiate(self, capabilities: Json, modern_first: bool) -> None:
        if modern_first:
            with suppress(MCPError, UpstreamError):
                return await self._discover(capabilities)
        try:
            await self._initialize(capabilities)
        except (MCPError, UpstreamStatus) as refusal:
            if isinstance(refusal, UpstreamStatus) and refusal.outcome is not Outcome.REJECTED:
                raise
            # Also after a probe that timed out: a slow server that took it now refuses the handshake.
            try:
                await self._discover(capabilities)
            except (MCPError, UpstreamStatus):
                raise refusal from None

    async def _discover(self, capabilities: Json) -> None:
        self.version = LATEST_MODERN_VERSION
        options: CallOptions = {"timeout": _PROBE_TIMEOUT, "cancel_on_abandon": False}
        found = await self.request("server/discover", {}, capabilities, options)
        if self.version not in found.get("supportedVersions", ()):
            raise MCPError(types.UNSUPPORTED_PROTOCOL_VERSION, f"it does not speak {self.version}")
        self._adopt(found, found.get("_meta", {}).get(types.SERVER_INFO_META_KEY))

    async def _initialize(self, capabilities: Json) -> None:
        self.version = LATEST_HANDSHAKE_VERSION
        offer = {"protocolVersion": self.version, "capabilities": capabilities, "clientInfo": IDENTITY}
        found = await self.request("initialize", offer, capabilities, {"cancel_on_abandon": False})
        if (version := found.get("protocolVersion")) not in HANDSHAKE_PROTOCOL_VERSIONS:
            raise MCPError(types.UNSUPPORTED_PROTOCOL_VERSION, f"it speaks the unknown revision {version!r}")
        self.version = found["protocolVersion"]
        self._adopt(found, found.get("serverInfo"))
        await self.notify("notifications/initialized")

    def _adopt(self, found: Json, server_info: Json | None) -> None:
        self.capabilities = found.get("capabilities") or {}
        self.server_info = server_info or {}
        self.instructions = found.get("instructions")

    def _explain(self, cause: BaseException | None) -> UpstreamError:
        name = self._upstream.name
        if isinstance(cause, HttpFailure):
            return UpstreamStatus(name, cause.status_code)
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
            return UpstreamUnreachable(name, f"no connection to its URL ({cause or 'timed out'})")
        return UpstreamLost(name)
