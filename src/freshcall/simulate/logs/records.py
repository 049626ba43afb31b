"""Tells the formats apart, record by record, so that one file may mix them."""

from collections.abc import Iterator
from typing import Any

from freshcall.simulate.logs.calls import Complain, Place, RecordedCall, Unreadable
from freshcall.simulate.logs.documents import Document
from freshcall.simulate.logs.messages import MessageReader
from freshcall.simulate.logs.recordings import recorded_call
from freshcall.simulate.logs.shapes import history_in, is_message
from freshcall.simulate.logs.spans import SpanReader, is_span, spans_in

_WRAPPERS = ("data", "conversations", "records", "spans", "traces")
_UNKNOWN = "is not a conversation, a message, a span or a freshcall recording"


class Records:
    def __init__(self, complain: Complain) -> None:
        self.messages = MessageReader(complain)
        self.spans = SpanReader()
        self._complain = complain
        self._conversations = 0

    def calls_in(self, document: Document) -> list[RecordedCall]:
        calls: list[RecordedCall] = []
        records = [document.value]
        while records:
            record = records.pop()
            try:
                if (inner := _unwrapped(record)) is not None:
                    records += reversed(inner)
                else:
                    calls += self._calls(record, document.place, document.array)
            except Unreadable as error:
                self._complain(document.place, str(error))
            except RecursionError:
                self._complain(document.place, "is nested too deeply")
        return calls

    def _calls(self, record: Any, place: Place, array: int) -> Iterator[RecordedCall]:
        if isinstance(record, list):
            record = {"messages": record}
        if not isinstance(record, dict):
            raise Unreadable(_UNKNOWN)
        if "freshcall" in record:
            yield recorded_call(record, place)
        elif body := history_in(record):
            self._conversations += 1
            yield from self.messages.conversation(record, body, place, self._conversations)
        elif is_message(record):
            yield from self.messages.message(record, place, array)
        elif not is_span(record):
            raise Unreadable(f"{_UNKNOWN} (it has {', '.join(list(record)[:6]) or 'no fields':.80})")
        elif call := self.spans.call_in(record, place):
            yield call


def _unwrapped(record: Any) -> list[Any] | None:
    """The records inside one that only holds others."""
    if isinstance(record, list):
        return None if any(map(is_message, record)) else record
    if not isinstance(record, dict) or "messages" in record or "role" in record:
        return None
    if "resourceSpans" in record:
        return list(spans_in(record))
    return next((record[name] for name in _WRAPPERS if isinstance(record.get(name), list)), None)
