"""The replication stream, on a temporary slot, which the server drops as soon as the connection ends.

A second, ordinary connection tells how far the log has got, and whether a commit can be seen yet.
"""

import select
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

import psycopg2
from psycopg2.extensions import parse_dsn
from psycopg2.extras import LogicalReplicationConnection

from freshcall.core.errors import ConfigError
from freshcall.core.hashing import random_token
from freshcall.feeds.postgres.catalog import Catalog
from freshcall.feeds.postgres.pgoutput import Begin, Decoder
from freshcall.feeds.postgres.tables import Table
from freshcall.feeds.protocol import GIVE_UP_AFTER, IN_SYNC, POLL, Disconnected, Event, Pings

_DEFAULTS = {
    "application_name": "freshcall",
    "connect_timeout": int(GIVE_UP_AFTER),
    "tcp_user_timeout": int(GIVE_UP_AFTER * 1000),
    "keepalives_idle": 5,
    "keepalives_interval": 1,
}
_LOG_END = """
    SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END
            - '0/0')::bigint
"""
_PAGE, _LONG_RECORD = 8192, 1 << 16
_LOGIN_MISTAKES = ("password", "authentication", "does not exist", "pg_hba", "permission", "not permitted")
_SETUP_MISTAKES = {
    "53400": "every replication slot is in use; raise max_replication_slots, and restart PostgreSQL",
    "42501": "this role lacks a privilege; GRANT it USAGE on the tables' schemas",
    "42602": "tables: a name is not valid SQL; put one with spaces or capitals in double quotes",
}


def follow(url: str, publication: str, tables: Mapping[str, Table]) -> Generator[Event, None, None]:
    try:
        settings: dict[str, Any] = _DEFAULTS | parse_dsn(url) | {"client_encoding": "utf8"}
    except psycopg2.ProgrammingError:
        raise ConfigError(
            "url: expected an address such as postgresql://user:password@host/database"
        ) from None
    settings["options"] = f"{settings.get('options', '')} -c datestyle=ISO"
    try:
        with closing(psycopg2.connect(**settings)) as plain:
            plain.autocommit = True
            probe = plain.cursor()
            catalog = Catalog(probe, publication, tables)
            with closing(
                psycopg2.connect(connection_factory=LogicalReplicationConnection, **settings)
            ) as wal:
                decoder = Decoder(catalog.tables, catalog.exact_types)
                for event in _Stream(wal.cursor(), probe, publication).follow(decoder):
                    if event is IN_SYNC:
                        yield from catalog.changes()
                    yield event
    except psycopg2.Error as error:
        said = str(error).strip().partition("\n")[0]
        if mistake := _SETUP_MISTAKES.get(error.pgcode or ""):
            raise ConfigError(f"{mistake} ({said})") from None
        if "max_wal_senders" in said:
            raise ConfigError(f"{said}; raise max_wal_senders, and restart PostgreSQL") from None
        if error.pgcode is None and any(word in said for word in _LOGIN_MISTAKES):
            raise ConfigError(f"url: {said}; check the user, the password and the database") from None
        raise Disconnected(f"no connection to PostgreSQL ({said})") from None


class _Stream:
    def __init__(self, cursor: Any, probe: Any, publication: str) -> None:
        self._cursor, self._probe = cursor, probe
        self._snapshot = "0:0:"
        slot = f"freshcall_{random_token()}"
        cursor.execute(f"CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT")
        options = {"proto_version": "1", "publication_names": publication}
        cursor.start_replication(slot, decode=False, options=options, status_interval=1)

    def follow(self, decoder: Decoder) -> Iterator[Event]:
        cursor, pings, goal, progress = self._cursor, Pings(), None, 0
        while True:
            if pings.is_due():
                goal = self._log_end()
                # Nothing is ever replayed from this slot, so the server may let go of all that it has sent.
                cursor.send_feedback(flush_lsn=progress, reply=True, force=True)
            if message := cursor.read_message():
                read = decoder.read(message.payload)
                if isinstance(read, Begin):
                    yield from self._until_visible(read.transaction)
                else:
                    yield from read
                yield None
            progress = max(progress, cursor.wal_end)
            if goal is not None and progress >= goal:
                goal = None
                pings.answered()
                yield IN_SYNC
            if not message and not select.select([cursor], [], [], POLL)[0]:
                yield None

    def _log_end(self) -> int:
        self._probe.execute(_LOG_END)
        end: int = self._probe.fetchone()[0]
        # At a page's edge the last record may be incomplete, and then cannot be sent until more is written.
        return end if end % _PAGE else end - _LONG_RECORD

    def _until_visible(self, transaction: int) -> Iterator[None]:
        """A commit reaches the log before readers see it. Stamped now, the old row could be cached again."""
        pause = 0.0
        while not is_visible(transaction, self._snapshot):
            if pause:
                yield None
                time.sleep(pause)
            pause = min(pause * 2 or 0.0002, POLL)
            self._probe.execute("SELECT txid_current_snapshot()::text")
            self._snapshot = self._probe.fetchone()[0]


def is_visible(transaction: int, snapshot: str) -> bool:
    """The stream's IDs have 32 bits and wrap around; a snapshot's have 64."""
    _, end, running = snapshot.split(":")
    has_begun = int(end) > 0 and 0 < (int(end) - transaction) % 2**32 < 2**31
    return has_begun and all(int(each) % 2**32 != transaction for each in running.split(",") if each)
