"""A running write's hold and pulse, which are renewed until it ends."""

from msgspec import Struct

from freshcall.engine.link import Change, Holding, Link
from freshcall.engine.ports import Batch, Changes, Cursor, Row
from freshcall.engine.steps import Flow

HOLD_SECONDS = 60.0
"""How long a hold outlives its last renewal: after a crash, or an unknown outcome."""
RENEW_EVERY = 1.0


class Running(Struct):
    hold: Holding | None
    """None for a write that changes nothing."""
    pulse: Row | None
    since: float
    """Monotonic, from after the store took the hold."""
    placed: Cursor | None = None
    is_ending: bool = False
    lingers: bool = False
    """Whether its hold stays after it has ended."""

    def held_since(self, changes: Changes, now: float) -> float:
        """From when every process has been able to see the change, given the commit that ended it."""
        if self.hold and self.placed == (changes.epoch, changes.released.get(self.hold.id)):
            return self.since
        return now  # the hold was lost or never placed, so only the stamp tells of the write


class Holds:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.running: dict[str, Running] = {}

    def held_here(self, but: str) -> dict[int, str]:
        holds = [run.hold for name, run in self.running.copy().items() if run.hold and name != but]
        return {mark: hold.cause for hold in holds for mark in self._link.hasher.marks(hold.marks)}

    def renew(self) -> Flow[None]:
        """This also places holds again after a new epoch. Raises `StoreDown`."""
        due = self._link.clock.monotonic() - RENEW_EVERY / 2
        live = [run for run in self.running.copy().values() if not run.is_ending]
        renewed = [run for run in live if run.since <= due or not run.placed]
        if holds := [run.hold for run in renewed if run.hold]:
            yield from self._link.commit(Change(holds=holds))
        ended = [run.hold for run in renewed if run.hold and run.is_ending and not run.lingers]
        if ended:  # they finished during the renewal, which may have put their holds back
            marks = {mark for hold in ended for mark in hold.marks}
            yield from self._link.commit(Change(marks, ended[0].cause, release=[hold.id for hold in ended]))
        for pulse in [run.pulse for run in renewed if run.pulse]:
            yield from self._link.commit(Change(batch=Batch([pulse], expect={pulse.key: pulse.revision})))
