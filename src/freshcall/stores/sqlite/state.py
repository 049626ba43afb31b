"""The file that holds the stamp record and the ledger, so that one transaction covers both."""

from collections.abc import Sequence
from pathlib import Path
from sqlite3 import Connection

import msgspec

from freshcall.core.clock import Clock
from freshcall.engine.ports import MOST_STAMPS, Batch, Changes, Cursor, Row, Update
from freshcall.stores.head import Head, Stamp
from freshcall.stores.sqlite import rows
from freshcall.stores.sqlite.bell import Bell
from freshcall.stores.sqlite.database import LONG_WAIT, SHORT_WAIT, Database

FORMAT = 1

_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS head (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS stamps (mark INTEGER PRIMARY KEY, clock INTEGER NOT NULL, cause TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS stamps_by_clock ON stamps (clock);
    {rows.SCHEMA}
"""
_TRIM_EVERY = 2048  # stamps, on average, between looks at how many there are
_decode_head = msgspec.msgpack.Decoder(Head).decode


class StateFile:
    def __init__(self, path: Path, clock: Clock) -> None:
        # Two connections, so that no read waits behind a commit.
        self.reader, self.writer = Database(path, _SCHEMA, FORMAT), Database(path, _SCHEMA, FORMAT)
        self.bell = Bell(path.with_name(f"{path.name}-bell"), clock)
        self._clock = clock
        self._last: Changes | None = None

    def catch_up(self, cursor: Cursor) -> Changes:
        last = self._last
        if last and (last.epoch, last.clock) == cursor and self.bell.is_at(*cursor):
            return Changes(last.epoch, last.clock, last.floor, last.clock, [], last.holds)
        looks, now = self.bell.looks(), self._clock.wall()

        def read(connection: Connection) -> Changes | None:
            head = _head(connection)
            if head is None or looks is None or head.is_behind(cursor) or head.next_deadline() <= now:
                return None
            self.bell.remember(looks, head)
            return head.changes(cursor, _stamps_after(connection, head, cursor), now)

        changes = self._last = self.reader.run(read, begin="read") or self.commit(cursor, None, None)
        assert changes
        return changes

    def commit(self, cursor: Cursor, update: Update | None, batch: Batch | None) -> Changes | None:
        def write(connection: Connection) -> Changes | None:
            now = self._clock.wall()
            if batch and not rows.apply(connection, batch, now):
                return None
            head, released = _head(connection), dict[str, int]()
            if head is None or head.is_behind(cursor):
                head = self._start_epoch(connection)
            if update or batch is None:
                stamps, released = head.apply(update or Update(), now)
                self._save(connection, head, stamps)
            changes = head.changes(cursor, _stamps_after(connection, head, cursor), now)
            changes.released = released
            return changes

        is_durable = bool((update and update.stamp and update.durable) or (batch and batch.durable))
        wait = LONG_WAIT if update or is_durable else SHORT_WAIT
        return self.writer.run(write, wait, "durable" if is_durable else "write")

    def agree(self, name: str, value: str, replace: bool) -> str:
        def agreed(connection: Connection) -> str | None:
            row = connection.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
            return row and row[0]  # type: ignore[no-any-return]

        def write(connection: Connection) -> str:
            if not replace and (existing := agreed(connection)):
                return existing
            connection.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", [name, value])
            self._start_epoch(connection)
            return value

        return (not replace and self.reader.run(agreed, LONG_WAIT)) or self.writer.run(
            write, LONG_WAIT, "durable"
        )

    def read(self, keys: Sequence[str]) -> list[Row | None]:
        return self.reader.run(
            lambda c: [rows.get(c, key, self._clock.wall()) for key in keys], LONG_WAIT, "read"
        )

    def search(self, label: str, before: tuple[float, str] | None, limit: int) -> list[Row]:
        return self.reader.run(lambda c: rows.search(c, label, before, limit, self._clock.wall()), LONG_WAIT)

    def sweep(self) -> None:
        self.writer.run(lambda connection: rows.sweep(connection, self._clock.wall()), begin="write")

    def _start_epoch(self, connection: Connection) -> Head:
        connection.execute("DELETE FROM stamps")
        self._save(connection, head := Head.new(_head(connection)), [])
        return head

    def _save(self, connection: Connection, head: Head, stamps: list[Stamp]) -> None:
        connection.executemany("INSERT OR REPLACE INTO stamps VALUES (?, ?, ?)", stamps)
        if head.clock % _TRIM_EVERY < len(stamps):
            _trim(connection, head)
        connection.execute("INSERT OR REPLACE INTO head VALUES (1, ?)", [msgspec.msgpack.encode(head)])
        self.bell.ring(head)


def _head(connection: Connection) -> Head | None:
    row = connection.execute("SELECT body FROM head").fetchone()
    try:
        return row and _decode_head(row[0])
    except (msgspec.DecodeError, TypeError, UnicodeError):
        return None


def _stamps_after(connection: Connection, head: Head, cursor: Cursor) -> list[Stamp]:
    if (after := head.after(cursor)) >= head.clock:
        return []
    return connection.execute("SELECT mark, clock, cause FROM stamps WHERE clock > ?", [after]).fetchall()


def _trim(connection: Connection, head: Head) -> None:
    at_rank = "SELECT clock FROM stamps ORDER BY clock DESC LIMIT 1 OFFSET ?"
    if connection.execute(at_rank, [MOST_STAMPS]).fetchone():
        head.floor = connection.execute(at_rank, [MOST_STAMPS * 4 // 5]).fetchone()[0]
        connection.execute("DELETE FROM stamps WHERE clock <= ?", [head.floor])
