"""The head of a stamp record: its epoch, clock, floor and holds, and how an update moves them."""

import math

from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.hashing import random_token
from freshcall.engine.ports import Changes, Cursor, Hold, Update

Stamp = tuple[int, int, str]


class Head(Struct):
    epoch: str
    clock: int = 0
    floor: int = 0
    holds: dict[str, tuple[Hold, float]] = {}
    """Each with its deadline."""

    @classmethod
    def new(cls, old: "Head | None" = None) -> "Head":
        """Feeds' holds carry over from `old` as standing ones: a live feed replaces its own."""
        lasting = [hold for hold, _ in old.holds.values() if hold.kind != "timed"] if old else []
        holds = {hold.id: (replace(hold, kind="standing", placed=0), math.inf) for hold in lasting}
        return cls(random_token(), holds=holds)

    def next_deadline(self) -> float:
        return min((deadline for _, deadline in self.holds.values()), default=math.inf)

    def is_behind(self, cursor: Cursor) -> bool:
        """Whether someone has seen further than this, which means that an older copy was restored."""
        return cursor.epoch == self.epoch and cursor.clock > self.clock

    def apply(self, update: Update, now: float) -> tuple[list[Stamp], dict[str, int]]:
        """Returns the stamps to write, and what `Changes.released` should say."""
        clock, before = self.clock + 1, {name: hold for name, (hold, _) in self.holds.items()}
        causes: dict[int, str] = {}
        for name, (hold, deadline) in list(self.holds.items()):
            if deadline <= now:
                causes |= dict.fromkeys(hold.marks, hold.cause)
                del self.holds[name]
                if hold.kind == "dormant":
                    self.holds[name] = replace(hold, kind="standing", placed=clock), math.inf
        for hold in update.holds:
            old = self.holds[hold.id][0] if hold.id in self.holds else None
            if old and old.kind != "dormant" and hold.kind == "dormant":
                causes |= dict.fromkeys(old.marks, old.cause)
            placed = (
                old.placed if old and old.kind == hold.kind and set(old.marks) == set(hold.marks) else clock
            )
            self.holds[hold.id] = (
                replace(hold, placed=placed),
                math.inf if hold.kind == "standing" else now + hold.seconds,
            )
        released = {name: self.holds.pop(name)[0].placed for name in update.release if name in self.holds}
        causes |= dict.fromkeys(update.stamp, update.cause)
        placements = {name: hold.placed for name, (hold, _) in self.holds.items()}
        if causes or placements != {name: hold.placed for name, hold in before.items()}:
            self.clock = clock
        return [(mark, clock, cause) for mark, cause in causes.items()], released

    def after(self, cursor: Cursor) -> int:
        return cursor.clock if cursor.epoch == self.epoch else self.clock

    def changes(self, cursor: Cursor, stamps: list[Stamp], now: float) -> Changes:
        holds = [hold for hold, deadline in self.holds.values() if hold.kind != "dormant" or deadline <= now]
        return Changes(self.epoch, self.clock, self.floor, self.after(cursor), stamps, holds)
