"""JSON responses."""

import json
from typing import Any

import msgspec
from starlette.responses import Response


class JsonResponse(Response):
    """Lighter to build than Starlette's own, which shows on a hit."""

    status_code, background = 200, None

    def __init__(self, body: bytes, *headers: tuple[bytes, bytes]) -> None:
        self.body = body
        self.raw_headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"cache-control", b"no-store"),  # a cache further on would hear of no write
            *headers,
        ]


def json_response(value: Any) -> Response:
    return JsonResponse(encoded(value))


def encoded(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # half a character, as in some file names, which JSON can only escape
        return json.dumps(value, allow_nan=False).encode()
