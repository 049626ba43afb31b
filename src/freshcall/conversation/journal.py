"""A log, the history that it amounts to and its transcript, kept in step."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

from freshcall.conversation.entries import Entry, Noticed, Purpose, Said
from freshcall.conversation.errors import ConversationConflict
from freshcall.conversation.formats import format_of
from freshcall.conversation.history import History
from freshcall.conversation.log import Log
from freshcall.conversation.transcript import Transcript
from freshcall.core.caller import Caller
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.engine.records import Records
from freshcall.engine.steps import Flow
from freshcall.usage.events import Event, UsageRecord
from freshcall.usage.ledger import row_of


class _Ticket(NamedTuple):
    conversation: tuple[Records, str]
    nonce: str
    request: int


# A response does not say which request it answers. The thread or task that brings it does.
_handed_out: ContextVar[_Ticket | None] = ContextVar("freshcall.request", default=None)


class Journal:
    def __init__(self, records: Records, owner: Caller, conversation_id: str, provider: str) -> None:
        self._records, self._owner = records, owner
        self.format = format_of(provider)
        self.log = Log(records, owner.tenant, owner.user, conversation_id, provider)
        self.needs_resync = False
        """Some of the history was made elsewhere, so feeds have not been following it here."""
        self._is_overtaken = False
        """The request that the log awaits a reply to, if any, is another writer's."""
        self._is_read = False
        self._start_over()

    def now(self) -> float:
        return self._records.link.clock.wall()

    def catch_up(self) -> Flow[None]:
        """Opening a conversation takes it over. After that, writers may take turns only between tasks."""
        news, was_open = (yield from self.log.catch_up()), self.history.is_open
        was_read, self._is_read = self._is_read, True
        if news.replaces_all:
            self._start_over()
        for entry in news.entries:
            self.history.apply(entry)
        if news.is_foreign:
            self.needs_resync = bool(news.entries)
            if was_read and (was_open or self.history.is_open):
                self._is_overtaken = True
                raise ConversationConflict(
                    "Another writer added to this conversation, or erased it, in the middle of a task. "
                    "Nothing was added. Leave the task to that writer, or call again to take it over."
                )

    def add(
        self, entries: Sequence[Entry], events: Sequence[Event] = (), task: int | None = None
    ) -> Flow[None]:
        """Entries and their usage are committed together, so each is counted exactly once."""
        opens = not self.history.is_open and isinstance(entries[0], Said | Noticed)
        task = task or self.history.task + opens
        rows = [self._usage_row(events, task)] if events else []
        for entry in (yield from self.log.append(entries, self.now(), rows)):
            self.history.apply(entry)

    def hand_out(self) -> None:
        """The log's latest request goes to this thread or task."""
        self._is_overtaken = False
        _handed_out.set(_Ticket((self._records, self.log.key), self.log.head.nonce, self.history.requests))

    def awaited(self) -> Purpose:
        """What the reply that this thread or task brings is for, unless it comes too late."""
        if self.history.awaiting is None or self._is_overtaken or self._was_replaced(_handed_out.get()):
            raise ConversationConflict(
                "No request awaits this reply: it was recorded already, or the conversation has moved on. "
                "Call next_request()."
            )
        return self.history.awaiting

    def _was_replaced(self, ticket: _Ticket | None) -> bool:
        if ticket is None or ticket.conversation != (self._records, self.log.key):
            return False
        passed_over = ticket.request != self.history.requests and ticket.request in self.history.without_reply
        return passed_over or ticket.nonce != self.log.head.nonce

    def count(self, events: Sequence[Event]) -> Flow[None]:
        """For what was paid for, and did not get into the history."""
        yield from self._records.link.commit(
            Change(batch=Batch([self._usage_row(events, self.history.task)]))
        )

    def _usage_row(self, events: Sequence[Event], task: int) -> Row:
        record = UsageRecord(self.now(), f"{self.log.head.nonce}.{task}", list(events))
        return row_of(self._records, self._owner, record, self.log.head.pages)

    def _start_over(self) -> None:
        self.history = History()
        self.transcript = Transcript(self.history, self.format)
