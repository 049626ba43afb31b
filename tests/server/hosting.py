"""Hosts the MCP servers that the tests use as upstreams."""

import socket
import sys

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel.server import Server
from mcp.server.stdio import stdio_server


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def server_of(name, handlers, **options):
    """Each handler takes the request's context and gives plain JSON."""
    server = Server(name, version="1", **options)
    for method, handler in handlers.items():

        async def handle(context, _, handler=handler):
            result = await handler(context)
            return result and {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result}

        server.add_request_handler(method, types.RequestParams, handle)
    return server


def host(server, wrap=lambda app: app):
    """On standard input and output, or with the argument `http` on a free port."""
    if sys.argv[1:] == ["http"]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
            config = uvicorn.Config(wrap(server.streamable_http_app()), log_level="warning")
            return uvicorn.Server(config).run([listener])

    async def on_stdio():
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())

    return anyio.run(on_stdio)
