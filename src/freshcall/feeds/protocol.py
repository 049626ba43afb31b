"""What a feed is, and what it may say."""

import time
from collections.abc import Collection, Generator
from enum import Enum
from typing import Literal, Protocol

from msgspec import Struct

from freshcall.core import marks
from freshcall.core.errors import FreshcallError
from freshcall.core.marks import Mark

PING_EVERY = 1.0
LONGEST_SILENCE = 3.0
"""Seconds without an `IN_SYNC` after which the store itself puts a feed's hold in force."""
GIVE_UP_AFTER = 10.0
"""Seconds without an answer after which a connection is dropped and made again."""
POLL = 0.1
"""How long a built-in feed blocks at a time, and so how long it takes to stop."""


class Changed(Struct, frozen=True):
    """Selects what `invalidate` would. With no selector: anything in the feed's scope may have changed."""

    tags: Collection[str] = ()
    tenant: str | None = None
    user: str | None = None
    version: str | None = None
    at: float | None = None
    """When it happened at the source, in Unix seconds. Only the lag is worked out from it."""

    def marks(self) -> set[Mark] | None:
        """None for the whole scope."""
        if not (self.tags or self.tenant or self.user or self.version):
            return None
        tags = [self.tags] if isinstance(self.tags, str) else self.tags
        names = (self.tenant, self.user, self.version)
        tenant, user, version = (str(name) if name else None for name in names)
        return marks.stamped_by_purge(tenant, user, version=version, tags=tags)


class _Beat(Enum):
    IN_SYNC = "in sync"


IN_SYNC: Literal[_Beat.IN_SYNC] = _Beat.IN_SYNC
"""The source has just shown that it is there, and all that it had to tell has been yielded."""

Event = Changed | Literal[_Beat.IN_SYNC] | None
"""None says nothing; it only gives the runner a chance to stop."""


class Feed(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def scope(self) -> Collection[str] | None:
        """The tags that it answers for, such as `order:*`. None for every cached result."""

    def follow(self) -> Generator[Event, None, None]:
        """Connect, then yield each change, and `IN_SYNC` about once a second.

        Raise when the connection is lost, and it is called again. A `ConfigError` stops the start.
        """


class Disconnected(FreshcallError, ConnectionError):
    """A feed lost its source. The message holds no data from it, so it may be logged."""


def scope_marks(feed: Feed) -> set[Mark]:
    return Changed(feed.scope or ()).marks() or {marks.EVERYTHING}


class Pings:
    """One ping at a time, so that a feed that falls behind also falls silent."""

    def __init__(self) -> None:
        self._sent_at = time.monotonic() - PING_EVERY
        self._is_out = False

    def is_due(self) -> bool:
        """Whether to send one now. Raises `Disconnected` if the last has gone unanswered for too long."""
        waited = time.monotonic() - self._sent_at
        if self._is_out and waited > GIVE_UP_AFTER:
            raise Disconnected(f"no answer for {GIVE_UP_AFTER:g} s")
        if self._is_out or waited < PING_EVERY:
            return False
        self._sent_at, self._is_out = time.monotonic(), True
        return True

    def answered(self) -> None:
        self._is_out = False
