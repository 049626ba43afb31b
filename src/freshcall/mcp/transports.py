"""Opens the message streams to an upstream: a child process or a URL."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from freshcall.gateway.config import UpstreamConfig
from freshcall.mcp.route import Route

# The gateway's timeout bounds each call, and a stream of notifications may stay quiet for hours.
_HTTP_TIMEOUT = httpx2.Timeout(30, read=None)
# The gateway's `max_concurrency` bounds the calls; a second bound here would let idle streams starve them.
_HTTP_LIMITS = httpx2.Limits(max_connections=None)
# With these statuses the protocol itself may answer, in the body or by ending the session.
_PROTOCOL_STATUSES = (400, 404)


class HttpFailure(httpx2.RequestError):
    """An error status. The SDK would drop the number, which decides whether a write may run again."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}")
        self.status_code = response.status_code


async def _keep_status(response: httpx2.Response) -> None:
    if response.request.method != "POST" or not response.is_error:
        return
    if response.status_code in _PROTOCOL_STATUSES:
        body, sent = await response.aread(), response.request.headers
        # A 2026 request is in no session, even if a refused handshake has left the ID of one.
        in_session = "mcp-session-id" in sent and "mcp-method" not in sent
        if in_session and (response.status_code == 404 or b"session" in body.lower()):
            response.status_code = 404  # many servers report a forgotten session with the wrong status
            return
        if b'"jsonrpc"' in body:
            return
    raise HttpFailure(response)


@asynccontextmanager
async def open_streams(upstream: UpstreamConfig, route: Route) -> AsyncIterator[tuple[Any, Any]]:
    if upstream.url is None:
        program, *arguments = upstream.command
        child = StdioServerParameters(
            command=program, args=arguments, env=dict(upstream.env), cwd=upstream.cwd
        )
        async with stdio_client(child) as streams:
            yield streams
        return

    async def introduce_owner(request: httpx2.Request) -> None:
        for name, value in route.introduce(route.owner).headers.items():
            request.headers.setdefault(name, value)

    http = httpx2.AsyncClient(
        headers={
            name: value.strip() for name, value in upstream.headers.items()
        },  # tokens come with newlines
        cookies=None if route.is_private else CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        timeout=_HTTP_TIMEOUT,
        limits=_HTTP_LIMITS,
        event_hooks={"request": [introduce_owner], "response": [_keep_status]},
    )
    transport = streamable_http_client(
        upstream.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
    )
    async with http, transport as streams:
        yield streams
