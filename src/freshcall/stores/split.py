"""A store whose ledger lives elsewhere (`ledger=`)."""

from collections.abc import Callable
from typing import Any

from freshcall.core.errors import StoreDown, WrongStore
from freshcall.engine.ports import Batch, Changes, Cursor, Store, Update

_OF_THE_LEDGER = ("read", "search", "weakness")
_OF_BOTH = ("sweep", "scrub", "close")


class SplitStore:
    """Two stores cannot commit as one, so the stamp record goes first: a hold or a stamp too many only
    costs misses, while a claim without its hold could let a write slip past a reader."""

    def __init__(self, cache: Store, ledger: Store) -> None:
        self._cache, self._ledger = cache, ledger
        self.blocks = cache.blocks or ledger.blocks

    def __getattr__(self, name: str) -> Any:
        if name in _OF_BOTH:
            return self._on_both(name)
        return getattr(self._ledger if name in _OF_THE_LEDGER else self._cache, name)

    def _on_both(self, name: str) -> Callable[[], None]:
        def run() -> None:
            getattr(self._cache, name)()
            getattr(self._ledger, name)()

        return run

    def agree(self, name: str, value: str, replace: bool) -> str:
        try:
            self._ledger.read([])  # so that a ledger that can never work fails at start too
        except StoreDown as error:
            if isinstance(error, WrongStore):
                raise
        return self._cache.agree(name, value, replace)

    def commit(self, cursor: Cursor, update: Update | None, batch: Batch | None) -> Changes | None:
        changes = self._cache.commit(cursor, update, None) if update else self._cache.catch_up(cursor)
        if batch is None or self._ledger.commit(Cursor(), None, batch):
            return changes
        if update and update.holds and not update.stamp:  # an admission that lost its race
            self._cache.commit(cursor, Update(release=tuple(hold.id for hold in update.holds)), None)
        return None
