"""The default store: SQLite files that every process of one machine can share.

state.db         the stamp record, the ledger and the secret
state.db-cache   entries and counters; may be deleted at any time
state.db-bell    empty; see `bell`
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from freshcall.core.clock import Clock
from freshcall.engine.ports import Batch, Changes, Claim, Cursor, Entry, Found, Row, Update
from freshcall.stores.sqlite.entries import EntryFile
from freshcall.stores.sqlite.state import StateFile


class SqliteStore:
    blocks = True
    is_shared = True
    is_remote = False

    def __init__(self, path: Path, clock: Clock | None = None, budget: int = 512 << 20) -> None:
        clock, path = clock or Clock(), path.resolve()
        self._state = StateFile(path, clock)
        self._entries = EntryFile(path.with_name(f"{path.name}-cache"), clock, budget)
        self.is_at, self.peek = self._state.bell.is_at, self._entries.peek

    def look(self, cursor: Cursor, key: str, useless: int | None, claim: Claim | None) -> Found:
        return Found(self._state.catch_up(cursor), *self._entries.get(key, useless, claim))

    def put(self, key: str, entry: Entry | None, seconds: float, claim: str | None) -> int:
        return self._entries.put(key, entry, seconds, claim)

    def drop(self, prefix: str) -> None:
        self._entries.drop(prefix)

    def catch_up(self, cursor: Cursor) -> Changes:
        return self._state.catch_up(cursor)

    def agree(self, name: str, value: str, replace: bool) -> str:
        return self._state.agree(name, value, replace)

    def commit(self, cursor: Cursor, update: Update | None, batch: Batch | None) -> Changes | None:
        return self._state.commit(cursor, update, batch)

    def read(self, keys: Sequence[str]) -> list[Row | None]:
        return self._state.read(keys)

    def search(self, label: str, before: tuple[float, str] | None, limit: int) -> list[Row]:
        return self._state.search(label, before, limit)

    def weakness(self) -> str | None:
        return None

    def count(self, amounts: Mapping[str, float]) -> None:
        self._entries.count(amounts)

    def counts(self) -> dict[str, float]:
        return self._entries.counts()

    def sweep(self) -> None:
        self._entries.sweep()
        self._state.sweep()

    def scrub(self) -> None:
        self._entries.database.scrub()
        self._state.writer.scrub()

    def close(self) -> None:
        for database in (self._entries.database, self._state.reader, self._state.writer):
            database.close()
