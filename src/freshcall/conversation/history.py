"""Where a conversation stands, worked out from its log. No I/O.

A *task* opens with a user's message, or a notice that the application wanted the model to see, and ends
with a reply that calls no tool. Within it, requests and replies alternate, and every call of a reply is
answered, in order, before anything else is added. Replaying the log gives the same state as living it,
which is all there is to resuming after a crash.
"""

from __future__ import annotations

from collections import deque
from itertools import takewhile
from typing import Any

from freshcall.conversation import retraction
from freshcall.conversation.entries import (
    Answered,
    Asked,
    Call,
    Ended,
    Entry,
    Noticed,
    Purpose,
    Reply,
    Retracted,
    Said,
    Setup,
    Started,
    Summarized,
    text_of,
)

MAX_UNFINISHED = 20


class History:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        """Those since the last compaction, and those that it kept."""
        self.summary: str | None = None
        self.setup: str | None = None
        self.called: set[str] = set()
        """The tools whose results the model has seen."""
        self.withdrawn: set[str] = set()
        self.edition = 0
        """Goes up whenever what was already sent has to change."""
        self.changed_before = 0
        """The entries before this index date from an earlier edition."""

        self.task = 0
        self.is_open = False
        self.task_starts: dict[int, int] = {}
        self.unfinished: dict[int, list[str]] = {}
        """The user's words in tasks that were left unfinished."""
        self.steps = 0
        """Replies since the user last spoke."""
        self.at_boundary = False
        """A task has opened, and the model has not been asked about it yet."""

        self.awaiting: Purpose | None = None
        self.requests = 0
        self.without_reply: set[int] = set()
        """The numbers of the requests that have had none."""
        self.unanswered: deque[Call] = deque()
        self.calls_answered = 0
        self.started: Started | None = None
        self.unsettled: set[str | None] = set()
        """The open task's operations that wait for approval or have an unknown outcome."""
        self.resumable: dict[str, tuple[int, Call]] = {}
        """Writes that the model should send again, with their tasks, by operation ID."""

        self.time_shown_at: float | None = None
        self.unshown_context: dict[str, str] = {}
        self.first_prompt: int | None = None
        self.growth = 0
        """By how many tokens the prompt has grown since the last compaction."""
        self.lacks_room = False
        """For more images."""
        self.summary_attempts = 0

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Said | Noticed) and not self.is_open:
            self.task += 1
            self.task_starts[self.task] = len(self.entries)
            self.is_open, self.at_boundary, self.steps, self.summary_attempts = True, True, 0, 0
            self.unsettled = set()
        self.entries.append(entry)
        match entry:
            case Setup():
                self.setup, self.withdrawn = entry.digest, set(entry.withdrawn)
                self._new_edition()
            case Said():
                self.steps, self.time_shown_at, self.awaiting = 0, None, None
                self.unshown_context |= entry.context
            case Retracted():
                for index in self.unheard():
                    self.entries[index] = retraction.remains_of(self.entries[index]) or entry
                self.unshown_context = {}
                self.edition += 1
            case Noticed():
                self.time_shown_at, self.unshown_context = entry.at, {}
            case Asked():
                self.awaiting = entry.purpose
                self.requests += 1
                self.without_reply.add(self.requests)
                self.summary_attempts += entry.purpose == "summary"
                self.at_boundary &= entry.purpose == "summary"
            case Reply():
                self._replied(entry)
            case Started():
                self.started = entry
            case Answered():
                self._answered(entry)
            case Ended():
                self._ended(entry)
            case Summarized():
                self._summarized(entry)

    def unheard(self) -> list[int]:
        """Where the user's messages, their context and the bulky results since the last reply are."""
        newest_first = reversed(range(len(self.entries)))
        since_reply = takewhile(lambda index: not isinstance(self.entries[index], Reply), newest_first)
        return [index for index in since_reply if retraction.applies_to(self.entries[index])]

    def _replied(self, reply: Reply) -> None:
        self.awaiting = None
        self.without_reply.discard(self.requests)
        self.unanswered.extend(reply.calls)
        self.steps += 1
        if self.first_prompt is None:
            self.first_prompt = reply.prompt_tokens
        self.growth = reply.prompt_tokens - self.first_prompt

    def _answered(self, answer: Answered) -> None:
        call = self.unanswered.popleft()
        self.calls_answered += 1
        self.called.update(answer.sources)
        self.lacks_room |= answer.lacked_room
        self.started, operation = None, answer.operation_id
        if answer.unsettled:
            self.unsettled.add(operation)
        elif operation:
            self.unsettled.discard(operation)
        if operation and (waited := self.resumable.pop(operation, None)):
            self.unfinished.pop(waited[0], None)  # this task has taken it over
        if operation and answer.resumable:
            self.resumable[operation] = (self.task, call)
            _trim(self.resumable)

    def _ended(self, end: Ended) -> None:
        if end.task == self.task:
            self.is_open, self.at_boundary, self.awaiting = False, False, None
        if end.outcome != "unfinished":
            self.unfinished.pop(end.task, None)
        elif end.task in self.task_starts:
            start, stop = self.task_starts[end.task], self.task_starts.get(end.task + 1)
            said = [text_of(entry.content) for entry in self.entries[start:stop] if isinstance(entry, Said)]
            self.unfinished[end.task] = said
            _trim(self.unfinished)

    def _summarized(self, summarized: Summarized) -> None:
        self.awaiting, self.at_boundary, self.lacks_room = None, False, False
        self.without_reply.discard(self.requests)
        if summarized.summary is None:
            if self.first_prompt is not None:  # try again later, not with every task
                self.first_prompt += self.growth // 5
            return
        cut = self.task_starts[summarized.keep_from]
        self.entries = self.entries[cut:]
        self.task_starts = {task: start - cut for task, start in self.task_starts.items() if start >= cut}
        self.summary, self.first_prompt, self.growth = summarized.summary, None, 0
        self._new_edition()

    def _new_edition(self) -> None:
        self.edition += 1
        self.changed_before = len(self.entries)


def _trim(oldest_first: dict[Any, Any]) -> None:
    while len(oldest_first) > MAX_UNFINISHED:
        del oldest_first[next(iter(oldest_first))]
