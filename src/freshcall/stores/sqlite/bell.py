"""Tells a process that there is no news for the price of one `stat`, a tenth of that of a query.

Whoever moves the stamp record sets the size of an empty file from the new clock value, *before* committing.
A reader remembers how the file looked whenever a query then agreed with it. For as long as the file still
looks so, nothing has been committed. A crash between the two only makes readers query.
"""

import os
from pathlib import Path

from freshcall.core.clock import Clock
from freshcall.stores.head import Head

Looks = tuple[int, int, int]

_SIZES = 1 << 16  # the time of the last change tells apart clock values that give the same size


class Bell:
    def __init__(self, path: Path, clock: Clock) -> None:
        self._path = os.fspath(path)
        self._wall = clock.wall
        self._quiet: tuple[str, int, Looks, float] | None = None

    def ring(self, head: Head) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.ftruncate(descriptor, _size(head))
        finally:
            os.close(descriptor)

    def looks(self) -> Looks | None:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns, status.st_ino

    def remember(self, looks: Looks | None, head: Head) -> None:
        """`looks` is from before the query that gave `head`."""
        agrees = looks and looks[0] == _size(head)
        self._quiet = (head.epoch, head.clock, looks, head.next_deadline()) if looks and agrees else None

    def is_at(self, epoch: str, clock: int) -> bool:
        quiet = self._quiet
        if quiet is None or quiet[1] != clock or quiet[0] != epoch:
            return False
        return self.looks() == quiet[2] and self._wall() < quiet[3]


def _size(head: Head) -> int:
    return (int(head.epoch, 16) + head.clock) % _SIZES
