"""A process's copy of the stamp record, and the one question asked of it: has a mark been stamped since?

The copy is trusted for a *lease*, counted from before the store was asked. Whoever changes data returns
only once 1.1 leases have passed since the store took its hold. So a call that begins after a write has
returned either finds its lease over and catches up, or has a copy that shows the hold or the stamp.
No message is sent, so none can be lost, and a process that was paused simply finds its lease over.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from freshcall.engine.ports import Changes, Cursor, Hold

LEASE = 0.010
"""A constant of the protocol: every process on a store must use the same."""
LEASE_WAIT = 1.1 * LEASE


class Objection(Struct, frozen=True):
    kind: Literal["outdated", "held", "reset", "unseen"]
    """`unseen`: the view does not reach back far enough to say."""
    cause: str = ""

    def __str__(self) -> str:
        if self.kind in ("outdated", "held"):
            return f"{self.kind} by {self.cause}"
        return "outdated because the store was reset or has forgotten that far back"


_RESET, _UNSEEN = Objection("reset"), Objection("unseen")


class View(Struct):
    """Replaced whole when there is news, so that other threads can read it without a lock."""

    epoch: str = ""
    clock: int = 0
    floor: int = 0
    known_from: int = 0
    stamps: dict[int, tuple[int, str]] = {}
    """Shared with later views of the epoch. A stamp that is too new for this view only costs a miss."""
    held: dict[int, str] = {}
    monotonic_until: float = -math.inf
    wall_until: float = -math.inf

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.epoch, self.clock)

    def objection(self, epoch: str, since: int, marks: Sequence[int]) -> Objection | None:
        """What, if anything, speaks against something observed at clock `since`."""
        if epoch != self.epoch or since < self.floor:
            return _RESET
        if since < self.clock:
            stamps = self.stamps
            for mark in marks:
                if mark in stamps and stamps[mark][0] > since:
                    return Objection("outdated", stamps[mark][1])
            if since < self.known_from:
                return _UNSEEN
        if self.held:
            for mark in marks:
                if mark in self.held:
                    return Objection("held", self.held[mark])
        return None

    def lease_from(self, monotonic: float, wall: float) -> None:
        """Both clocks, because a monotonic one may stand still while the machine sleeps."""
        self.monotonic_until, self.wall_until = monotonic + LEASE, wall + LEASE

    def after(self, changes: Changes, monotonic: float, wall: float) -> "View":
        """The view once `changes`, asked for at these times, are taken in. Replies may come out of order."""
        known = self
        if changes.epoch != self.epoch or changes.after > self.clock:
            known = View(changes.epoch, changes.after, known_from=changes.after)
        stamps = known.stamps
        if changes.floor > known.floor:
            stamps = {mark: stamp for mark, stamp in stamps.items() if stamp[0] > changes.floor}
        for mark, clock, cause in changes.stamps:
            if mark not in stamps or stamps[mark][0] < clock:
                stamps[mark] = (clock, cause)
        reaches_back = changes.clock >= known.known_from
        view = View(
            changes.epoch,
            max(known.clock, changes.clock),
            max(known.floor, changes.floor),
            min(known.known_from, changes.after) if reaches_back else known.known_from,
            stamps,
            held_marks(changes.holds) if changes.clock >= known.clock else known.held,
        )
        if monotonic + LEASE < known.monotonic_until:
            view.monotonic_until, view.wall_until = known.monotonic_until, known.wall_until
        else:
            view.lease_from(monotonic, wall)
        return view


def held_marks(holds: Iterable[Hold]) -> dict[int, str]:
    return {mark: hold.cause for hold in holds for mark in hold.marks}
