"""Requests and notifications to and from an upstream, over whichever transport it has."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp.shared.dispatcher import DispatchContext, Outbound
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from freshcall.gateway.config import UpstreamConfig
from freshcall.mcp.child import run_child
from freshcall.mcp.peer import Handler, Message
from freshcall.mcp.route import Route
from freshcall.mcp.transports import open_streams

# On Windows it takes the SDK to find a command's program, and to stop the processes that it starts.
OWN_PIPES = sys.platform != "win32"


@asynccontextmanager
async def open_channel(
    upstream: UpstreamConfig, route: Route, handle: Handler
) -> AsyncIterator[tuple[Outbound, asyncio.Event]]:
    """The event is set when the upstream's side closes."""
    if upstream.command and OWN_PIPES:
        async with run_child(upstream, handle) as peer:
            yield peer, peer.ended
        return
    ended = asyncio.Event()

    async def on_message(context: DispatchContext[Any], method: str, params: Mapping[str, Any] | None) -> Any:
        return await handle(Message("2.0", context.request_id, method, dict(params or {})))

    async def dispatch(*, task_status: Any) -> None:
        await dispatcher.run(on_message, on_message, task_status=task_status)
        ended.set()

    async with open_streams(upstream, route) as streams, anyio.create_task_group() as tasks:
        dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(*streams)
        await tasks.start(dispatch)
        yield dispatcher, ended
        tasks.cancel_scope.cancel()
