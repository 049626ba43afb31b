"""Answers a hit at the transport, from bytes rendered once. The SDK's dispatch costs many times more.

Whatever is not plainly a valid call with a hit is left to the SDK, so that no error is worded twice.
"""

from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import mcp_types as types
import msgspec
from mcp_types.methods import validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS
from msgspec import Raw, Struct, field

from freshcall.core.caller import Caller
from freshcall.core.dialect import Dialect
from freshcall.core.result import Result
from freshcall.engine.call import Call
from freshcall.gateway.facade import Gateway
from freshcall.gateway.model_calls import begin_said
from freshcall.mcp.calls import in_revision
from freshcall.mcp.presenting import tool_result
from freshcall.mcp.wire import OPERATION_ID, Json

_LARGEST_META = 4096


class CallParams(Struct, forbid_unknown_fields=True):
    name: str
    arguments: Json = {}
    meta: Raw = field(default=Raw(b"{}"), name="_meta")


class ToolCall(Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: CallParams


class _Envelope(NamedTuple):
    version: str | None
    """The revision that a 2026 request names."""


_decode = msgspec.json.Decoder(ToolCall).decode
_encode = msgspec.json.Encoder().encode


def read_call(message: bytes) -> ToolCall | None:
    try:
        return _decode(message)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def begin(
    gateway: Gateway, request: ToolCall, caller: Caller, version: str, variant: str = ""
) -> Call[Any] | None:
    """The read that a valid request asks for. Checking HTTP headers against the body is the transport's job.

    `version` is the revision of the client's session, or the one in the request's header. `variant` is the
    `roots_digest` of a client that shares roots.
    """
    params = request.params
    envelope = _envelope(bytes(params.meta)) if len(params.meta) <= _LARGEST_META else None
    if envelope is None or envelope.version != (None if version in HANDSHAKE_PROTOCOL_VERSIONS else version):
        return None
    try:
        call = begin_said(gateway, params.name, params.arguments, caller, variant=variant)
    except Exception:
        return None
    return call if call.key else None


def reply(
    gateway: Gateway, request: ToolCall, call: Call[Any], version: str, end: bytes = b""
) -> bytes | None:
    """The whole JSON-RPC response, if the call is a hit. It never blocks."""
    try:
        result = gateway.rendered_at_once(call, _renderer(version, call.tool.dialect))
    except Exception:
        return None
    return result and b'{"jsonrpc":"2.0","id":%b,"result":%b}%b' % (_encode(request.id), result, end)


@lru_cache(maxsize=256)
def _envelope(raw: bytes) -> _Envelope | None:
    """None unless the SDK would accept this `_meta`."""
    try:
        meta = msgspec.json.decode(raw, type=Json)
        version = meta.get(types.PROTOCOL_VERSION_META_KEY)
        if OPERATION_ID in meta or (
            types.PROTOCOL_VERSION_META_KEY in meta and version not in MODERN_PROTOCOL_VERSIONS
        ):
            return None
        validate_client_request(
            "tools/call", version or LATEST_HANDSHAKE_VERSION, {"name": "", "_meta": meta}
        )
    except (ValueError, RecursionError):
        return None
    return _Envelope(version)


@cache
def _renderer(version: str, dialect: Dialect) -> Any:
    modern = version in MODERN_PROTOCOL_VERSIONS

    def render(result: Result[Any]) -> bytes:
        return _encode(in_revision(tool_result(dialect, result, modern=modern), modern=modern))

    return render
