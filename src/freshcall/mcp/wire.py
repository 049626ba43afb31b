"""MCP messages stay plain JSON inside the proxy, so that what it does not know passes through."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

OWN_PREFIX = "freshcall/"
OPERATION_ID = OWN_PREFIX + "operation_id"
FRESHNESS = OWN_PREFIX + "result"
REFUSAL = OWN_PREFIX + "refusal"

UNCACHEABLE: Json = {"ttlMs": 0, "cacheScope": "private"}
"""The hints that 2026 results carry. What the proxy lists or reads can differ by caller, and change."""

_PROTOCOL_PREFIX = "io.modelcontextprotocol/"


def portable_meta(message: Mapping[str, Any]) -> Json:
    """A message's `_meta` without the entries that belong to one hop."""
    return {
        key: value
        for key, value in (message.get("_meta") or {}).items()
        if key != "progressToken" and not key.startswith((_PROTOCOL_PREFIX, OWN_PREFIX))
    }


def with_meta(message: Mapping[str, Any], meta: Json) -> Json:
    """A copy of the message whose `_meta` is replaced."""
    rest = {key: value for key, value in message.items() if key != "_meta"}
    return {**rest, "_meta": meta} if meta else rest


def needs_input(result: Mapping[str, Any]) -> bool:
    return result.get("resultType") == "input_required"
