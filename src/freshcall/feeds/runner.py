"""Runs one feed. One thread listens, and another stamps what has gathered, so a slow store drops nothing.

Any number of processes may run the same feed: each stamps all that it hears, and one in sync is enough.
"""

import random
import threading
import time
from contextlib import closing, suppress

from msgspec.structs import replace

from freshcall.core.errors import ConfigError, FreshcallError, StoreDown
from freshcall.core.hashing import random_token
from freshcall.core.log import warn
from freshcall.core.marks import Mark
from freshcall.engine.link import Change
from freshcall.engine.view import LEASE
from freshcall.feeds import board
from freshcall.feeds.board import FeedStatus
from freshcall.feeds.protocol import IN_SYNC, LONGEST_SILENCE, PING_EVERY, Changed, Feed, scope_marks
from freshcall.gateway.facade import Gateway

MOST_MARKS = 4000
"""A backlog of more becomes one stamp of the whole scope."""
FIRST_RETRY, LONGEST_RETRY = 0.1, 10.0

_TICK = 0.25
_GATHERING = LEASE / 5
"""The pause after a commit, so that a busy source leaves the store to others in between."""


class _Backlog:
    """What the listener has heard since the last commit."""

    def __init__(self) -> None:
        self.marks: set[Mark] = set()
        self.since: float | None = None
        self.has_gap = False
        """Changes may have been missed."""
        self.beat = False
        self.lost = False


class Runner:
    def __init__(self, gateway: Gateway, feed: Feed) -> None:
        self.feed = feed
        self.tried = threading.Event()
        """Set once the first attempt has synchronised or failed."""
        self.mistake: ConfigError | None = None
        self._gateway, self._scope, self._id = gateway, scope_marks(feed), random_token()
        self._status = FeedStatus(feed.name, problem=board.CONNECTING)
        self._posted: tuple[bool, float] = (False, 0.0)
        self._backlog = _Backlog()
        self._beat_at: float | None = None
        self._lock, self._committing = threading.Lock(), threading.Lock()
        self._news, self._stopping = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=work, name=f"freshcall-feed-{feed.name}", daemon=True)
            for work in (self._stamp, self._listen)
        ]

    def start(self) -> None:
        with suppress(StoreDown):
            self._hold_unless_followed()
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._news.set()
        for thread in self._threads:
            thread.join(2 * PING_EVERY)
        self.flush()
        with suppress(StoreDown):
            self._gateway.run(board.post(self._gateway.engine, self._id, None))
            self._hold_unless_followed()

    @property
    def status(self) -> FeedStatus:
        beat_at = self._beat_at
        if beat_at is None:
            return self._status
        in_sync = time.monotonic() - beat_at < LONGEST_SILENCE
        return replace(self._status, in_sync=in_sync, problem=None if in_sync else "silent or far behind")

    def flush(self) -> bool:
        """Stamp all that has been heard. False if the store would not take it."""
        with self._committing:
            with self._lock:
                backlog, self._backlog = self._backlog, _Backlog()
            try:
                self._commit(backlog)
            except StoreDown:
                with self._lock:
                    self._backlog.has_gap = True
                if not (debts := self._gateway.engine.desk.debts):
                    debts.owe(Change(self._scope, board.gap_in(self.feed.name)))
                return False
            return True

    def _commit(self, backlog: _Backlog) -> None:
        name, engine = self.feed.name, self._gateway.engine
        holds = []
        if backlog.lost or backlog.beat:
            holds.append(board.hold(engine, name, self._scope, "dormant" if backlog.beat else "standing"))
        if backlog.has_gap:
            change = Change(self._scope | backlog.marks, board.gap_in(name), holds)
        else:
            change = Change(backlog.marks, f"feed {name}", holds, durable=False)
        if change.stamp or holds:
            self._gateway.run(engine.link.commit(change))
        if backlog.since is not None:
            with self._lock:
                self._status = replace(self._status, lag_seconds=max(time.time() - backlog.since, 0.0))

    def _stamp(self) -> None:
        while not self._stopping.is_set():
            self._news.wait(_TICK)
            self._news.clear()
            # From before the flush, so that "in sync" is never posted ahead of its stamp.
            status = self.status
            if is_stamped := self.flush():
                with suppress(StoreDown):
                    self._post(status)
            if status.in_sync or status.disconnects:
                self.tried.set()
            self._stopping.wait(_GATHERING if is_stamped else _TICK)

    def _post(self, status: FeedStatus) -> None:
        was_in_sync, at = self._posted
        if status.in_sync != was_in_sync or time.monotonic() - at >= (PING_EVERY if was_in_sync else _TICK):
            self._posted = status.in_sync, time.monotonic()
            self._gateway.run(board.post(self._gateway.engine, self._id, status))
            if not status.in_sync:
                self._hold_unless_followed()

    def _hold_unless_followed(self) -> None:
        self._gateway.run(board.hold_unless_followed(self._gateway.engine, self.feed.name, self._scope))

    def _listen(self) -> None:
        pause = FIRST_RETRY
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                self._follow()
            except Exception as error:
                if isinstance(error, ConfigError) and not self.tried.is_set():
                    self.mistake = error
                    self.tried.set()
                    return
                # Another library's message may quote data or a password.
                self._lose(str(error) if isinstance(error, FreshcallError) else type(error).__name__)
            if self._beat_at is not None and not self._stopping.is_set():
                self._lose("its source ended")
            pause = FIRST_RETRY if time.monotonic() - began > LONGEST_RETRY else min(pause * 2, LONGEST_RETRY)
            self._stopping.wait(pause * random.uniform(0.5, 1))

    def _follow(self) -> None:
        with closing(self.feed.follow()) as events:
            for event in events:
                if event is IN_SYNC:
                    self._beat()
                elif event is not None:
                    self._note(event)
                if self._stopping.is_set():
                    return

    def _beat(self) -> None:
        with self._lock:
            if self._beat_at is None:
                self._backlog.has_gap = True
                if self._status.disconnects:
                    warn("The feed %s is in sync again.", self.feed.name)
            self._backlog.beat, self._beat_at = True, time.monotonic()
        self._news.set()

    def _note(self, changed: Changed) -> None:
        marks = changed.marks()
        with self._lock:
            backlog = self._backlog
            if marks is None or len(backlog.marks) + len(marks) > MOST_MARKS:
                backlog.has_gap = True
            else:
                backlog.marks |= marks
            backlog.since = backlog.since or float(changed.at or time.time())
            self._status = replace(self._status, changes=self._status.changes + 1)
        self._news.set()

    def _lose(self, problem: str) -> None:
        with self._lock:
            before, was_in_sync, self._beat_at = self._status, self._beat_at is not None, None
            self._backlog.beat = False
            self._backlog.lost |= was_in_sync
            self._status = replace(before, problem=problem, disconnects=before.disconnects + 1)
        self._news.set()
        if was_in_sync or problem != before.problem:
            warn("The feed %s is not in sync, so it holds its tags: %s", self.feed.name, problem)
