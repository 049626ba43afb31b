"""The steps of a conversation, as flows. A `Turn` lasts for one call by the application."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

from msgspec.structs import replace

from freshcall.conversation import compaction, images, notices
from freshcall.conversation.calls import Calls, Done
from freshcall.conversation.entries import (
    Asked,
    Call,
    Content,
    Ended,
    Entry,
    Noticed,
    Purpose,
    Reply,
    Retracted,
    Said,
    Setup,
    Started,
)
from freshcall.conversation.errors import ConversationConflict, TooManySteps
from freshcall.conversation.head import head_of
from freshcall.conversation.inbox import Inbox
from freshcall.conversation.journal import Journal
from freshcall.conversation.terms import Terms
from freshcall.conversation.transcript import Request
from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.engine.steps import Flow, Together
from freshcall.usage.events import Event, ModelUsed, NoticesHeld, Outcome, Retried, TaskEnded
from freshcall.usage.tokens import Tokens, field, read_tokens

_REPEAT_TIME_AFTER = 300.0
_MOST_AT_ONCE = 32
_BYTES_PER_TOKEN = 4


class Turn:
    def __init__(self, terms: Terms, caller: Caller, journal: Journal, inbox: Inbox) -> None:
        self._terms, self._caller, self._journal, self._inbox = terms, caller, journal, inbox
        self._calls = Calls(terms, caller)

    def say(self, content: Content, context: Mapping[str, str]) -> Flow[None]:
        journal = self._journal
        yield from journal.catch_up()
        yield from self._abandon_calls("the user sent a new message first")
        yield from journal.add([Said(content, dict(context), at=journal.now())], self._retries())

    def next_request(self) -> Flow[Request | None]:
        journal, inbox, terms = self._journal, self._inbox, self._terms
        yield from journal.catch_up()
        history = journal.history
        inbox.collect(terms, self._caller, journal.needs_resync)
        journal.needs_resync = False
        if history.unanswered:
            yield from self._run_calls()
            inbox.collect(terms, self._caller, resync=False)
        if not history.is_open and inbox.wakes:
            with inbox.delivering() as waiting:
                if waiting:
                    yield from journal.add(self._noticed(waiting), _held(waiting, but=1))
        if not history.is_open:
            return None
        if history.steps >= terms.max_steps:
            yield from self._end(history.task, "unfinished", marked=False)
            raise TooManySteps(f"The model called tools in {history.steps} replies in a row (max_steps).")
        if compaction.is_due(history, terms.compact_after):
            return (yield from self._ask("summary", [], []))
        with inbox.delivering() as waiting:
            return (yield from self._ask("answer", self._noticed(waiting), _held(waiting)))

    def record(self, response: Any) -> Flow[Reply]:
        journal, provider = self._journal, self._terms.provider
        reply, tokens = journal.format.read(response, journal.now()), self._tokens(response)
        try:
            yield from journal.catch_up()
            used = ModelUsed(provider, tokens, journal.awaited())
            if used.purpose == "summary":
                yield from journal.add([compaction.conclude(journal.history, reply)], [used])
            else:
                size = tokens[0].prompt if tokens else journal.transcript.size // _BYTES_PER_TOKEN
                yield from self._add_reply(replace(reply, prompt_tokens=size), used)
        except ConversationConflict:
            yield from journal.count([ModelUsed(provider, tokens, "discarded")])
            raise
        return reply

    def mark(self, outcome: Outcome, task: int | None) -> Flow[None]:
        yield from self._journal.catch_up()
        latest = self._journal.history.task
        if not 1 <= (task := latest if task is None else task) <= latest:
            raise ConfigError(f"There is no task {task} to mark: this conversation has had {latest}.")
        if task == latest:
            yield from self._abandon_calls("the application ended the task")
        yield from self._end(task, outcome, marked=True)

    def retract(self) -> Flow[None]:
        journal = self._journal
        yield from journal.catch_up()
        if journal.history.unanswered or not journal.history.unheard():
            raise ConfigError("There is no message or long result to take back: none awaits a reply.")
        ended = Ended(journal.history.task, "failed", at=journal.now())
        yield from journal.add([Retracted(at=ended.at), ended], [TaskEnded(ended.outcome)])

    def _ask(self, purpose: Purpose, entries: list[Entry], events: list[Event]) -> Flow[Request]:
        journal = self._journal
        head, digest = head_of(self._terms, self._caller, self._calls.tools)
        history = journal.history
        withdrawn = self._calls.forbidden(history.called, history.withdrawn)
        if (digest, withdrawn) != (history.setup, history.withdrawn):
            entries = [*entries, Setup(digest, sorted(withdrawn), at=journal.now())]
        yield from journal.add([*entries, Asked(purpose, at=journal.now())], events + self._retries())
        journal.hand_out()
        return journal.transcript.request(head, purpose)

    def _add_reply(self, reply: Reply, used: ModelUsed) -> Flow[None]:
        history = self._journal.history
        if reply.stop in ("calls", "paused"):
            return (yield from self._journal.add([reply], [used]))
        outcome: Outcome = "succeeded" if reply.stop == "done" and not history.unsettled else "unfinished"
        outcome = "failed" if reply.stop == "refused" else outcome
        skipped = [self._calls.skip(call, "the reply was cut off or refused") for call in reply.calls]
        ended = Ended(history.task, outcome, at=reply.at)
        yield from self._journal.add([reply, *skipped, ended], [used, TaskEnded(outcome)])

    def _run_calls(self) -> Flow[None]:
        """In the model's order: reads that follow each other together, each write alone."""
        journal, calls, waiting = self._journal, self._calls, self._journal.history.unanswered
        while waiting:
            if journal.history.started or calls.is_write(waiting[0]):
                yield from self._run_write(waiting[0])
            else:
                reads = takewhile(lambda call: not calls.is_write(call), islice(waiting, _MOST_AT_ONCE))
                yield from self._add_answers((yield Together([calls.run(call) for call in reads])))

    def _run_write(self, call: Call) -> Flow[None]:
        journal = self._journal
        earlier = journal.history.started
        started = earlier or Started(self._operation_id(call), at=journal.now())
        if not earlier:
            yield from journal.add([started])
        done = yield from self._calls.run(call, started.operation_id, again=earlier is not None)
        yield from self._add_answers([done])

    def _add_answers(self, done: list[Done]) -> Flow[None]:
        answers = images.fitted([each.answer for each in done], self._journal.history.entries)
        yield from self._journal.add(list(answers), [each.used for each in done])

    def _operation_id(self, call: Call) -> str | None:
        """From the call's place in the log, since providers reuse their own IDs."""
        if not self._calls.is_declared_write(call):
            return None
        history = self._journal.history
        same = (id for id, (_, earlier) in history.resumable.items() if self._calls.are_same(call, earlier))
        return next(same, f"chat_{self._journal.log.head.nonce}_{history.calls_answered}")

    def _abandon_calls(self, why: str) -> Flow[None]:
        """A write that may have been sent is seen through; the rest do not run."""
        history = self._journal.history
        if history.started:
            yield from self._run_write(history.unanswered[0])
        if history.unanswered:
            yield from self._journal.add([self._calls.skip(call, why) for call in history.unanswered])

    def _end(self, task: int, outcome: Outcome, marked: bool) -> Flow[None]:
        journal = self._journal
        yield from journal.add([Ended(task, outcome, at=journal.now())], [TaskEnded(outcome, marked)], task)

    def _noticed(self, waiting: list[notices.Notice]) -> list[Entry]:
        history, now = self._journal.history, self._journal.now()
        time_is_due = history.time_shown_at is None or now - history.time_shown_at >= _REPEAT_TIME_AFTER
        if not (waiting or time_is_due):
            return []
        context = history.unshown_context
        return [Noticed(notices.mark(now, waiting, context), len(context), at=now)]

    def _retries(self) -> list[Event]:
        return [Retried()] if self._journal.history.awaiting else []

    def _tokens(self, response: Any) -> list[Tokens]:
        with suppress(ConfigError):  # a reply is worth keeping even if its cost is unknown
            if field(response, "usage") is not None:
                return read_tokens(field(response, "model") or self._terms.model, response)
        return []


def _held(waiting: list[notices.Notice], but: int = 0) -> list[Event]:
    return [NoticesHeld(sum(notice.count for notice in waiting) - but)] if waiting else []
