"""An upstream as a child process, on POSIX systems."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import cast

from mcp.client.stdio import get_default_environment

from freshcall.gateway.config import UpstreamConfig
from freshcall.mcp.peer import Handler, Peer

_TIME_TO_EXIT = 2.0
_TIME_FOR_LAST_OUTPUT = 0.2


class _Child(asyncio.SubprocessProtocol):
    def __init__(self, handle: Handler) -> None:
        self.peer = Peer(self._write, handle)
        self.exited = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._input = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.peer.receive(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.peer.end()

    def process_exited(self) -> None:
        self.exited.set()
        # A process that it started may keep its output open for ever.
        asyncio.get_running_loop().call_later(_TIME_FOR_LAST_OUTPUT, self.peer.end)

    def _write(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    async def stop(self) -> None:
        """In the protocol's order: end of input, SIGTERM, SIGKILL."""
        self._input.close()
        for stronger in (signal.SIGTERM, signal.SIGKILL, None):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.exited.wait(), _TIME_TO_EXIT)
                break
            if stronger:
                with suppress(OSError):
                    os.killpg(self._process.get_pid(), stronger)
        self._process.close()
        self.peer.end()
        await self.peer.cancel_handlers()


@asynccontextmanager
async def run_child(upstream: UpstreamConfig, handle: Handler) -> AsyncIterator[Peer]:
    _, child = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Child(handle),
        *upstream.command,
        env=get_default_environment() | dict(upstream.env),
        cwd=upstream.cwd,
        stderr=None,
        start_new_session=True,
    )
    try:
        yield child.peer
    finally:
        await child.stop()
