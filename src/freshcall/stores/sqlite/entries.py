"""The file of cached entries. It is bounded in size, and replaced if it is ever damaged."""

from collections.abc import Mapping
from pathlib import Path
from sqlite3 import Connection

from freshcall.core.clock import Clock
from freshcall.engine.ports import Claim, Entry
from freshcall.stores.sqlite.database import LONG_WAIT, Database

_FORMAT = 1
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (key TEXT NOT NULL UNIQUE, id INTEGER, expires_at REAL, body BLOB);
    CREATE TABLE IF NOT EXISTS claims (key TEXT PRIMARY KEY, token TEXT, expires_at REAL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, amount REAL) WITHOUT ROWID;
"""
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_ENTRY = "SELECT id, body FROM entries WHERE key = ? AND expires_at > ? AND id IS NOT ?"
_SWEPT_AT_ONCE = 2000


class EntryFile:
    def __init__(self, path: Path, clock: Clock, budget: int) -> None:
        self.database = Database(path, _SCHEMA, _FORMAT, is_disposable=True)
        self._clock, self._budget = clock, budget
        self._until_tidy = 0
        self._swept_to = 0

    def peek(self, key: str) -> Entry | None:
        row = self.database.glance(_ENTRY, (key, self._clock.wall(), None))
        return Entry(*row) if row else None

    def get(self, key: str, useless: int | None, claim: Claim | None) -> tuple[Entry | None, str | None]:
        """The entry, or else a rival's token."""

        def look(connection: Connection) -> tuple[Entry | None, str | None]:
            if row := connection.execute(_ENTRY, [key, now, useless]).fetchone():
                return Entry(*row), None
            query = "SELECT max(token) FROM claims WHERE key = ? AND expires_at > ? AND token IS NOT ?"
            return None, connection.execute(query, [key, now, claim and claim.token]).fetchone()[0]

        def look_and_claim(connection: Connection) -> tuple[Entry | None, str | None]:
            assert claim
            if not any(found := look(connection)):
                connection.execute(
                    "INSERT OR REPLACE INTO claims VALUES (?, ?, ?)", [key, claim.token, now + claim.seconds]
                )
            return found

        now = self._clock.wall()
        found = self.database.run(look)
        return found if any(found) or not claim else self.database.run(look_and_claim, begin="write")

    def put(self, key: str, entry: Entry | None, seconds: float, claim: str | None) -> int:
        def write(connection: Connection) -> int:
            connection.execute("DELETE FROM claims WHERE key = ? AND token = ?", [key, claim])
            if entry is None or len(entry.body) > self._budget // 2:
                return 0
            values = [key, entry.id, self._clock.wall() + seconds, entry.body]
            connection.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", values)
            self._until_tidy -= len(entry.body) + 200
            if self._until_tidy > 0:
                return 0
            self._until_tidy = min(self._budget // 64, 1 << 20)
            self._sweep(connection)
            return self._evict(connection)

        return self.database.run(write, begin="write")

    def drop(self, prefix: str) -> None:
        delete = "DELETE FROM entries WHERE key >= ? AND key < ?"
        self.database.run(
            lambda connection: connection.execute(delete, [prefix, prefix + "\x7f"]), LONG_WAIT, "durable"
        )

    def sweep(self) -> None:
        self.database.run(self._sweep, begin="write")

    def _sweep(self, connection: Connection) -> None:
        """A stretch at a time, from the oldest on. An index on expiry would cost every put a page more."""
        now, start = self._clock.wall(), self._swept_to
        stretch = "SELECT rowid FROM entries WHERE rowid > ? ORDER BY rowid LIMIT 1 OFFSET ?"
        end = connection.execute(stretch, [start, _SWEPT_AT_ONCE]).fetchone()
        self._swept_to = end[0] if end else 0
        delete = "DELETE FROM entries WHERE rowid > ? AND rowid <= ? AND expires_at <= ?"
        connection.execute(delete, [start, end[0] if end else 2**62, now])
        connection.execute("DELETE FROM claims WHERE expires_at <= ?", [now])

    def _evict(self, connection: Connection) -> int:
        oldest = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT ?)"
        evicted = 0
        while connection.execute(_BYTES_IN_USE).fetchone()[0] > self._budget * 31 // 32:
            if not (deleted := connection.execute(oldest, [1 + evicted // 2]).rowcount):
                break
            evicted += deleted
        return evicted

    def count(self, amounts: Mapping[str, float]) -> None:
        add = "INSERT INTO counters VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET amount = amount + ?"
        rows = [(name, amount, amount) for name, amount in amounts.items()]
        self.database.run(lambda connection: connection.executemany(add, rows), begin="write")

    def counts(self) -> dict[str, float]:
        return self.database.run(
            lambda connection: dict(connection.execute("SELECT * FROM counters")), LONG_WAIT
        )
