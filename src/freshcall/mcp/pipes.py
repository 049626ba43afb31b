"""Standard input and output on the event loop, with a shortcut for lines that can be answered at once.

The SDK's own streams pass each line through a worker thread, which costs more than a hit does.
"""

from __future__ import annotations

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, cast

from mcp.server.stdio import stdio_server

Shortcut = Callable[[bytes], bytes | None]
"""From a line to its reply, or to None if the SDK must handle it."""


class _Wire(asyncio.Protocol):
    """Takes the bytes of standard input, and looks like the text files that the SDK reads and writes."""

    def __init__(self, output: asyncio.WriteTransport, shortcut: Shortcut) -> None:
        self._output = output
        self._shortcut = shortcut
        self._unfinished: list[bytes] = []
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()

    def data_received(self, data: bytes) -> None:
        self._unfinished.append(data)
        if b"\n" not in data:
            return
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest] if rest else []
        for line in lines:
            if (reply := self._shortcut(line)) is None:
                self._lines.put_nowait(line)
            elif not self._output.is_closing():
                self._output.write(reply + b"\n")

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"\n")
        self._lines.put_nowait(None)

    async def __aiter__(self) -> AsyncIterator[str]:
        while (line := await self._lines.get()) is not None:
            if line.strip():
                yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        if not self._output.is_closing():
            self._output.write(text.encode())

    async def flush(self) -> None:
        """The transport sends as soon as it can."""


class _Flushed(asyncio.Protocol):
    def __init__(self) -> None:
        self.done = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        self.done.set()


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


@asynccontextmanager
async def standard_streams(shortcut: Shortcut) -> AsyncIterator[tuple[Any, Any]]:
    if sys.platform == "win32" or not (_is_pipe(0) and _is_pipe(1)):
        # The event loop cannot watch these, so every message takes the SDK's way.
        async with stdio_server() as streams:
            yield streams
        return
    loop = asyncio.get_running_loop()
    source, sink = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    # From here on, whatever a Python tool prints or reads misses the protocol.
    os.dup2(2, 1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    output, flushed = await loop.connect_write_pipe(_Flushed, sink)
    reader, wire = await loop.connect_read_pipe(lambda: _Wire(output, shortcut), source)
    try:
        async with stdio_server(cast(Any, wire), cast(Any, wire)) as streams:
            yield streams
    finally:
        reader.close()
        output.close()
        await asyncio.wait([asyncio.create_task(flushed.done.wait())], timeout=1)
