"""The ledger's tables."""

import math
import os
from sqlite3 import Connection
from typing import Any

from freshcall.engine.ports import Batch, Row

SCHEMA = """
    CREATE TABLE IF NOT EXISTS ledger (
        key TEXT NOT NULL UNIQUE, revision TEXT NOT NULL, labels TEXT NOT NULL,
        at REAL NOT NULL, put_at REAL NOT NULL, expires_at REAL, body BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS ledger_by_expiry ON ledger (expires_at) WHERE expires_at IS NOT NULL;
    CREATE TABLE IF NOT EXISTS labels (
        label TEXT, at REAL, key TEXT, PRIMARY KEY (label, at, key)
    ) WITHOUT ROWID;
"""
_COLUMNS = "ledger.key, body, revision, labels, ledger.at, put_at, expires_at"
_IS_LIVE = "(expires_at IS NULL OR expires_at > ?)"
_SWEPT_AT_ONCE = 500


def get(connection: Connection, key: str, now: float) -> Row | None:
    found = connection.execute(
        f"SELECT {_COLUMNS} FROM ledger WHERE key = ? AND {_IS_LIVE}", [key, now]
    ).fetchone()
    return _row(found, now) if found else None


def search(
    connection: Connection, label: str, before: tuple[float, str] | None, limit: int, now: float
) -> list[Row]:
    query = f"""
        SELECT {_COLUMNS} FROM labels CROSS JOIN ledger USING (key)
        WHERE label = ? AND (labels.at, labels.key) < (?, ?) AND {_IS_LIVE}
        ORDER BY labels.at DESC, labels.key DESC LIMIT ?
    """
    return [
        _row(found, now)
        for found in connection.execute(query, [label, *(before or (math.inf, "")), now, limit])
    ]


def apply(connection: Connection, batch: Batch, now: float) -> bool:
    revision_of = f"SELECT max(revision) FROM ledger WHERE key = ? AND {_IS_LIVE}"
    for key, revision in batch.expect.items():
        if connection.execute(revision_of, [key, now]).fetchone()[0] != revision:
            return False
    for key in batch.delete:
        _delete(connection, key)
    for row in batch.put:
        _delete(connection, row.key)
        expires_at = None if row.lifetime is None else now + row.lifetime
        values = [row.key, row.revision, "\n".join(row.labels), row.at, now, expires_at, row.body]
        connection.execute("INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        connection.executemany(
            "INSERT INTO labels VALUES (?, ?, ?)", [(label, row.at, row.key) for label in row.labels]
        )
    if os.urandom(1)[0] < 4:  # by chance, since a command-line process does not live to count its commits
        sweep(connection, now)
    return True


def sweep(connection: Connection, now: float) -> None:
    expired = connection.execute(
        "SELECT key FROM ledger WHERE expires_at <= ? LIMIT ?", [now, _SWEPT_AT_ONCE]
    )
    for (key,) in expired.fetchall():
        _delete(connection, key)


def _delete(connection: Connection, key: str) -> None:
    if found := connection.execute("SELECT labels, at FROM ledger WHERE key = ?", [key]).fetchone():
        places = [(label, found[1], key) for label in found[0].split("\n")]
        connection.executemany("DELETE FROM labels WHERE label = ? AND at = ? AND key = ?", places)
        connection.execute("DELETE FROM ledger WHERE key = ?", [key])


def _row(found: Any, now: float) -> Row:
    key, body, revision, labels, at, put_at, expires_at = found
    lifetime = None if expires_at is None else expires_at - put_at
    return Row(key, body, revision, tuple(labels.split("\n")) if labels else (), at, lifetime, now - put_at)
