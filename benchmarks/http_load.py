"""A raw HTTP load generator: ready-made bytes on kept-alive connections, one call in flight on each."""

import asyncio
import json
import time

import httptools


def raw_request(path, headers, body):
    content = json.dumps(body).encode()
    lines = [f"POST {path} HTTP/1.1", "host: 127.0.0.1", *(f"{name}: {it}" for name, it in headers.items())]
    return "\r\n".join([*lines, f"content-length: {len(content)}\r\n\r\n"]).encode() + content


class _Connection(asyncio.Protocol):
    def __init__(self, next_request, check, seconds):
        self._next_request, self._check, self._seconds = next_request, check, seconds
        self._parser = httptools.HttpResponseParser(self)
        self.latencies, self.ended = [], asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self._transport = transport

    def start(self):
        self._deadline = time.perf_counter() + self._seconds
        self._send()

    def _send(self):
        self._body, request = b"", self._next_request()
        self._sent_at = time.perf_counter()
        self._transport.write(request)

    def data_received(self, data):
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:  # also when `check` raises
            self.ended.set_exception(AssertionError(self._body or data))

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        now = time.perf_counter()
        self.latencies.append(now - self._sent_at)
        if self._parser.get_status_code() != 200 or not self._check(self._body):
            self.ended.set_exception(AssertionError(self._body))
        elif now < self._deadline:
            return self._send()
        else:
            self.ended.set_result(None)
        return self._transport.close()

    def connection_lost(self, error):
        if not self.ended.done():
            self.ended.set_exception(ConnectionError("the server closed the connection"))


async def load(url, next_request, check, in_flight, seconds):
    """The calls a second, and each call's latency. Every response must be a 200 whose body passes `check`."""
    loop, port = asyncio.get_running_loop(), int(url.rpartition(":")[2])
    connections = [_Connection(next_request, check, seconds) for _ in range(in_flight)]
    for connection in connections:
        await loop.create_connection(lambda connection=connection: connection, "127.0.0.1", port)
    began = time.perf_counter()
    for connection in connections:
        connection.start()
    await asyncio.gather(*(connection.ended for connection in connections))
    latencies = [latency for connection in connections for latency in connection.latencies]
    return len(latencies) / (time.perf_counter() - began), latencies
