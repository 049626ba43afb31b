"""Explains wrong hits: what differed, and which call should have outdated the result."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from freshcall.core.outcomes import RESULTS, outcome_of_value
from freshcall.core.plain import parsed
from freshcall.simulate.logs.calls import Place, RecordedCall, text_of
from freshcall.simulate.names import sounds_like_read
from freshcall.simulate.report import Suspect, WrongHit

EXAMPLES_PER_TOOL = 3
_REMEMBERED_WRITES = 5_000
_LONGEST_TEXT = 2_000
_ABSENT = object()


class Witness:
    def __init__(self) -> None:
        self.examples: list[WrongHit] = []
        self._given: Counter[str] = Counter()
        self._writes: deque[tuple[int, RecordedCall]] = deque(maxlen=_REMEMBERED_WRITES)
        self._written = 0
        self._last_right: dict[int, tuple[int, Place]] = {}

    def saw(self, call: RecordedCall, key: int | None) -> None:
        """Any call but a wrong hit. A read has a key."""
        if key is None:
            self._written += 1
            self._writes.append((self._written, call))
        else:
            self._last_right[key] = self._written, call.place

    def wrong_hit(self, call: RecordedCall, key: int, reused: Any, recorded: Any) -> None:
        if self._given[call.tool] == EXAMPLES_PER_TOOL or key not in self._last_right:
            return
        self._given[call.tool] += 1
        written, place = self._last_right.pop(key)  # one example for each outdated result
        between = [write for _, write in takewhile(lambda w: w[0] > written, reversed(self._writes))]
        example = WrongHit(
            call.tool,
            _printable(call.arguments),
            call.user,
            str(call.place),
            str(place),
            text_of(reused)[:_LONGEST_TEXT],
            text_of(recorded)[:_LONGEST_TEXT],
            difference(parsed(reused), parsed(recorded)),
            _suspect(call, reused, [write for write in between if write.tenant == call.tenant]),
        )
        self.examples.append(example)


def _suspect(read: RecordedCall, reused: Any, latest_first: list[RecordedCall]) -> Suspect | None:
    """Best of all is a write that succeeded, names what the read asked for, and holds the new values."""
    asked = set(_scalars(read.arguments))
    news = set(_scalars(parsed(read.result))).difference(_scalars(parsed(reused)))

    def shared(write: RecordedCall) -> list[str]:
        text = text_of(write.arguments) + text_of(write.result)
        return sorted(
            value for value in asked if value and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text)
        )

    def likelihood(write: RecordedCall) -> tuple[int, ...]:
        succeeded = not write.failure and outcome_of_value(parsed(write.result)) in RESULTS
        told = set(_scalars([write.arguments, parsed(write.result)]))
        is_own, acts = write.user == read.user, not sounds_like_read(write.tool)
        return succeeded, acts, len(shared(write)), len(news & told), is_own

    write = max(latest_first, key=likelihood, default=None)
    if write is None:
        return None
    return Suspect(write.tool, _printable(write.arguments), str(write.place), _printable(shared(write)))


def difference(reused: Any, recorded: Any) -> str:
    """The first place where two results part, on one line."""
    path = ""
    while True:
        if isinstance(reused, dict) and isinstance(recorded, dict):
            steps = [(f".{k}", reused.get(k, _ABSENT), recorded.get(k, _ABSENT)) for k in reused | recorded]
        elif isinstance(reused, list) and isinstance(recorded, list):
            items = zip([*reused, _ABSENT], [*recorded, _ABSENT], strict=False)
            steps = [(f"[{index}]", old, new) for index, (old, new) in enumerate(items)]
        else:
            break
        if (step := next((step for step in steps if step[1] != step[2]), None)) is None:
            break
        path, reused, recorded = path + step[0], step[1], step[2]
    old, new = (
        "nothing" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
        for value in (reused, recorded)
    )
    alike = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))
    start = max(alike - 30, 0)
    old, new = (
        "..." * bool(start) + text[start : start + 80] + "..." * (len(text) > start + 80)
        for text in (old, new)
    )
    return text_of(f"{path.lstrip('.') or 'the result'}: reused {old}, recorded {new}")


def _scalars(value: Any) -> Iterator[str]:
    unseen = [value]
    while unseen:
        if isinstance(value := unseen.pop(), dict | list):
            unseen += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield str(value)


def _printable(value: Any) -> Any:
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
