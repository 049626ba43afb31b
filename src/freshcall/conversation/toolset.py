"""Tool definitions that are the same bytes however they arrived."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

_SETS = frozenset({"required", "enum", "type"})  # lists whose order means nothing to JSON Schema
_VALUES = frozenset({"default", "const", "examples"})  # data, where it does
_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions"})


def definition(name: str, description: str | None, schema: Mapping[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}, **schema}
    return {"name": wire_name(name), "description": description or "", "parameters": _canonical(parameters)}


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """Providers take fewer characters in a name than MCP does."""
    allowed = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
    return name if allowed == name else f"{allowed[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _canonical(schema: Any) -> Any:
    if isinstance(schema, list | tuple):
        return [_canonical(part) for part in schema]
    if not isinstance(schema, Mapping):
        return schema
    return {keyword: _canonical_value(keyword, schema[keyword]) for keyword in sorted(schema)}


def _canonical_value(keyword: str, value: Any) -> Any:
    if keyword in _NAMED_SCHEMAS and isinstance(value, Mapping):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if keyword in _SETS and isinstance(value, list | tuple):
        return sorted(msgspec.to_builtins(value, order="sorted"), key=msgspec.json.encode)
    return msgspec.to_builtins(value, order="sorted") if keyword in _VALUES else _canonical(value)
