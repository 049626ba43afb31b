"""The two things that the gateway asks of an upstream: its tools, and a call to one of them."""

import asyncio

from mcp.shared import inbound
from mcp.shared.exceptions import MCPError

from freshcall.core.caller import Sharing, acting_as, current_caller
from freshcall.mcp.dialect import single_use
from freshcall.mcp.errors import UpstreamUnreachable
from freshcall.mcp.link import Link
from freshcall.mcp.links import Links
from freshcall.mcp.listing import Listing
from freshcall.mcp.route import as_keyed
from freshcall.mcp.upstream import Upstream
from freshcall.mcp.visit import current_visit
from freshcall.mcp.wire import Json, with_meta

_LIST_TIMEOUT = 60.0


async def look_at(upstream: Upstream) -> Listing:
    """Start the upstream, list its tools, and stop it."""
    links = Links()
    try:
        return await list_tools(links.to(upstream))
    finally:
        await links.close()


async def list_tools(link: Link) -> Listing:
    connection, upstream = await link.connect(), link.upstream
    try:
        async with asyncio.timeout(_LIST_TIMEOUT):
            tools = await link.list_all("tools/list", "tools") if "tools" in connection.capabilities else []
        named = {upstream.config.prefix + tool["name"]: tool for tool in tools}
    except (MCPError, TimeoutError, KeyError, TypeError) as error:
        raise UpstreamUnreachable(upstream.name, f"it did not list its tools ({error!r})") from error
    server = connection.server_info
    return Listing(str(server.get("name", "")), str(server.get("version", "")), named)


async def call_tool(
    links: Links, upstream: Upstream, definition: Json, sharing: Sharing | None, arguments: Json
) -> Json:
    """`sharing` is that of a read, and None for any other tool."""
    visit, name = current_visit.get(), definition["name"]
    caller, is_read = current_caller(), sharing is not None
    assert caller
    caller = as_keyed(caller, sharing) if sharing else caller
    link = links.to(upstream, caller, visit.client if visit else None)
    params: Json = {"name": name, "arguments": arguments}
    if visit is not None:
        # A read's result is shared by calls whatever their `_meta`, so it must not depend on that.
        params = with_meta(params, visit.trace_meta if is_read else visit.meta)
        if visit.params.get("name") == upstream.config.prefix + name:
            params |= visit.continuation
    headers = {}
    if upstream.config.url:
        headers = inbound.mcp_param_headers(
            inbound.x_mcp_header_map(definition.get("inputSchema")), arguments
        )
    with acting_as(caller):
        result = await link.request("tools/call", params, visit, headers)
    return single_use(result) if is_read and visit and not visit.reusable else result
