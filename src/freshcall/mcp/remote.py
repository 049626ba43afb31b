"""The two things that the gateway asks of an upstream: its tools, and a call to one of them."""

import asyncio
from contextlib import suppress

import msgspec
from mcp.shared import inbound
from mcp.shared.exceptions import MCPError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from freshcall.core.caller import Sharing, acting_as, current_caller
from freshcall.core.log import warn
from freshcall.mcp.dialect import single_use
from freshcall.mcp.errors import UpstreamError, UpstreamLost, UpstreamUnreachable
from freshcall.mcp.link import Link
from freshcall.mcp.links import Links
from freshcall.mcp.listing import Listing
from freshcall.mcp.peer import malformed_answer
from freshcall.mcp.route import as_keyed
from freshcall.mcp.upstream import Upstream
from freshcall.mcp.visit import Visit, current_visit
from freshcall.mcp.wire import UNCACHEABLE, Json, with_meta

_LIST_TIMEOUT = 60.0
_CANCEL_TIMEOUT = 1.0


class _Block(msgspec.Struct):
    text: str = ""
    resource: "_Block | None" = None


class _Result(msgspec.Struct):
    """As much of a result as the gateway looks into. The rest is between the upstream and the client."""

    content: list[_Block] = []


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
        # Without a schema, a tool takes no arguments.
        tools = [
            {**tool, "inputSchema": {"type": "object", **(tool.get("inputSchema") or {})}} for tool in tools
        ]
    except (MCPError, TimeoutError, AttributeError, TypeError) as error:
        raise UpstreamUnreachable(upstream.name, f"it did not list its tools ({error!r})") from error
    valid = [tool for tool in tools if _is_valid(tool, connection.version)]
    named, server = {upstream.config.prefix + tool["name"]: tool for tool in valid}, connection.server_info
    return Listing(str(server.get("name", "")), str(server.get("version", "")), named)


def _is_valid(definition: Json, revision: str) -> bool:
    """A client would reject the whole list, with every other upstream's tools, for one bad definition."""
    try:
        validate_server_result(
            "tools/list", revision, {**UNCACHEABLE, "resultType": "complete", "tools": [definition]}
        )
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"][2:]))
        warn("The tool %r is left out: its %s is not valid MCP.", definition.get("name"), place)
        return False
    return True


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
        if (definition.get("execution") or {}).get("taskSupport") == "required":
            result = await _call_as_task(link, params, visit, headers)
        else:
            result = await link.request("tools/call", params, visit, headers)
    result = _checked(result)
    return single_use(result) if is_read and visit and not visit.reusable else result


async def _call_as_task(link: Link, params: Json, visit: Visit | None, headers: dict[str, str]) -> Json:
    """Waits for the task's end, so that the gateway and the client see an ordinary call."""
    created = await link.request("tools/call", {**params, "task": {}}, visit, headers)
    if "task" not in created:
        return created
    task = {"taskId": created["task"]["taskId"]}
    try:
        return await link.request("tasks/result", task, visit)
    except UpstreamError as error:
        # Even if this request was never sent, the call was.
        raise UpstreamLost(link.upstream.name) from error
    except asyncio.CancelledError:
        with suppress(MCPError, UpstreamError, TimeoutError):
            await asyncio.wait_for(link.request("tasks/cancel", task), _CANCEL_TIMEOUT)
        raise


def _checked(result: Json) -> Json:
    result = {key: value for key, value in result.items() if value is not None}  # Go sends [] as null
    try:
        msgspec.convert(result, _Result)
    except msgspec.ValidationError as error:
        raise malformed_answer(error) from None
    return result
