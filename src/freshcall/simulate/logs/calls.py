"""A recorded tool call, whatever format it was logged in, and the field types that the formats share."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from freshcall.core.outcomes import Outcome
from freshcall.core.plain import parsed

Json = dict[str, Any]

_LATEST = 1e10
"""Unix seconds stay below this until the year 2286, so a larger number is in a smaller unit."""
_sorted_json = msgspec.json.Encoder(order="sorted").encode
_parsed_lately = lru_cache(maxsize=2)(parsed)


class Place(NamedTuple):
    file: str
    line: int
    item: int = 0
    """Its position in an array that is all on that line."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f" (item {self.item})" if self.item else "")


class Unreadable(Exception):
    """A record, or a part of one, is not what its format says. The message names the cause."""


Complain = Callable[[Place, str], None]


class RecordedCall(Struct, gc=False):
    tool: str
    arguments: dict[str, Any]
    place: Place
    conversation: str
    user: str = ""
    """Empty where the log does not say, as is `tenant`."""
    tenant: str = ""
    result: Any = None
    failure: Outcome | None = None
    """Where the log itself marks the result as an error."""
    at: float | None = None
    seconds: float | None = None
    scope: str | None = None
    """Stands for the caller's permissions, versions, locale and context."""
    is_hashed: bool = False
    """Whether `user` and `tenant` are hashes, and so equal no argument that names them."""
    from_origin: bool = True
    """False for a result that a cache served, which says nothing of what the origin would have said."""

    @property
    def ends_at(self) -> float | None:
        """None where the log gives it no duration."""
        return self.at + self.seconds if self.seconds and self.at is not None else None


def data_in(value: Any) -> Any:
    """`parsed`, for those who only look. The replay and the engine each ask it of the same result."""
    return _parsed_lately(value) if type(value) is str else value


def digest(value: Any) -> int:
    """Equal, within this process, for results that say the same: JSON compares by content."""
    data = data_in(value)
    try:
        return hash(data if isinstance(data, str) else _sorted_json(data))
    except (UnicodeError, RecursionError):
        return hash(value if isinstance(value, str) else repr(value))


def arguments_in(value: Any) -> dict[str, Any]:
    if value is None or (isinstance(value, str) and not value.strip()):
        return {}
    arguments = parsed(value)
    # Free text, or JSON that the model got wrong. The tool was called with it all the same.
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def result_in(content: Any) -> Any:
    """Content blocks that are all text become that text."""
    if isinstance(content, list) and content and all(map(_is_text_block, content)):
        return "\n".join(block["text"] for block in content)
    return content


def _is_text_block(block: Any) -> bool:
    is_text = isinstance(block, dict) and block.get("type") in ("text", "input_text", "output_text")
    return is_text and isinstance(block.get("text"), str)


def label_in(fields: Mapping[str, Any], names: Iterable[str]) -> str:
    """The first of these fields that holds a name or an ID."""
    for name in names:
        value = fields.get(name)
        if isinstance(value, dict):
            value = value.get("id")
        if isinstance(value, str | int) and (label := str(value).strip()):
            return text_of(label)
    return ""


def time_in(fields: Mapping[str, Any], names: Iterable[str]) -> float | None:
    """Unix seconds, from ISO 8601 (UTC unless it says otherwise) or from a Unix time in any unit."""
    for name in names:
        if (value := fields.get(name)) not in (None, ""):
            try:
                return _unix_seconds(value)
            except (ValueError, TypeError, OverflowError):
                raise Unreadable(f"{name} is {value!r:.40}, not a Unix time or an ISO 8601 time") from None
    return None


def _unix_seconds(value: Any) -> float:
    if isinstance(value, str) and not value.strip().replace(".", "", 1).isdecimal():
        moment = datetime.fromisoformat(value.strip())
        value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    for per_second in (1, 1e3, 1e6, 1e9):
        if 0 <= (seconds := float(value) / per_second) < _LATEST:
            return seconds
    raise ValueError(value)


def text_of(value: Any) -> str:
    """Text as it is, and anything else as JSON. Half a character, which a log can hold, is spelled out."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
