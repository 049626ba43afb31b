"""The ASGI application: its routes, and its life from start to shutdown."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from freshcall.core.errors import StoreDown
from freshcall.feeds import Feeds, feed_statuses
from freshcall.gateway import shown
from freshcall.gateway.config import Config
from freshcall.gateway.facade import Gateway
from freshcall.mcp.catalog import Catalog
from freshcall.mcp.front import Front
from freshcall.mcp.upstream import local_caller
from freshcall.server import openapi
from freshcall.server.admin import Admin
from freshcall.server.authentication import METRICS
from freshcall.server.door import Door
from freshcall.server.lease import Lease
from freshcall.server.mcp_endpoint import McpEndpoint, caller_of
from freshcall.server.requests import Inquiry
from freshcall.server.responses import json_response
from freshcall.server.routes import rest_endpoints
from freshcall.server.routing import Routing
from freshcall.server.settings import parse_settings
from freshcall.server.tools import Tools
from freshcall.server.upstreams import Routes, share_fairly

_EXPOSED = ["age", "cache-status", "mcp-session-id", "retry-after", "www-authenticate"]


class App:
    """A gateway over HTTP. Run it on any ASGI server, or mount it and enter its `lifespan` in the host's.

    `config` gives the `[server]` table, for a gateway that was not made from a file with one.
    With `no_auth` it answers only its own machine, as the one local user.
    """

    def __init__(self, gateway: Gateway, *, config: Config | None = None, no_auth: bool = False) -> None:
        config = config or gateway.config
        self.gateway = gateway
        self.settings = settings = config.section("server", parse_settings)
        self._local_user = local_caller(gateway.config) if no_auth else None
        self._door = door = Door(gateway, config, settings, self._local_user)
        self._front = Front(
            Catalog(gateway, Routes(gateway.config, one_user=no_auth)), caller_of, roots=no_auth
        )
        self._feeds = Feeds.from_config(gateway)
        lease = Lease(gateway)
        self._mcp = McpEndpoint(self._front, lease, settings.max_body)
        self._endpoints = rest_endpoints(Tools(gateway, lease), Admin(gateway))
        self._deadline: float | None = None
        routes = [
            Route("/mcp", door.to(self._mcp), methods=["POST", "GET", "DELETE"]),
            *(Route(e.path, door.to(e.handler, e.needs), methods=[e.method]) for e in self._endpoints),
            Route("/metrics", door.to(self._metrics, METRICS), methods=["GET"]),
            Route("/openapi.json", door.to(self._openapi, anonymous=True), methods=["GET"]),
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            *door.discovery_routes(),
        ]
        self._app: ASGIApp = Routing(routes, self.lifespan)
        if origins := settings.allowed_origins:
            self._app = CORSMiddleware(self._app, origins, ["*"], ["*"], expose_headers=_EXPOSED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Starts the upstreams and feeds. At the end, running writes get `shutdown_timeout` to finish."""
        try:
            await self._front.catalog.start()
            for tool in self.gateway.toolbox.tools.values():
                shown.schema_for_model(tool)  # one that has none would break every caller's list
            await asyncio.to_thread(self._feeds.start)
            if not self._local_user:
                share_fairly(self.gateway)
            async with self._mcp.running():
                self._door.is_open = True
                try:
                    yield
                finally:
                    await self._let_calls_finish()
        finally:
            self._door.is_open = False
            await self._front.close()
            await asyncio.to_thread(self._feeds.close)
            await asyncio.to_thread(self.gateway.close)

    def begin_shutdown(self) -> None:
        """Fail `/readyz` and end the streams of notifications, which would keep the server waiting."""
        self._deadline = self._deadline or time.monotonic() + self.settings.shutdown_timeout
        self._mcp.end_streams()

    async def _let_calls_finish(self) -> None:
        self.begin_shutdown()
        assert self._deadline
        with suppress(TimeoutError):
            async with asyncio.timeout(max(self._deadline - time.monotonic(), 1.0)):
                await self._door.emptied()
                await self._front.close()

    async def _health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _readiness(self, request: Request) -> Response:
        """A store that is down leaves it ready, since reads then go to the origin."""
        is_ready = self._door.is_open and self._deadline is None
        store = "down" if self.gateway.engine.link.down else "up"
        return JSONResponse({"ready": is_ready, "store": store}, 200 if is_ready else 503)

    async def _metrics(self, inquiry: Inquiry) -> Response:
        from freshcall.telemetry.metrics import CONTENT_TYPE, exposition

        feeds = []
        if not self.gateway.engine.link.down:
            with suppress(StoreDown):
                feeds = await asyncio.to_thread(feed_statuses, self.gateway)
        return Response(
            await self.gateway.arun(exposition(self.gateway.engine, feeds)), media_type=CONTENT_TYPE
        )

    async def _openapi(self, inquiry: Inquiry) -> Response:
        tools = self.gateway.toolbox.visible_to(inquiry.caller) if inquiry.caller.user else None
        root, secured = inquiry.scope.get("root_path", ""), self._local_user is None
        return json_response(openapi.document(self.gateway.name, self._endpoints, tools, root, secured))
