"""What HTTP adds to the conditions for answering an MCP call at the transport. Any doubt goes to the SDK."""

from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from mcp.shared import inbound
from starlette.requests import Request

from freshcall.engine.call import Call
from freshcall.engine.tool import Tool
from freshcall.gateway.facade import Gateway
from freshcall.mcp import hits
from freshcall.server.lease import Lease
from freshcall.server.requests import Inquiry


class McpHits:
    def __init__(self, gateway: Gateway, lease: Lease) -> None:
        self._gateway, self._lease = gateway, lease
        self._mirrors: WeakKeyDictionary[Tool[Any], bool] = WeakKeyDictionary()

    async def answer(self, request: hits.ToolCall, call: Call[Any], version: str) -> bytes | None:
        if self._lease.must_wait(call):
            await self._lease.wait(call)
        return hits.reply(self._gateway, request, call, version)

    def headers_agree(self, inquiry: Inquiry, name: str, arguments: dict[str, Any]) -> bool:
        """Whether the headers of a 2026 call say what its body says."""
        headers, tool = inquiry.headers, self._gateway.toolbox.tools.get(name)
        if tool is None or headers.get(b"mcp-method") != b"tools/call":
            return False
        if headers.get(b"mcp-name") != _as_header(tool.name):
            return False
        if (mirrors := self._mirrors.get(tool)) is None:
            mirrors = self._mirrors[tool] = bool(inbound.x_mcp_header_map(tool.schema))
        return not (
            mirrors
            and inbound.validate_mcp_param_headers(tool.schema, arguments, Request(inquiry.scope).headers)
        )


@lru_cache(maxsize=1024)
def _as_header(name: str) -> bytes:
    return inbound.encode_header_value(name).encode()
