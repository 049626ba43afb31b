"""What the store could not take. It is delivered before this process serves a hit again."""

from collections import deque
from threading import Lock

from msgspec.structs import replace

from freshcall.core.errors import StoreDown
from freshcall.core.log import warn
from freshcall.core.marks import EVERYTHING
from freshcall.engine.link import Change, Link
from freshcall.engine.ports import Batch, Changes, Claim
from freshcall.engine.steps import Flow

MOST_DEBTS = 10_000
"""Past this, new ones become one stamp of everything, and their ledger records are lost."""

_PROBE = Claim("probe", 0.001)


class Debts:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._owed: deque[Change] = deque()
        self._lock = Lock()
        self._recovering = Lock()

    def __bool__(self) -> bool:
        return bool(self._owed)

    def copy(self) -> "Debts":
        """The same debts under new locks."""
        debts = Debts(self._link)
        debts._owed = self._owed.copy()
        return debts

    def owe(self, change: Change) -> None:
        with self._lock:
            if len(self._owed) > MOST_DEBTS:
                self._owed.pop()
                change = Change({EVERYTHING}, "writes during an outage")
            self._owed.append(change)
            self._link.down = True

    def deliver(self, change: Change) -> Flow[Changes | None]:
        """Commit now, or else later (None). If the ledger has moved on meanwhile, the stamps still count."""
        try:
            return (yield from self._commit(change))
        except StoreDown:
            self.owe(change)
            return None

    def recover(self) -> Flow[None]:
        """Try a store that was down. Only the background does this, so no call waits for it."""
        if not self._recovering.acquire(blocking=False):
            return
        try:
            yield from self._link.commit(Change(batch=Batch()))
            while self._owed:
                yield from self._commit(self._owed[0])
                self._owed.popleft()
            yield from self._link.look("probe", None, _PROBE)
        except StoreDown:
            return
        finally:
            self._recovering.release()
        with self._lock:
            if self._link.down and not self._owed:
                self._link.down = False
                warn("The store is back.")

    def _commit(self, change: Change) -> Flow[Changes | None]:
        changes = yield from self._link.commit(change)
        return changes or (yield from self._link.commit(replace(change, batch=None)))
