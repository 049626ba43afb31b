"""A history as the provider's messages. Each entry is rendered once for each edition."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from freshcall.conversation import compaction
from freshcall.conversation.entries import (
    Answered,
    Asked,
    Entry,
    Noticed,
    Purpose,
    Reply,
    Said,
    Summarized,
    text_of,
)
from freshcall.conversation.formats.base import Format, Head, Json
from freshcall.conversation.history import History
from freshcall.core.plain import as_text

_WITHHELD = "This result is no longer shown, because the user may no longer use the tool that gave it."


class Appended(NamedTuple):
    kind: Literal["user", "model", "call", "result", "notice", "summary"]
    text: str
    operation_id: str | None = None


class Request(dict[str, Any]):
    """Keyword arguments for the provider's SDK. Changing them changes nothing in the conversation."""

    purpose: Purpose
    """The reply to a `summary` request is not meant for the user."""
    appended: list[Appended]
    """What this request has that the one before did not."""


class Transcript:
    def __init__(self, history: History, wire: Format) -> None:
        self._history = history
        self._format = wire
        self._start_over()

    def _start_over(self) -> None:
        self._edition = self._history.edition
        self._json = bytearray()
        self._rendered = 0  # entries
        self._count = 0  # messages
        self._sent_before = 0  # messages in the last request that got a reply
        self._expected = 0  # results
        self._task_offset = 0  # bytes before the latest task
        if self._history.summary:
            self._add([self._format.user(self._history.summary)])

    @property
    def size(self) -> int:
        """In bytes."""
        self._catch_up()
        return len(self._json)

    def request(self, head: Head, purpose: Purpose) -> Request:
        self._catch_up()
        # The summary is asked for at the end of the last task, where the provider's cache reaches.
        end = self._task_offset if purpose == "summary" else None
        # Decoding gives each request its own copy, and is quicker than any other way to make one.
        messages: list[Json] = msgspec.json.decode(b"[" + self._json[1:end] + b"]")
        if purpose == "summary":
            messages.append(self._format.user(compaction.INSTRUCTION))
        arguments = self._format.request(head, messages, self._sent_before)
        request = Request({name: value for name, value in arguments.items() if value is not None})
        request.purpose = purpose
        request.appended = self._appended() if purpose == "answer" else []
        return request

    def _catch_up(self) -> None:
        history = self._history
        if self._edition != history.edition:
            self._start_over()
        answers: list[Answered] = []
        for index in range(self._rendered, len(history.entries)):
            entry = history.entries[index]
            if index == history.task_starts[history.task]:
                self._task_offset = len(self._json)
            if isinstance(entry, Said | Noticed):
                self._add([self._format.user(entry.content if isinstance(entry, Said) else entry.text)])
            elif isinstance(entry, Reply):
                self._sent_before, self._expected = self._count, len(entry.calls)
                self._add(self._format.reply(entry.items, prefix_changed=index < history.changed_before))
            elif isinstance(entry, Answered):
                answers.append(self._shown(entry))
                if len(answers) == self._expected:
                    self._add(self._format.results(answers))
                    answers = []
            if not answers:
                self._rendered = index + 1

    def _add(self, messages: list[Json]) -> None:
        for message in messages:
            self._json += b"," + msgspec.json.encode(message)
        self._count += len(messages)

    def _shown(self, answer: Answered) -> Answered:
        if self._history.withdrawn.isdisjoint(answer.sources):
            return answer
        return msgspec.structs.replace(answer, text=_WITHHELD, images=[])

    def _appended(self) -> list[Appended]:
        entries = self._history.entries
        start = len(entries) - 1  # the last entry is this request
        while start and not (isinstance(before := entries[start - 1], Asked) and before.purpose == "answer"):
            start -= 1
        return [item for entry in entries[start:] for item in self._items(entry)]

    def _items(self, entry: Entry) -> Iterator[Appended]:
        match entry:
            case Said():
                yield Appended("user", text_of(entry.content))
            case Noticed():
                yield Appended("notice", entry.text)
            case Reply():
                if entry.text:
                    yield Appended("model", entry.text)
                yield from (
                    Appended("call", f"{call.name} {as_text(call.arguments)}") for call in entry.calls
                )
            case Answered():
                yield Appended("result", self._shown(entry).text, entry.operation_id)
            case Summarized(summary=str(summary)):
                yield Appended("summary", summary)
