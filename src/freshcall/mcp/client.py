"""What the proxy remembers about one MCP client from request to request."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, get_args

import mcp_types as types
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from pydantic import RootModel

from freshcall.mcp.upstream import digest
from freshcall.mcp.wire import Json

ROOTS_REQUEST: Json = {"method": "roots/list"}
_ROOTS_TIMEOUT = 10.0
_RELAYED_CAPABILITIES = ("elicitation", "sampling", "roots")
_LOG_LEVELS = get_args(types.LoggingLevel)
_AnyResult = RootModel[dict[str, Any]]


def relayed_capabilities(declared: types.ClientCapabilities | None, *, roots: bool = True) -> Json:
    """Of what a client can do, the part that the proxy can offer an upstream on its behalf."""
    every = declared.model_dump(by_alias=True, exclude_none=True) if declared else {}
    return {
        name: every[name] for name in _RELAYED_CAPABILITIES if name in every and (roots or name != "roots")
    }


def loud_enough(entry: Json, threshold: str | None) -> bool:
    return threshold in _LOG_LEVELS and entry.get("level") in _LOG_LEVELS[_LOG_LEVELS.index(threshold) :]


async def send_request(session: ServerSession, request: Json, during: types.RequestId | None = None) -> Json:
    typed: Any = types.Request[Json | None, str](method=request["method"], params=request.get("params"))
    metadata = ServerMessageMetadata(related_request_id=during)
    return (await session.send_request(typed, _AnyResult, metadata=metadata)).root


async def send_notice(
    session: ServerSession, method: str, params: Json | None, during: types.RequestId | None = None
) -> None:
    typed: Any = types.Notification[Json | None, str](method=method, params=params)
    await session.send_notification(typed, during)


class Client:
    """A 2025 session, or a 2026 client on stdio. Over HTTP, a 2026 client is new with every request."""

    def __init__(self, *, modern: bool = False, capabilities: Json | None = None) -> None:
        self.modern = modern
        self.capabilities = capabilities or {}
        self.session: ServerSession | None = None
        """The channel for messages outside any request, once a 2025 handshake is over."""
        self.log_level = None if modern else "debug"
        self.shares_roots = "roots" in self.capabilities and not modern
        """Whether an upstream may hold this client's roots, which then belong in the key."""
        self.roots: list[Json] = []
        self.roots_digest = ""
        self.roots_listeners: set[Callable[[], None]] = set()
        self._roots_changes = 0
        self._roots_current = False
        self._reachable = asyncio.Event()

    @property
    def must_ask_roots(self) -> bool:
        # A 2026 client does not announce a change of roots, so it is asked with every call.
        return self.shares_roots and (self.modern or not self._roots_current)

    def attach(self, session: ServerSession) -> None:
        self.session = session
        self._reachable.set()

    async def tell(self, method: str, params: Json | None = None) -> None:
        if self.session is not None:
            await send_notice(self.session, method, params)

    async def ask(self, request: Json) -> Json:
        if self.modern:
            raise MCPError(types.INVALID_REQUEST, "This client can be asked only while it waits for a call.")
        await self._reachable.wait()
        assert self.session is not None
        return await send_request(self.session, request)

    async def roots_for_upstream(self) -> list[Json]:
        """A 2025 client's roots as they are now. A 2026 client's as of its latest call, or its first."""
        await self._reachable.wait()
        if not self.modern:
            await self.learn_roots(self.ask)
        return self.roots

    async def learn_roots(self, ask: Callable[[Json], Awaitable[Json]]) -> None:
        changes = self._roots_changes
        try:
            async with asyncio.timeout(_ROOTS_TIMEOUT):
                self.roots = (await ask(ROOTS_REQUEST))["roots"]
            learned = digest(self.roots)
        except (MCPError, TimeoutError, KeyError, ValueError):
            # Roots that cannot be learned are like nobody else's.
            self.roots, learned = [], secrets.token_hex(16)
        changed, self.roots_digest = learned != self.roots_digest, learned
        self._roots_current = changes == self._roots_changes
        if self.modern:
            self._reachable.set()
            if changed:
                self.roots_changed()

    def doubt_roots(self) -> None:
        self._roots_changes += 1
        self._roots_current = False

    def roots_changed(self) -> None:
        self.doubt_roots()
        for listener in self.roots_listeners:
            listener()
