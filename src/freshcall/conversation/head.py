"""The fixed part of a request: tools, rules and persona."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from freshcall.conversation.formats.base import Head
from freshcall.conversation.terms import Terms
from freshcall.conversation.toolset import definition
from freshcall.core.caller import Caller
from freshcall.core.hashing import fingerprint, spelled_out
from freshcall.engine.tool import Tool
from freshcall.gateway.shown import schema_for_model

_definitions: WeakKeyDictionary[Tool[Any], bytes] = WeakKeyDictionary()


def head_of(terms: Terms, caller: Caller, tools: Mapping[str, Tool[Any]]) -> tuple[Head, str]:
    """A copy that is the request's own, and a digest that changes whenever the model would see a change."""
    listed = b"[%b]" % b",".join(map(_definition, tools.values()))
    system = [text for text in (terms.rules, terms.persona) if text.strip()]
    # One key for each user: their conversations share a prefix, and no key gets too much traffic.
    cache_key = terms.gateway.engine.link.hasher.digest(
        spelled_out("prompt", caller.tenant, caller.user)
    ).hex()
    head = Head(terms.model, msgspec.json.decode(listed), system, deepcopy(dict(terms.settings)), cache_key)
    return head, fingerprint(spelled_out(*system) + listed)


def _definition(tool: Tool[Any]) -> bytes:
    if tool not in _definitions:
        _definitions[tool] = msgspec.json.encode(
            definition(tool.name, tool.description, schema_for_model(tool))
        )
    return _definitions[tool]
