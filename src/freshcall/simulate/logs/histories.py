"""Every request to a model repeats the conversation so far. Counting its calls again would invent hits."""

from collections import Counter
from typing import Any

from msgspec import Struct

from freshcall.simulate.logs.calls import RecordedCall, digest

_SHORTEST_RANDOM_ID = 20
"""Providers' IDs are longer. A shorter one, such as `call_1`, does not tell conversations apart."""


class _History(Struct):
    length: int
    last_message: int
    calls: int
    conversation: str


class Histories:
    def __init__(self) -> None:
        self.repeats = 0
        self._by_first_call: dict[int, _History] = {}
        self._by_call: dict[int, str] = {}

    def new_among(
        self, found: list[tuple[str, RecordedCall]], messages: list[Any], label: str
    ) -> list[RecordedCall]:
        """The calls of one record that no earlier record held. `label` is its own ID, if it has one."""
        if not found:
            return []
        first_id, first = found[0]
        has_random_ids = len(first_id) >= _SHORTEST_RANDOM_ID
        # A label may name the request rather than the conversation, so random IDs count for more.
        key = hash((first.tenant, first.user, first_id, first.tool, "" if has_random_ids else label))
        known, conversation = 0, first.conversation
        earlier = self._by_first_call.get(key)
        if (
            earlier
            and earlier.length < len(messages)
            and earlier.last_message == digest(messages[earlier.length - 1])
        ):
            known, conversation = earlier.calls, earlier.conversation
        new = []
        occurrences: Counter[str] = Counter()
        for position, (call_id, call) in enumerate(found):
            is_repeat = position < known
            if has_random_ids:  # these also show through a history that was trimmed or edited
                occurrences[call_id] += 1
                identity = hash(
                    (label, call.user, call_id, occurrences[call_id], call.tool, digest(call.arguments))
                )
                is_repeat |= identity in self._by_call
                conversation = self._by_call.setdefault(identity, conversation)
            if not is_repeat:
                call.conversation = conversation
                new.append(call)
        self._by_first_call[key] = _History(len(messages), digest(messages[-1]), len(found), conversation)
        self.repeats += len(found) - len(new)
        return new
