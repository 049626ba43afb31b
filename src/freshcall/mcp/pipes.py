"""Standard input and output, taken over for the protocol."""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from threading import Thread

from freshcall.mcp.peer import Peer

PeerFactory = Callable[[Callable[[bytes], object]], Peer]
"""From the function that writes to the client."""

_TIME_TO_FLUSH = 5.0


def standard_streams(make_peer: PeerFactory) -> AbstractAsyncContextManager[Peer]:
    source, sink = os.dup(0), os.dup(1)
    # From here on, whatever a Python tool prints or reads misses the protocol.
    os.dup2(2, 1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    modes = [os.fstat(descriptor).st_mode for descriptor in (source, sink)]
    can_watch = sys.platform != "win32" and all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)
    return (_on_the_loop if can_watch else _on_threads)(source, sink, make_peer)


class _Pipe(asyncio.Protocol):
    def __init__(self, on_data: Callable[[bytes], object], on_end: Callable[[], object]) -> None:
        self._on_data, self._on_end = on_data, on_end

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_end()


@asynccontextmanager
async def _on_the_loop(source: int, sink: int, make_peer: PeerFactory) -> AsyncIterator[Peer]:
    loop, flushed = asyncio.get_running_loop(), asyncio.Event()
    output, _ = await loop.connect_write_pipe(lambda: _Pipe(len, flushed.set), os.fdopen(sink, "wb", 0))

    def write(data: bytes) -> None:
        if not output.is_closing():
            output.write(data)

    peer = make_peer(write)
    reader, _ = await loop.connect_read_pipe(
        lambda: _Pipe(peer.receive, peer.end), os.fdopen(source, "rb", 0)
    )
    try:
        yield peer
    finally:
        reader.close()
        output.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(flushed.wait(), _TIME_TO_FLUSH)


@asynccontextmanager
async def _on_threads(source: int, sink: int, make_peer: PeerFactory) -> AsyncIterator[Peer]:
    """For files, terminals and Windows, which the event loop cannot watch."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError):
                while data := os.read(source, 1 << 16):
                    loop.call_soon_threadsafe(peer.receive, data)
            loop.call_soon_threadsafe(peer.end)

    def write(data: bytes) -> None:
        while data:
            data = data[os.write(sink, data) :]

    with ThreadPoolExecutor(1) as writer:
        peer = make_peer(lambda data: writer.submit(write, data))
        Thread(target=read, daemon=True).start()
        yield peer
