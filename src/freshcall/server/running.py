"""Runs the application on uvicorn, in one worker or several."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from freshcall.core.errors import ConfigError, FreshcallError
from freshcall.mcp.loop import log_to_standard_error
from freshcall.server.app import App
from freshcall.server.connection import Connection

_KEEP_ALIVE = 75
"""Longer than the usual load balancer's, or it would send requests down connections that are closing."""
_YOUNG_OBJECTS = 10_000
"""Enough that most calls in flight end before the collector looks at them."""


def serve(open_app: Callable[[], App], host: str, port: int, workers: int) -> None:
    """`open_app` is called again in each worker, so it must be possible to pickle."""
    app = open_app()
    if workers > 1 and not app.gateway.engine.link.store.is_shared:
        raise ConfigError("workers on memory:// would not see each other's writes; use SQLite or Redis")
    worker = _Worker(app) if workers == 1 else None
    config = uvicorn.Config(
        (lambda: worker) if worker else partial(_open_worker, open_app),
        factory=True,
        interface="asgi3",
        workers=workers,
        lifespan="on",
        http=Connection,
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,  # paths and queries name users and operations
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=max(round(app.settings.shutdown_timeout), 1),
    )
    with _listening(host, port) as listener:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"freshcall: MCP at {address}/mcp, REST described at {address}/openapi.json", file=sys.stderr)
        if worker is None:
            app.gateway.close()
            supervisor = Multiprocess(config, [listener])
            supervisor.run()
            if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
                raise FreshcallError("a worker could not start")
            return
        try:
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
        finally:
            if worker.failure:  # in place of uvicorn's bare exit
                raise worker.failure


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise FreshcallError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _open_worker(open_app: Callable[[], App]) -> ASGIApp:
    return _Worker(open_app(), reports=True)


class _Worker:
    """Tells the application of a signal at once. uvicorn would first wait for every response to end."""

    def __init__(self, app: App, reports: bool = False) -> None:
        self._app, self._reports = app, reports
        log_to_standard_error()
        self.failure: FreshcallError | None = None

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._live(receive, send) if scope["type"] == "lifespan" else self._app(scope, receive, send)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(
                number, partial(self._on_signal, asyncio.get_running_loop(), signal.getsignal(number))
            )
        try:
            async with self._app.lifespan():
                gc.freeze()  # or each full collection would stop every call to walk all that was imported
                gc.set_threshold(_YOUNG_OBJECTS)
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except FreshcallError as error:
            self.failure = error
            await send({"type": "lifespan.startup.failed", "message": str(error) if self._reports else ""})
        else:
            await send({"type": "lifespan.shutdown.complete"})

    def _on_signal(self, loop: asyncio.AbstractEventLoop, uvicorns: Any, *details: object) -> None:
        loop.call_soon_threadsafe(self._app.begin_shutdown)
        uvicorns(*details)
