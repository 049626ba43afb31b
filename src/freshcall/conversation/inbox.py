"""Where a conversation's notices wait, and whether one of them calls for the model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from freshcall.conversation.notices import Notice, NoticeBox
from freshcall.conversation.terms import Terms
from freshcall.core.caller import Caller


class Inbox:
    def __init__(self) -> None:
        self._box = NoticeBox()
        self.wakes = False

    def add(self, notice: Notice, wake: bool) -> None:
        self._box.add(notice)
        if wake:
            self.wakes = True

    def collect(self, terms: Terms, caller: Caller, resync: bool) -> None:
        for feed in terms.feeds:
            for notice in feed.resync(caller) if resync else ():
                self._box.add(notice)
            for notice in feed.take_notices(caller):
                self.add(notice, wake=terms.wake is not None and terms.wake(notice))

    @contextmanager
    def delivering(self) -> Iterator[list[Notice]]:
        """The waiting notices. They go on waiting if the block fails."""
        woke, self.wakes = self.wakes, False
        notices = self._box.take()
        try:
            yield notices
        except BaseException:
            for notice in (*notices, *self._box.take()):
                self.add(notice, woke)
            raise
