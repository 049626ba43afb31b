"""Finds the identifiers that a read and a write have in common."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import Struct

from freshcall.simulate.names import sounds_like_identifier
from freshcall.simulate.suggest.evidence import Actor, Evidence, Link

_SAMPLE = 2_000
_DEEPEST = 4
_MOST_FIELDS = 200
_LONGEST_IDENTIFIER = 300
_LEAST_OVERLAP = 0.3


class Field(Struct, frozen=True):
    path: str
    by_call: tuple[frozenset[str], ...]
    values: frozenset[str]

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def in_result(self) -> bool:
        return is_in_result(self.path)


class Fields:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.of = cache(self._of)

    def links(self, read: str, actor: Actor, prefer_result: bool) -> list[Link]:
        """A rejected write skips its result's tags, so where it has both, `prefer_result` saves hits."""
        own = [
            field
            for field in self.of(Actor(read), False)
            if not field.in_result or sounds_like_identifier(field.name)
        ]
        return [Link(a.path, b.path) for a in own for b in self.of(actor, prefer_result) if _overlap(a, b)]

    def _of(self, actor: Actor, prefer_result: bool) -> list[Field]:
        """The fields that most calls have. Of those that always agree, one."""
        events = self._evidence.events[actor][:_SAMPLE]
        found: list[defaultdict[str, set[str]]] = []
        for event in events:
            values: defaultdict[str, set[str]] = defaultdict(set)
            found.append(values)
            roots = event.roots()
            del roots["caller"]
            for path, value in _leaves(roots, "", 0):
                values[path].add(value)
        usual = Counter(path for values in found for path in values).most_common(_MOST_FIELDS)
        paths = [path for path, count in usual if 2 * count >= len(events)]
        paths.sort(key=lambda path: (is_in_result(path) != prefer_result, len(path), path))
        fields: dict[object, Field] = {}
        for path in paths:
            by_call = tuple(frozenset(values.get(path, ())) for values in found)
            fields.setdefault(by_call, Field(path, by_call, frozenset().union(*by_call)))
        return list(fields.values())


def name_of(path: str) -> str:
    return path.replace("[*]", "").rpartition(".")[2]


def is_in_result(path: str) -> bool:
    return bool(re.match(r"result($|[.\[])", path))


def _overlap(a: Field, b: Field) -> bool:
    are_identifiers = sounds_like_identifier(a.name), sounds_like_identifier(b.name)
    if a.name == b.name and all(are_identifiers) and a.name != "id":
        return True
    shared = a.values & b.values
    if a.name != b.name and not all(are_identifiers):  # a count or an amount can equal an ID by chance
        shared = frozenset(value for value in shared if not (value.isdecimal() and len(value) < 5))
    return bool(shared) and len(shared) >= _LEAST_OVERLAP * min(len(a.values), len(b.values))


def _leaves(value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        if depth > _DEEPEST:
            return
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, int) or (path and re.search(r"\d{3}", key)):  # a table keyed by ID is a list
                yield from _leaves(item, f"{path}[*]", depth + 1)
            elif re.fullmatch(r"[\w-]+", key):
                yield from _leaves(item, f"{path}.{key}" if path else key, depth + 1)
    elif type(value) in (str, int) and 0 < len(text := str(value).strip()) <= _LONGEST_IDENTIFIER:
        yield path, text.casefold()
