"""A client's connection to `freshcall serve`: uvicorn's HTTP/1.1, with three things put right."""

import asyncio
import re
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LONGEST_HEAD = 64 << 10

_OFFER_OF_HTTP2 = re.compile(rb"(?i)\r\nupgrade(?=: *h2c\r\n)")
"""Java's client makes one by default, and the parser then skips the body. No JSON text looks like it."""


class Connection(HttpToolsProtocol):
    _head_size = 0
    """Bytes since the last piece of a body. The parser would keep any amount, before authentication."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _JoiningTransport(transport))

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        self._head_size += len(data)
        super().data_received(_OFFER_OF_HTTP2.sub(b"\r\nignored", data) if b"h2c\r" in data else data)
        if self._head_size > LONGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are over the limit of {LONGEST_HEAD:,} bytes.")

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_size = 0
        super().on_message_complete()


class _JoiningTransport:
    """Sends a response's head and body together. A second packet costs both ends more than a hit does."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._soon = transport, asyncio.get_running_loop().call_soon
        self._held: bytes | None = None
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._held is None:
            self._held = data
            self._soon(self._flush)
        else:
            held, self._held = self._held, None
            self._transport.writelines((held, data))

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        held, self._held = self._held, None
        if held and not self.is_closing():
            self._transport.write(held)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
