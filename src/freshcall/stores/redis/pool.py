"""One process's connections to one server.

New ones are opened on other threads, so that no wait for DNS, a handshake or a login outlasts the timeout.
Only a few are opened at a time, and a caller takes whichever is free first: a burst of calls with a TLS
handshake each would make a healthy server look down.
"""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from threading import Condition, Thread
from typing import Any

from redis import RedisError, exceptions

_MOST_IDLE = 64
_MOST_OPENING = 4
_RECENT = 0.5
"""Redis closes no connection for being idle less than a second, so a read need not look first."""


class Pool:
    def __init__(self, connect: Callable[[], Any]) -> None:
        self.pid = os.getpid()
        self._connect = connect
        self._idle: list[tuple[Any, float]] = []
        self._changed = Condition()
        self._waiting = self._opening = 0
        self._freed_at = -math.inf
        self._failure: Exception | None = None

    def take(self, wait: float, for_a_write: bool) -> Any:
        """A connection for this thread alone."""
        while True:
            connection, used_at = self._pop() or self._wait_for_one(wait)
            if (not for_a_write and time.monotonic() < used_at + _RECENT) or _is_open(connection):
                return connection
            connection.disconnect()

    def give_back(self, connection: Any) -> None:
        if len(self._idle) >= _MOST_IDLE:
            connection.disconnect()
            return
        self._freed_at = now = time.monotonic()
        self._idle.append((connection, now))
        if self._waiting:
            with self._changed:
                self._changed.notify()

    def close(self) -> None:
        while idle := self._pop():
            idle[0].disconnect()

    def _pop(self) -> tuple[Any, float] | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _wait_for_one(self, wait: float) -> tuple[Any, float]:
        """A queue that moves is no outage, so the wait counts from when the last one came free."""
        with self._changed:
            began, old_failure = time.monotonic(), self._failure
            self._waiting += 1
            try:
                while not (idle := self._pop()):
                    if self._failure and self._failure is not old_failure:
                        raise copy(self._failure)
                    if (left := max(began, self._freed_at) + wait - time.monotonic()) <= 0:
                        raise exceptions.TimeoutError("Timeout connecting to server")
                    if self._opening >= _MOST_OPENING or self._start_opening():
                        self._changed.wait(left)
                return idle
            finally:
                self._waiting -= 1

    def _start_opening(self) -> bool:
        """False if it is over already."""
        self._opening += 1
        with suppress(RuntimeError):  # no thread starts at exit, when there may still be stamps to deliver
            Thread(target=self._open, name="freshcall-connect", daemon=True).start()
            return True
        self._open()
        return False

    def _open(self) -> None:
        connection = failure = None
        try:
            connection = self._connect()
        except Exception as error:
            failure = error
        with self._changed:
            self._opening -= 1
            if connection:
                self.give_back(connection)
                if self._waiting > len(self._idle) + self._opening:
                    self._start_opening()
            else:
                self._failure = failure
                self._changed.notify_all()


def _is_open(connection: Any) -> bool:
    try:
        return connection.is_connected and not connection.can_read()
    except RedisError:
        return False
