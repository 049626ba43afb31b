"""A log's repeats, and which of them each tool's calls reached."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from msgspec import Struct

from freshcall.core.outcomes import Outcome, outcome_of_value
from freshcall.core.plain import parsed
from freshcall.core.tags import Template
from freshcall.simulate.logs import RecordedCall
from freshcall.simulate.logs.calls import digest, text_of
from freshcall.simulate.suggest.errors import TRANSIENT, error_pattern

ENOUGH = 5
"""Repeats that never differed, before a rule rests on them."""

_WIDE, _ALL = "f:*", ""


class Link(NamedTuple):
    """A path into a read and one into a write, as a tag template has them, whose values must be equal."""

    read: str
    write: str


SAME_USER = Link("caller.user", "caller.user")
ANY = Link("", "")


class Event(Struct, gc=False):
    index: int
    overlaps: int
    """The index of the last call that began before this one ended."""
    call: RecordedCall
    outcome: Outcome
    pattern: str | None
    result: int

    @property
    def failed(self) -> bool:
        return self.outcome is Outcome.FAILED

    def roots(self) -> dict[str, Any]:
        result = None if self.failed else parsed(self.call.result)
        return {**self.call.arguments, "caller": {"user": self.call.user}, "result": result}


class Repeat(Struct, frozen=True, eq=False, gc=False):
    before: Event
    after: Event

    @property
    def gap(self) -> float | None:
        start, end = self.before.call.at, self.after.call.at
        return None if start is None or end is None else end - start


class Actor(NamedTuple):
    """A tool's calls that succeeded, or those that failed."""

    tool: str
    failed: bool = False


class Evidence:
    def __init__(self, calls: Sequence[RecordedCall]) -> None:
        self.calls = calls
        self.events: defaultdict[Actor, list[Event]] = defaultdict(list)
        self.changed: defaultdict[str, set[Repeat]] = defaultdict(set)
        self.unchanged: defaultdict[str, set[Repeat]] = defaultdict(set)
        self.echoes: defaultdict[str, int] = defaultdict(int)
        """Calls answered as the last one like it was, whoever made that."""
        self.differs_by_user: set[str] = set()
        self.reach = cache(self._reach)
        self._positions, self._tags = cache(self._positions_of), cache(self._tags_of)
        latest: dict[object, Event] = {}
        starts = [call.at or 0.0 for call in calls]
        for index, call in enumerate(calls):
            event = _event(index, bisect_left(starts, call.ends_at or 0.0, index + 1) - 1, call)
            self.events[Actor(call.tool, event.failed)].append(event)
            if call.from_origin and not (event.failed and re.search(TRANSIENT, text_of(call.result))):
                self._compare(event, latest)
        self.tools = sorted({actor.tool for actor in self.events})

    def count(self, tool: str) -> int:
        return len(self.events[Actor(tool)]) + len(self.events[Actor(tool, True)])

    def _compare(self, event: Event, latest: dict[object, Event]) -> None:
        call = event.call
        anyones = (call.tool, digest(call.arguments))
        own = (anyones, call.tenant, call.user, call.scope)
        if before := latest.get(own):
            repeats = self.unchanged if before.result == event.result else self.changed
            repeats[call.tool].add(Repeat(before, event))
        if event.failed:  # an error is not cached, so nothing repeats it
            latest.pop(own, None)
            return
        if like := before or latest.get(anyones):
            self.echoes[call.tool] += like.result == event.result
            if like.result != event.result and not before:
                self.differs_by_user.add(call.tool)
        latest[own] = latest[anyones] = event

    def _reach(self, read: str, actor: Actor, link: Link) -> frozenset[Repeat]:
        """The repeats that the actor would have outdated, had this link been declared."""
        positions = self._positions(actor, link.write)

        def is_reached(repeat: Repeat, tags: set[str]) -> bool:
            last = max(repeat.before.overlaps, repeat.after.overlaps)
            for tag in [_ALL] if _WIDE in tags else [*tags, _WIDE]:
                calls = positions.get((repeat.before.call.tenant, tag), ())
                begun = bisect_right(calls, (last, len(self.calls)))
                if begun and calls[begun - 1][1] >= repeat.before.index:
                    return True
            return False

        return frozenset(repeat for repeat, tags in self._tags(read, link.read) if is_reached(repeat, tags))

    def _tags_of(self, read: str, path: str) -> list[tuple[Repeat, set[str]]]:
        repeats = self.changed[read] | self.unchanged[read]
        return [(repeat, tags_at(path, repeat.before)) for repeat in repeats]

    def _positions_of(self, actor: Actor, path: str) -> dict[tuple[str, str], list[tuple[int, int]]]:
        """By tenant and tag: each call's index, and the last that it or an earlier one overlaps."""
        positions: defaultdict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for event in self.events[actor]:
            for tag in (_ALL, *tags_at(path, event)):
                calls = positions[event.call.tenant, tag]
                calls.append((event.index, max(event.overlaps, calls[-1][1] if calls else 0)))
        return positions


def tags_at(path: str, event: Event) -> set[str]:
    """Filled in as the engine fills a tag, so that what is missing widens here too."""
    return _template(path).fill(event.roots()) if path else {_WIDE}


@cache
def _template(path: str) -> Template:
    return Template(f"f:{{{path}}}")


def _event(index: int, overlaps: int, call: RecordedCall) -> Event:
    pattern = error_pattern(text_of(call.result))
    outcome = Outcome.FAILED if pattern or call.failure else outcome_of_value(parsed(call.result))
    return Event(index, overlaps, call, outcome, pattern, digest(call.result))
