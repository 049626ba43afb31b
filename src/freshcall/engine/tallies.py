"""Counts by permission scope, and the ages of what was served.

A caller's permissions may be personal and without number (`doc:1234`). So only those that a tool or the
telemetry settings name are scopes, and a call counts under each of them that its caller holds.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator

Counts = defaultdict[str, float]

AGES = (1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 21600.0, 86400.0)
"""The upper bounds of the age buckets, in seconds. One more bucket takes the rest."""
AGE_COUNTERS = (*(f"age:{bound:g}" for bound in AGES), "age:+Inf")
NO_SCOPE, OTHER = "(none)", "(other)"

_MOST_TALLIES = 256
_MOST_REMEMBERED = 256


class Tally:
    """One tool's counts for the callers with the same scopes. A hit adds to slots, which is quickest."""

    __slots__ = ("age_seconds", "counts", "dollars_saved", "hits_by_age", "seconds_saved")

    def __init__(self) -> None:
        self.hits_by_age = [0] * len(AGE_COUNTERS)
        self.age_seconds = self.seconds_saved = self.dollars_saved = 0.0
        self.counts: Counts = defaultdict(int)


class Tallies:
    """Of one tool."""

    def __init__(self, scopes: Collection[str]) -> None:
        self._scopes = scopes
        self._by_scopes: dict[frozenset[str], Tally] = {}
        self.by_permissions: dict[Collection[str], Tally] = {}
        """What `of` has worked out lately."""

    def of(self, permissions: Collection[str]) -> Tally:
        held = frozenset(permissions).intersection(self._scopes)
        if held not in self._by_scopes and len(self._by_scopes) >= _MOST_TALLIES:
            held = frozenset({OTHER})
        if len(self.by_permissions) >= _MOST_REMEMBERED:
            self.by_permissions.clear()
        tally = self._by_scopes.get(held) or self._by_scopes.setdefault(held, Tally())
        self.by_permissions[permissions] = tally
        return tally

    def amounts(self) -> Iterator[tuple[str, float]]:
        """Each counter may come several times, to be added up."""
        for held, tally in self._by_scopes.copy().items():
            hits_by_age = tally.hits_by_age.copy()
            yield from zip(AGE_COUNTERS, hits_by_age, strict=True)
            for name in ("age_seconds", "seconds_saved", "dollars_saved"):
                yield name, getattr(tally, name)
            for name, amount in {"hit": sum(hits_by_age), **tally.counts.copy()}.items():
                yield name, amount
                for scope in held or [NO_SCOPE] * bool(self._scopes):
                    yield f"scope:{name}:{scope}", amount


def count_stale(counts: Counts, age: float) -> None:
    counts["stale"] += 1
    counts[AGE_COUNTERS[bisect_left(AGES, age)]] += 1
    counts["age_seconds"] += age
