"""Pairs each recorded request with the one that it follows, and compares them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec

from freshcall.conversation.prefix.causes import Break, differs_in_time, find_breaks, shared_length
from freshcall.conversation.prefix.prompt import Prompt, read_prompt
from freshcall.conversation.prefix.recording import BrokenLine
from freshcall.core.errors import ConfigError

MAX_OPEN_CONVERSATIONS = 200
_WRAPPERS = ("body", "request", "params")  # logs, and the providers' batch files


class Comparison(msgspec.Struct, frozen=True):
    line: int
    follows: int | None
    """The line that it was compared with."""
    relation: Literal["first", "extends", "new_conversation", "server_side", "breaks"]
    matched: int = 0
    """How many of the earlier request's `out_of` characters this one begins with. Not cache hits."""
    out_of: int = 0
    breaks: list[Break] = []


class Audit(msgspec.Struct):
    requests: list[Comparison] = []
    broken_lines: list[BrokenLine] = []
    without_breakpoint: list[int] = []
    """Lines with a request to Claude that asks for no caching."""


class _Latest(NamedTuple):
    """The latest request of one conversation."""

    line: int
    label: Any
    prompt: Prompt


def audit(lines: Iterable[tuple[int, dict[str, Any]] | BrokenLine]) -> Audit:
    """Audit numbered request bodies, such as `enumerate(bodies, 1)`. Conversations may be interleaved."""
    found = Audit()
    latest: dict[int, _Latest] = {}
    for item in lines:
        if isinstance(item, BrokenLine):
            found.broken_lines.append(item)
            continue
        line, record = item
        try:
            new = _Latest(line, *_unwrap(record))
            found.requests.append(_follow(latest, new))
        except (ConfigError, RecursionError) as error:
            problem = str(error) if isinstance(error, ConfigError) else "nested too deeply"
            found.broken_lines.append(BrokenLine(line, problem))
            continue
        if "claude" in new.prompt.model and not new.prompt.has_breakpoint:
            found.without_breakpoint.append(line)
        latest[line] = new
        if len(latest) > MAX_OPEN_CONVERSATIONS:
            del latest[next(iter(latest))]
    return found


def _unwrap(record: dict[str, Any]) -> tuple[Any, Prompt]:
    for name in _WRAPPERS:
        if isinstance(body := record.get(name), dict):
            return record.get("conversation"), read_prompt(body)
    return None, read_prompt(record)


def _follow(latest: dict[int, _Latest], new: _Latest) -> Comparison:
    """The request that `new` continues is no longer its conversation's latest."""
    old = _predecessor([other for other in latest.values() if other.label == new.label], new.prompt)
    if old is None:
        return Comparison(new.line, None, "first")
    opens = new.label is None and _opens_conversation(old.prompt, new.prompt)
    comparison = _compare(old, new, opens)
    if not opens:
        del latest[old.line]
    return comparison


def _predecessor(candidates: list[_Latest], new: Prompt) -> _Latest | None:
    def likeness(candidate: _Latest) -> tuple[int, bool, bool, int]:
        old = candidate.prompt
        same_head = (old.tools.blocks, old.system.blocks) == (new.tools.blocks, new.system.blocks)
        same_start = old.messages.blocks[:1] == new.messages.blocks[:1]
        shared = shared_length(old.messages.blocks, new.messages.blocks) if same_start else 0
        return shared, same_head, shared == len(old.messages.blocks), candidate.line

    return max(candidates, key=likeness, default=None)


def _opens_conversation(old: Prompt, new: Prompt) -> bool:
    """A request in which no model has spoken starts afresh, unless it is the last one again, or retimed."""
    before, after = old.messages.blocks, new.messages.blocks
    shared = shared_length(before, after)
    if not new.is_opening or shared == len(before):
        return False
    return shared == len(after) or shared > 0 or not differs_in_time(before[0], after[0])


def _compare(old: _Latest, new: _Latest, opens: bool) -> Comparison:
    with_messages = not (opens or new.prompt.server_side)
    breaks = list(find_breaks(old.prompt, new.prompt, with_messages))
    before = old.prompt.blocks if with_messages else old.prompt.tools.blocks + old.prompt.system.blocks
    after = new.prompt.blocks
    shared = shared_length(before, after)
    matched = sum(len(block.text) for block in before[:shared])
    if shared < min(len(before), len(after)):
        matched += shared_length(before[shared].text, after[shared].text)
    if old.prompt.model != new.prompt.model:
        matched = 0
    size = sum(len(block.text) for block in before)
    if breaks:
        return Comparison(new.line, old.line, "breaks", matched, size, breaks)
    if new.prompt.server_side:
        return Comparison(new.line, old.line, "server_side", matched, size)
    return Comparison(new.line, old.line, "new_conversation" if opens else "extends", matched, size)
