"""Any value as JSON would hold it, for conditions, reports and models."""

from collections.abc import Mapping
from typing import Any

import msgspec


def plain(value: object) -> Any:
    try:
        return msgspec.to_builtins(value, enc_hook=_simplify, str_keys=True)
    except TypeError:  # a key that JSON cannot hold; a write that has run must still get its answer
        if isinstance(value, Mapping):
            return {str(key): plain(item) for key, item in value.items()}
        return list(map(plain, value)) if isinstance(value, list | tuple) else str(value)


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(plain(value)).decode()


def parsed(value: Any) -> Any:
    """The object or array that a text holds as JSON. Anything else comes back as it is."""
    if isinstance(value, str) and value[:64].lstrip()[:1] in ("{", "["):
        try:
            return msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            pass
    return value


def _simplify(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if type(value).__name__ == "deque" else str(value)
