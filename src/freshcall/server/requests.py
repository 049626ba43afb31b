"""Reading a request: its headers, and its body within the limits."""

from codecs import BOM_UTF8
from typing import Any, TypeVar

import msgspec
from starlette.types import Receive, Scope

from freshcall.core.caller import Caller
from freshcall.server.problems import Problem

T = TypeVar("T")

Headers = dict[bytes, bytes]

_SINGLE = frozenset({b"authorization", b"host", b"origin", b"idempotency-key", b"freshcall-user"})
_LONGEST_HEADER = 1024


class Inquiry(msgspec.Struct):
    """An authenticated request, with its body read."""

    scope: Scope
    headers: Headers
    caller: Caller
    body: bytes


def headers_of(scope: Scope) -> Headers:
    headers = dict(listed := scope["headers"])
    if len(headers) < len(listed):
        headers = {}
        for name, value in listed:
            if name in headers and name in _SINGLE:
                raise Problem(400, "bad_header", f"The header {name.decode()} is given twice.")
            headers[name] = headers[name] + b", " + value if name in headers else value
    return headers


def header_text(headers: Headers, name: str) -> str | None:
    if (value := headers.get(name.encode())) is None:
        return None
    if len(value) > _LONGEST_HEADER:
        raise Problem(400, "bad_header", f"The header {name} is over {_LONGEST_HEADER} bytes.")
    try:
        return value.decode()
    except UnicodeError:
        raise Problem(400, "bad_header", f"The header {name} is not UTF-8.") from None


async def read_body(receive: Receive, headers: Headers, max_body: int, max_depth: int) -> bytes:
    pieces, size, declared = [], 0, int(headers.get(b"content-length", 0))
    while max(declared, size) <= max_body:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Problem(400, "bad_body", "The connection closed before the body had arrived.")
        pieces.append(piece := message.get("body", b""))
        size += len(piece)
        if size <= max_body and not message.get("more_body"):
            if not size and (declared or headers.keys() >= {b"upgrade", b"transfer-encoding"}):
                # uvicorn drops it. Taken for an empty one, it would run a write with its default arguments.
                raise Problem(400, "bad_body", "The body was lost. Send it without an Upgrade header.")
            return _within_depth(b"".join(pieces).removeprefix(BOM_UTF8), max_depth)
    raise Problem(413, "body_too_large", f"The body is over the limit of {max_body:,} bytes.")


def decoded(body: bytes, kind: type[T]) -> T:
    """An empty body counts as an empty object."""
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except msgspec.ValidationError as error:
        raise Problem(422, "bad_body", f"The body has the wrong shape: {error}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Problem(400, "bad_body", f"The body is not JSON in UTF-8: {error}.") from None


def _within_depth(body: bytes, max_depth: int) -> bytes:
    if len(body) > max_depth and body.count(b"[") + body.count(b"{") > max_depth:
        try:
            too_deep = _is_deeper(decoded(body, Any), max_depth)
        except RecursionError:
            too_deep = True
        if too_deep:
            raise Problem(400, "body_too_deep", f"The body is nested deeper than {max_depth} levels.")
    return body


def _is_deeper(value: Any, depth: int) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(depth):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in (dict, list)
        ]
    return bool(level)
