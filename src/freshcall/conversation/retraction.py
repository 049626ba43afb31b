"""What `retract()` takes out of a request that the provider will never accept."""

from __future__ import annotations

from msgspec.structs import replace

from freshcall.conversation.entries import Answered, Entry, Noticed, Said
from freshcall.conversation.images import left_out
from freshcall.conversation.notices import without_context
from freshcall.conversation.results import shortened

_RESULT_LENGTH = 1000


def applies_to(entry: Entry) -> bool:
    if isinstance(entry, Answered):
        return bool(entry.images) or len(entry.text) > 2 * _RESULT_LENGTH
    return isinstance(entry, Said) or (isinstance(entry, Noticed) and entry.context_lines > 0)


def remains_of(entry: Entry) -> Entry | None:
    """A call cannot go without its result, and the model must still learn what ran and what changed."""
    if isinstance(entry, Noticed):
        return Noticed(without_context(entry.text, entry.context_lines), at=entry.at)
    if isinstance(entry, Answered):
        notes = [left_out("An image", "the provider refused the request")] if entry.images else []
        return replace(entry, text="\n".join([shortened(entry.text, _RESULT_LENGTH), *notes]), images=[])
    return None
