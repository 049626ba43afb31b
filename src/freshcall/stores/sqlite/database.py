"""One SQLite connection: private to its owner, shared by threads, and never carried across a fork."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

from freshcall.core.errors import StoreDown, WrongStore
from freshcall.stores import forking

T = TypeVar("T")

SHORT_WAIT = 0.2
"""For a lock, on behalf of a read."""
LONG_WAIT = 2.0
"""On behalf of a write, whose stamps matter more than its speed."""

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_APPLICATION_ID = 0x46524553


class Database:
    def __init__(self, path: Path, schema: str, version: int, *, is_disposable: bool = False) -> None:
        self.path = os.fspath(path)
        self._schema, self._version, self._is_disposable = schema, version, is_disposable
        self._lock = Lock()
        self._connection: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._is_durable = False
        self._worked_at = self._failed_at = 0.0
        forking.guard(self)

    def run(self, work: Callable[[sqlite3.Connection], T], wait: float = SHORT_WAIT, begin: str = "") -> T:
        """Do `work`, in one transaction if `begin` is "read", "write" or "durable". Raises `StoreDown`."""
        deadline, pause = self._take_turn(wait), 0.0001
        try:
            while True:
                try:
                    done = self._attempt(work, begin)
                    self._worked_at = time.monotonic()
                    return done
                except (sqlite3.Error, OSError, UnicodeError) as error:  # the last from a damaged schema
                    unnumbered = sqlite3.SQLITE_CORRUPT if isinstance(error, UnicodeDecodeError) else 0
                    code = getattr(error, "sqlite_errorcode", unnumbered) & 0xFF
                    # SQLite's own busy handler sleeps ever longer, which starves a process among busy ones.
                    if code in _BUSY and time.monotonic() < deadline:
                        time.sleep(pause := min(pause * 2, 0.002))
                        continue
                    self._failed_at = time.monotonic()
                    if code not in _BUSY:
                        self._disconnect(discard=self._is_disposable and code in _DAMAGED)
                    name = os.path.basename(self.path)
                    raise StoreDown(f"{name}: {getattr(error, 'strerror', None) or error}") from None
        finally:
            self._lock.release()

    def _take_turn(self, wait: float) -> float:
        """Returns the deadline. A queue that is moving is no outage, however long it is."""
        asked_at = time.monotonic()
        while not self._lock.acquire(timeout=wait):
            if time.monotonic() > max(asked_at, self._worked_at) + wait:
                raise StoreDown("SQLite is busy")
        if asked_at >= self._failed_at:
            return max(asked_at, self._worked_at) + wait
        if wait <= SHORT_WAIT:  # or the queue would sit out one timeout after another
            self._lock.release()
            raise StoreDown("SQLite is busy")
        return asked_at + wait

    def glance(self, query: str, parameters: tuple[object, ...]) -> Any:
        """A query's first row, or None if anything at all is in the way. `run` deals with that."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            return self._connection and self._connection.execute(query, parameters).fetchone()
        except (sqlite3.Error, UnicodeError):
            return None
        finally:
            self._lock.release()

    def _attempt(self, work: Callable[[sqlite3.Connection], T], begin: str) -> T:
        connection = self._connected()
        if not begin:
            return work(connection)
        if begin != "read" and self._is_durable != (begin == "durable"):
            self._is_durable = begin == "durable"
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._is_durable else 'NORMAL'}")
        connection.execute("BEGIN" if begin == "read" else "BEGIN IMMEDIATE")
        with connection:
            return work(connection)

    def _connected(self) -> sqlite3.Connection:
        # If the file was deleted or replaced, other processes have moved on to the new one.
        if self._connection and self._file == self._identity():
            return self._connection
        self._disconnect()
        Path(self.path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.path.exists(self.path):
            self._create()
        self._file = self._identity()
        connection = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._connection, self._is_durable = connection, False
        return connection

    def _create(self) -> None:
        orphans = [path for path in (f"{self.path}-wal", f"{self.path}-shm") if os.path.exists(path)]
        with suppress(FileExistsError, FileNotFoundError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            for orphan in orphans:  # of a deleted database that another process may still have open
                os.unlink(orphan)

    def _prepare(self, connection: sqlite3.Connection) -> None:
        query = "SELECT * FROM pragma_user_version, pragma_application_id, pragma_schema_version"
        version, application, has_tables = connection.execute(query).fetchone()
        if self._is_disposable and has_tables and version != self._version:
            raise _failure("the cache has another format", sqlite3.SQLITE_CORRUPT)
        if has_tables and application != _APPLICATION_ID:
            raise WrongStore(f"{self.path} is another program's database; give the store a file of its own")
        if version > self._version:
            raise WrongStore(
                f"{self.path} has format {version}, which is newer than {self._version}; upgrade freshcall"
            )
        if not has_tables:
            os.chmod(
                self.path, 0o600
            )  # it may have been made empty by someone else; SQLite's side files copy this
            connection.execute("PRAGMA journal_mode = WAL")
            marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {self._version};"
            connection.executescript(f"BEGIN IMMEDIATE; {self._schema} {marks} COMMIT;")
        connection.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
            "PRAGMA journal_size_limit = 8388608; PRAGMA cache_size = -1000;"
        )

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return None
        return status.st_dev, status.st_ino

    def _disconnect(self, discard: bool = False) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
        for suffix in ("", "-wal", "-shm") if discard else ():
            with suppress(OSError):
                os.unlink(self.path + suffix)

    def scrub(self) -> None:
        """Deleted rows are zeroed in the file, but stay in the log until that is emptied."""
        self.run(_empty_log, LONG_WAIT)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def before_fork(self) -> None:
        self._lock.acquire()
        self._disconnect()

    def after_fork(self) -> None:
        self._lock.release()


def _empty_log(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise _failure("the log is in use", sqlite3.SQLITE_BUSY)


def _failure(message: str, code: int) -> sqlite3.Error:
    error = sqlite3.DatabaseError(message)
    error.sqlite_errorcode = code
    return error
