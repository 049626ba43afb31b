"""Why one request does not begin with another, in plain words."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from freshcall.conversation.prefix.prompt import Block, Part, Prompt

_APPEND = "Keep it fixed, and append what changes after the last message."
CAUSES = {
    "model_changed": ("The model changed.", "Each model has its own cache: keep one for a conversation."),
    "settings_changed": (
        "A setting that is part of the cached prompt changed.",
        "Send the same value in every request of a conversation.",
    ),
    "tools_reordered": ("The tools were reordered.", "Sort the tools by name."),
    "tool_keys_reordered": (
        "A tool's schema is the same, but in another order.",
        "Sort the keys of each schema, and its lists of required names.",
    ),
    "tools_changed": (
        "Tools were added or removed.",
        "Send the same tools throughout, unless the user's permissions changed.",
    ),
    "tool_edited": ("A tool's definition changed.", _APPEND),
    "timestamp_in_tool": ("A date or time in a tool's definition changed.", _APPEND),
    "timestamp_in_system": (
        "A timestamp in the system prompt changed.",
        "Take it out of the system prompt, and append the time after the last message.",
    ),
    "id_in_system": ("A generated ID in the system prompt changed.", _APPEND),
    "system_changed": ("The system prompt changed.", _APPEND),
    "timestamp_in_message": (
        "A timestamp in an earlier message changed.",
        "Leave old messages with the time that they had, and append the current one.",
    ),
    "result_rewritten": (
        "An earlier tool result was rewritten.",
        "Leave old results as they were, and append a new read or a notice.",
    ),
    "reasoning_dropped": (
        "The model's earlier reasoning was dropped or edited.",
        "Send back what the provider returned, untouched.",
    ),
    "messages_removed": (
        "Earlier messages were removed or moved.",
        "Only append. If the history must shrink, summarize it rarely and in one large step.",
    ),
    "message_inserted": ("A message was put in before earlier ones.", "Add new messages at the end."),
    "message_edited": ("An earlier message was edited.", "Leave it, and append the correction."),
}

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_TIME = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?(?:[T ]\d\d:[\d:.]{2,16})?|\d\d?[./]\d\d?[./]\d{4}"
    r"|\d\d?:\d\d(?::[\d.]{2,12})?(?: ?[AaPp][Mm])?|\b[12]\d{9}(?:\d{3}|\.\d{1,9})?\b"
    rf"|\b{_MONTH}\.? \d\d?\b|\b\d\d? {_MONTH}\b|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
)
_GENERATED_ID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-f]{16,}")
_AROUND = 40


class Break(msgspec.Struct, frozen=True):
    cause: str
    place: str
    before: str
    after: str
    explanation: str
    fix: str


def find_breaks(old: Prompt, new: Prompt, with_messages: bool) -> Iterator[Break]:
    """The first difference in each part, in the order in which a provider meets them."""
    if old.model != new.model:
        yield _break("model_changed", "model", old.model, new.model)
    if old.tools.blocks != new.tools.blocks:
        yield _in_tools(old.tools, new.tools)
    if old.system.blocks != new.system.blocks:
        yield _in_system(old.system, new.system)
    for name in sorted(old.settings.keys() | new.settings.keys()):
        if old.settings.get(name) != new.settings.get(name):
            before, after = (msgspec.json.encode(prompt.settings.get(name)).decode() for prompt in (old, new))
            yield _break("settings_changed", name, before, after)
    if with_messages and shared_length(old.messages.blocks, new.messages.blocks) < len(old.messages.blocks):
        yield _in_messages(old.messages, new.messages)


def shared_length(old: Sequence[Any], new: Sequence[Any]) -> int:
    """How long the common beginning is. Halving compares slices, which is far quicker than item by item."""
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if old[low:middle] == new[low:middle] else (low, middle - 1)
    return low


def differs_in_time(old: Block, new: Block) -> bool:
    return _differs_in(_TIME, old.text, new.text)


def _in_tools(old: Part, new: Part) -> Break:
    place, before, after = _first_difference(old, new)
    old_names, new_names = ([block.kind for block in part.blocks] for part in (old, new))
    if sorted(old_names) != sorted(new_names):
        gone, added = sorted({*old_names} - {*new_names}), sorted({*new_names} - {*old_names})
        return _break("tools_changed", place, ", ".join(gone), ", ".join(added))
    if old_names != new_names:
        return _break("tools_reordered", place, ", ".join(old_names), ", ".join(new_names))
    if _unordered(msgspec.json.decode(before.text)) == _unordered(msgspec.json.decode(after.text)):
        cause = "tool_keys_reordered"
    else:
        cause = "timestamp_in_tool" if differs_in_time(before, after) else "tool_edited"
    return _break(cause, f"{place} ({after.kind})", before.text, after.text)


def _in_system(old: Part, new: Part) -> Break:
    place, before, after = _first_difference(old, new)
    cause = "system_changed"
    if differs_in_time(before, after):
        cause = "timestamp_in_system"
    elif _differs_in(_GENERATED_ID, before.text, after.text):
        cause = "id_in_system"
    return _break(cause, place, before.text, after.text)


def _in_messages(old: Part, new: Part) -> Break:
    place, before, after = _first_difference(old, new)
    index = shared_length(old.blocks, new.blocks)
    rest_old, rest_new = old.blocks[index + 1 :], new.blocks[index + 1 :]
    in_place = before.kind == after.kind and rest_old == rest_new[: len(rest_old)]
    if before.kind == "reasoning":
        cause = "reasoning_dropped"
    elif not in_place and after in rest_old:
        cause = "messages_removed"
    elif not in_place and before in rest_new:
        cause = "message_inserted"
    elif before.kind != after.kind:
        cause = "messages_removed"
    elif before.kind == "result":
        cause = "result_rewritten"
    elif differs_in_time(before, after):
        cause = "timestamp_in_message"
    else:
        cause = "messages_removed" if len(new.blocks) < len(old.blocks) else "message_edited"
    return _break(cause, place, before.text, after.text)


def _first_difference(old: Part, new: Part) -> tuple[str, Block, Block]:
    index = shared_length(old.blocks, new.blocks)
    before, after = (part.blocks[index] if index < len(part.blocks) else Block("", "") for part in (old, new))
    return (new if index < len(new.places) else old).places[index], before, after


def _differs_in(pattern: re.Pattern[str], old: str, new: str) -> bool:
    """Whether both texts have a match at the first character that differs."""
    at = shared_length(old, new)
    return all(
        any(found.start() <= at <= found.end() for found in pattern.finditer(text, max(0, at - 80), at + 80))
        for text in (old, new)
    )


def _unordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _unordered(item) for name, item in sorted(value.items())}
    return sorted(map(_unordered, value), key=repr) if isinstance(value, list) else value


def _break(cause: str, place: str, before: str, after: str) -> Break:
    at = shared_length(before, after)
    start, end = max(0, at - _AROUND), at + _AROUND
    before, after = (
        ("…" * (start > 0)) + text[start:end] + ("…" * (len(text) > end)) for text in (before, after)
    )
    return Break(cause, place, before, after, *CAUSES[cause])
