"""The proxy on standard input and output: one client, who is the local user."""

import asyncio
import gc
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcp.server.context import CallNext, HandlerResult
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from freshcall.gateway.facade import Gateway
from freshcall.mcp import hits
from freshcall.mcp.catalog import Catalog
from freshcall.mcp.client import Client
from freshcall.mcp.front import Front
from freshcall.mcp.peer import Peer
from freshcall.mcp.pipes import standard_streams
from freshcall.mcp.route import Route
from freshcall.mcp.serving import Serving
from freshcall.mcp.upstream import Upstream, local_caller
from freshcall.mcp.visit import Context
from freshcall.stores.sqlite import SqliteStore

_WAIT_FOR_CLIENT = 0.25
_WAIT_FOR_SLOW_UPSTREAM = 15.0
"""Clients give a server 30 to 60 s to start, and would give up on all upstreams for the sake of one."""
_LONGEST_FAREWELL = 30.0
_OPENINGS = ("initialize", "server/discover")
_ENDLESS = "subscriptions/listen"


class StdioProxy:
    """Upstreams start when the client has said what it can do, since their tools may depend on that.

    If the client is slow to speak they first start without it, so that a mistake in the config shows at once.
    """

    def __init__(self, gateway: Gateway, upstreams: Sequence[Upstream] | None = None) -> None:
        self._gateway = gateway
        if isinstance(gateway.engine.link.store, SqliteStore):
            # With one client nobody else waits, and a trip to a thread costs more than SQLite's answer.
            gateway.runtime.ask_store_on_the_loop()
        self._caller = local_caller(gateway.config)
        nobody = Client()
        self.catalog = Catalog(gateway, lambda *_: Route(client=self._front.sole_client or nobody), upstreams)
        self.catalog.patience = _WAIT_FOR_SLOW_UPSTREAM
        self._front: Front = Front(self.catalog, lambda _: self._caller)
        self._front.server.middleware.insert(0, self._await_upstreams)
        self._met, self._connected, self._loaded = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._version: str | None = None
        self._has_started = asyncio.Event()

    async def run(self, on_start: Callable[[], None] = lambda: None) -> None:
        """Until the client closes standard input. `on_start` runs once the tools are known."""
        serving, starting = asyncio.create_task(self._serve()), asyncio.create_task(self._start(on_start))
        try:
            await asyncio.wait([serving, starting], return_when=asyncio.FIRST_COMPLETED)
            if starting.done():
                starting.result()
            await serving
        finally:
            for task in (starting, serving):
                task.cancel()
            await asyncio.gather(starting, serving, return_exceptions=True)
            await self._front.close()

    async def _start(self, on_start: Callable[[], None]) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._met.wait(), _WAIT_FOR_CLIENT)
        has_client = self._met.is_set()
        await self.catalog.start(self._connected.set if has_client else None)
        on_start()
        self._has_started.set()
        if not has_client:
            await self._met.wait()
            await self.catalog.close()
            await self.catalog.start(self._connected.set)
        gc.freeze()  # a full collection would walk all of the SDK's models in the middle of a call
        self._loaded.set()

    async def _serve(self) -> None:
        serving = Serving(self._front.server)

        def make_peer(write: Callable[[bytes], object]) -> Peer:
            made: Peer = Peer(write, lambda message: serving.handle(made, message), self._shortcut)
            return made

        async with standard_streams(make_peer) as peer:
            try:
                await peer.ended.wait()
                # Cancelling at the end of input would leave a running write's outcome unknown.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LONGEST_FAREWELL):
                        await self._has_started.wait()
                        if ending := [task for task, it in peer.handling.items() if it.method != _ENDLESS]:
                            await asyncio.wait(ending)
            finally:
                await peer.cancel_handlers()

    async def _await_upstreams(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.request_id is None:
            return await call_next(ctx)
        if not self._met.is_set() and (
            ctx.method in _OPENINGS or ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        ):
            self._front.sole_client = self._front.client_of(ctx)
            self._met.set()
        if ctx.method in _OPENINGS:
            # The handshake does not wait for the tools: an upstream may want roots before it lists them.
            await self._connected.wait()
        elif self._met.is_set():
            await self._loaded.wait()
            self._version = ctx.protocol_version
        return await call_next(ctx)

    def _shortcut(self, line: bytes) -> bytes | None:
        client, request, version = self._front.sole_client, hits.read_call(line), self._version
        if client is not None and request is None and b"list_changed" in line:
            # Now, or the next call could overtake a change of roots on its way through the SDK.
            client.doubt_roots()
        if client is None or request is None or version is None or client.must_ask_roots:
            return None
        call = hits.begin(self._gateway, request, self._caller, version, client.roots_digest)
        return hits.reply(self._gateway, request, call, version, b"\n") if call else None
