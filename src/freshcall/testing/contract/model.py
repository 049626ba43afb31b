"""A store in plain dictionaries, written from the words of `engine.ports` alone, and random calls for it.

Time passes only between calls, and only by enough to end whatever is brief.
"""

from random import Random
from typing import Any, Literal

from msgspec.structs import replace

from freshcall.engine.ports import Batch, Changes, Claim, Entry, Hold, Row, Update
from freshcall.testing.contract.fixtures import BRIEF, LONG

KEYS, LABELS, NAMES = ["a", "ab", "b", "c", "d"], ["x", "xy", "y"], ["one", "two", "three"]
_KINDS: list[Literal["timed", "dormant", "standing"]] = ["timed", "dormant", "standing"]


class Model:
    def __init__(self, clock: int) -> None:
        self.clock = clock
        self.stamps: dict[int, int] = {}
        self.holds: dict[str, Hold] = {}
        self.rows: dict[str, Row] = {}
        self.entries: dict[str, tuple[Entry, float]] = {}
        self.claims: dict[str, Claim] = {}

    def commit(self, update: Update | None, batch: Batch | None) -> dict[str, int] | None:
        """What was released, or None if it is refused."""
        if batch:
            if any(self.revision(key) != revision for key, revision in batch.expect.items()):
                return None
            self.rows = {key: row for key, row in self.rows.items() if key not in batch.delete}
            self.rows |= {row.key: row for row in batch.put}
        return self._update(update) if update else {}

    def _update(self, update: Update) -> dict[str, int]:
        tick, stamped, is_news = self.clock + 1, list(update.stamp), bool(update.stamp)
        for hold in update.holds:
            old = self.holds.get(hold.id)
            if old and (old.kind, old.marks) == (hold.kind, hold.marks):
                self.holds[hold.id] = replace(hold, placed=old.placed)
                continue
            if old and old.kind != "dormant" and hold.kind == "dormant":
                stamped += old.marks
            self.holds[hold.id], is_news = replace(hold, placed=tick), True
        released = {name: self.holds.pop(name).placed for name in update.release if name in self.holds}
        self.stamps |= dict.fromkeys(stamped, tick)
        self.clock += bool(is_news or released)
        return released

    def look(self, key: str, useless: int | None, claim: Claim | None) -> tuple[Entry | None, str | None]:
        if key in self.entries and self.entries[key][0].id != useless:
            return self.entries[key][0], None
        if key in self.claims and not (claim and claim.token == self.claims[key].token):
            return None, self.claims[key].token
        if claim:
            self.claims[key] = claim
        return None, None

    def put(self, key: str, entry: Entry | None, seconds: float, claim: str | None) -> None:
        if entry:
            self.entries[key] = entry, seconds
        if key in self.claims and self.claims[key].token == claim:
            del self.claims[key]

    def end_what_is_brief(self) -> bool:
        """Whether there was any."""
        holds = [hold for hold in self.holds.values() if hold.seconds == BRIEF and hold.kind != "standing"]
        self.clock += bool(holds)
        for hold in holds:
            self.stamps |= dict.fromkeys(hold.marks, self.clock)
            del self.holds[hold.id]
            if hold.kind == "dormant":
                self.holds[hold.id] = replace(hold, kind="standing", placed=self.clock)
        before = len(self.rows), len(self.entries), len(self.claims)
        self.rows = {key: row for key, row in self.rows.items() if row.lifetime != BRIEF}
        self.entries = {key: kept for key, kept in self.entries.items() if kept[1] != BRIEF}
        self.claims = {key: claim for key, claim in self.claims.items() if claim.seconds != BRIEF}
        return bool(holds) or before != (len(self.rows), len(self.entries), len(self.claims))

    def revision(self, key: str) -> str | None:
        return self.rows[key].revision if key in self.rows else None

    def search(self, label: str, before: tuple[float, str] | None, limit: int) -> list[Row]:
        rows = [row for row in self.rows.values() if label in row.labels]
        rows.sort(key=lambda row: (row.at, row.key), reverse=True)
        return [row for row in rows if not before or (row.at, row.key) < before][:limit]

    def news(self, after: int) -> tuple[Any, ...]:
        stamps = sorted((mark, clock) for mark, clock in self.stamps.items() if clock > after)
        return self.clock, stamps, {hold for hold in self.holds.values() if hold.kind != "dormant"}


def news_in(changes: Changes) -> tuple[Any, ...]:
    holds = {replace(hold, marks=tuple(sorted(hold.marks))) for hold in changes.holds}
    return changes.clock, sorted(stamp[:2] for stamp in changes.stamps), holds


def some_seconds(random: Random) -> float:
    return BRIEF if random.random() < 0.1 else LONG


def some_update(random: Random) -> Update:
    names = random.sample(NAMES, random.randint(0, 2))
    cut = random.randint(0, len(names))
    holds = [
        Hold(name, random.choice([(1,), (1, 2), (3,)]), name, some_seconds(random), random.choice(_KINDS))
        for name in names[:cut]
    ]
    stamp = tuple(random.sample(range(6), random.choice([0, 0, 1, 3])))
    return Update(stamp, random.choice(NAMES), tuple(holds), tuple(names[cut:]))


def some_batch(random: Random, model: Model, may_conflict: bool) -> Batch:
    keys = random.sample(KEYS, random.randint(0, 3))
    cut = random.randint(0, len(keys))
    rows = [
        Row(
            key,
            random.randbytes(3),
            f"r{random.getrandbits(32)}",
            tuple(random.sample(LABELS, random.randint(0, 2))),
            random.randint(0, 2),
            random.choice([None, some_seconds(random)]),
        )
        for key in keys[cut:]
    ]
    expect = {key: model.revision(key) for key in random.sample(KEYS, random.randint(0, 2))}
    if may_conflict and random.random() < 0.3:
        expect[random.choice(KEYS)] = random.choice([None, "r0"])
    return Batch(rows, keys[:cut], expect)
