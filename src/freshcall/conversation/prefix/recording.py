"""Request bodies in a JSON Lines file: writing them from an SDK's HTTP client, and reading them."""

from __future__ import annotations

import codecs
import os
import re
import threading
from collections.abc import Awaitable, Callable, Generator, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from freshcall.core.errors import ConfigError

MAX_LINE_BYTES = 128 * 2**20  # the providers take 32 to 50 MB
_MODEL_PATHS = ("/messages", "/chat/completions", "/responses")
_DOCUMENT = re.compile(rb"\{$|\[\s*(\{|\]|$)")


class BrokenLine(msgspec.Struct, frozen=True):
    line: int
    problem: str


class _Done:
    """Lets one hook serve both kinds of client: an async one awaits what the hook returns."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def record_requests(path: str | os.PathLike[str]) -> dict[str, list[Callable[[Any], Awaitable[None]]]]:
    """`event_hooks` for an SDK's HTTP client, sync or async, that append each model request's body to `path`.

    No header is written, so no API key. The prompts are, so the file is private to its owner.
    """
    file, lock = Path(path).absolute(), threading.Lock()

    def append(data: bytes) -> None:
        with lock, open(file, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(data)

    def hook(request: Any) -> Awaitable[None]:
        if request.method == "POST" and request.url.path.endswith(_MODEL_PATHS):
            append(request.content.translate(None, b"\r\n") + b"\n")
        return _Done()

    append(b"")  # a wrong path should fail here, not as a connection error of the SDK
    return {"request": [hook]}


def read_requests(stream: IO[bytes]) -> Iterator[tuple[int, dict[str, Any]] | BrokenLine]:
    """Each line's number and object, one at a time."""
    pieces = iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b"")
    is_first = True
    for number, line in enumerate((line for piece in pieces for line in _lines_in(piece)), 1):
        if len(line) > MAX_LINE_BYTES:
            raise ConfigError(f"Line {number} is longer than {MAX_LINE_BYTES >> 20} MB, which no request is.")
        if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        if is_first:
            _check_kind_of_file(number, line)
            is_first = False
        try:
            yield number, msgspec.json.decode(line, type=dict[str, Any])
        except RecursionError:
            yield BrokenLine(number, "nested too deeply")
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            yield BrokenLine(number, f"not a JSON object in UTF-8 ({error})")


def _lines_in(piece: bytes) -> list[bytes]:
    """A bare carriage return ends a line too. A piece that was cut at the limit stays too long."""
    return [piece] if len(piece) > MAX_LINE_BYTES else piece.splitlines()


def _check_kind_of_file(number: int, first_line: bytes) -> None:
    if first_line.startswith(b"\x1f\x8b"):
        raise ConfigError("The file is compressed. Pipe it in: zcat FILE | freshcall prefix -")
    if first_line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ConfigError("The file is in UTF-16. Save it as UTF-8.")
    if _DOCUMENT.match(first_line):
        raise ConfigError(
            f"Line {number}: this is one JSON document, not JSON Lines. Put each request on a line of its "
            "own: jq -c '.[]' does that for a list, jq -c . for indented requests."
        )
