"""What HTTP adds to the conditions for answering an MCP call at the transport. Any doubt goes to the SDK."""

from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from mcp.server.streamable_http import check_accept_headers
from mcp.shared import inbound
from starlette.requests import Request

from freshcall.engine.tool import Tool
from freshcall.gateway.facade import Gateway
from freshcall.mcp import hits
from freshcall.server.lease import Lease
from freshcall.server.requests import Inquiry


class McpHits:
    def __init__(self, gateway: Gateway, lease: Lease) -> None:
        self._gateway, self._lease = gateway, lease
        self._mirrors: WeakKeyDictionary[Tool[Any], bool] = WeakKeyDictionary()

    async def answer(
        self, inquiry: Inquiry, version: str, *, modern: bool, variant: str = ""
    ) -> bytes | None:
        headers = inquiry.headers
        request = hits.read_call(inquiry.body)
        if request is None or not _is_acceptable(headers.get(b"accept"), headers.get(b"content-type")):
            return None
        params = request.params
        if modern and not self._headers_agree(inquiry, params.name, params.arguments):
            return None
        if (call := hits.begin(self._gateway, request, inquiry.caller, version, variant)) is None:
            return None
        if self._lease.has_lapsed_for(call):
            await self._lease.renew()
        return hits.reply(self._gateway, request, call, version)

    def _headers_agree(self, inquiry: Inquiry, name: str, arguments: dict[str, Any]) -> bool:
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


@lru_cache(maxsize=32)
def _is_acceptable(accept: bytes | None, content_type: bytes | None) -> bool:
    request = Request({"type": "http", "headers": [(b"accept", accept or b"")]})
    return (
        all(check_accept_headers(request)) and (content_type or b"").partition(b";")[0] == b"application/json"
    )
