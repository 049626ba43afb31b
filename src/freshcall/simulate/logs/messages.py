"""Pairs the calls in a message log with their results.

A record is a whole conversation, a request with its history so far, or a single message.
"""

from collections.abc import Iterator
from typing import Any

from freshcall.core.outcomes import Outcome
from freshcall.simulate.logs.calls import (
    Complain,
    Json,
    Place,
    RecordedCall,
    Unreadable,
    arguments_in,
    label_in,
    result_in,
    text_of,
    time_in,
)
from freshcall.simulate.logs.histories import Histories
from freshcall.simulate.logs.shapes import answered_in, asked_in, is_only_text

_USER = ("user", "user_id", "userId", "safety_identifier")
_TENANT = ("tenant", "tenant_id", "tenantId")
_CONVERSATION = ("conversation_id", "conversation", "session_id", "sessionId", "session", "thread_id")
_TIME = ("timestamp", "time", "created_at", "created")


class MessageReader:
    """Remembers open calls, since a call and its result may be in different records."""

    def __init__(self, complain: Complain) -> None:
        self._complain = complain
        self.histories = Histories()
        self._waiting: dict[tuple[str, str], list[RecordedCall]] = {}
        self._last_asked: list[tuple[str, str]] = []
        self._superseded: list[RecordedCall] = []

    def unanswered(self) -> list[RecordedCall]:
        return [*self._superseded, *(call for calls in self._waiting.values() for call in calls)]

    def message(self, record: Json, place: Place, array: int) -> Iterator[RecordedCall]:
        """Messages that name no conversation belong to the array, or else the file, that they are in."""
        stream = f"{place.file} array {array}" if array else place.file
        blank = _blank(record, place, stream)
        message = record | record.get("message", {})  # some logs keep the time and the session around it
        for _, call in self._calls([message], blank, blank.conversation):
            yield call

    def conversation(self, record: Json, body: Json, place: Place, number: int) -> Iterator[RecordedCall]:
        messages = body.get("messages", body.get("input"))
        if not isinstance(messages, list):
            if "messages" in body:
                raise Unreadable("messages is not a list")
            messages = []
        fields = record if body is record else record | body
        blank = _blank(fields, place, "")
        named = blank.conversation
        blank.conversation = named or f"{place} record {number}"
        blank.at = time_in(fields, _TIME)
        found = list(self._calls(messages, blank, named))
        label = named or ("" if body is not record else label_in(record, ["id"]))
        yield from self.histories.new_among(found, messages, label)
        # With `previous_response_id`, the next request holds a call's result but not the call.
        if isinstance(response := record.get("response"), dict) and isinstance(response.get("output"), list):
            yield from (call for _, call in self._calls(response["output"], blank, named))

    def _calls(
        self, messages: list[Any], blank: RecordedCall, scope: str
    ) -> Iterator[tuple[str, RecordedCall]]:
        """Each answered call, with its ID."""
        for message in messages:
            try:
                if not isinstance(message, dict):
                    raise Unreadable(f"a message is {message!r:.40}, not an object")
                if not is_only_text(message):
                    yield from self._calls_ended_by(message, blank, scope)
            except Unreadable as error:
                self._complain(blank.place, str(error))

    def _calls_ended_by(
        self, message: Json, blank: RecordedCall, scope: str
    ) -> Iterator[tuple[str, RecordedCall]]:
        at = time_in(message, _TIME)
        if asked := asked_in(message):
            self._wait_for(asked, at, blank, scope)
        for call_id, content, failed in answered_in(message):
            call = self._take(scope, call_id)
            call.result, call.failure = result_in(content), Outcome.FAILED if failed else None
            if call.at is None:
                call.at = blank.at if at is None else at
            elif at is not None:
                call.seconds = max(at - call.at, 0.0)
            yield call_id, call

    def _wait_for(
        self, asked: list[tuple[str, Any, Any]], at: float | None, blank: RecordedCall, scope: str
    ) -> None:
        """Where IDs repeat, results pair by position within a message; across messages the later wins."""
        fresh: dict[tuple[str, str], list[RecordedCall]] = {}
        for call_id, name, arguments in asked:
            if not (isinstance(name, str) and name.strip()):
                raise Unreadable("a tool call has no name")
            call = RecordedCall(
                text_of(name),
                arguments_in(arguments),
                blank.place,
                blank.conversation,
                blank.user,
                blank.tenant,
                at=at,
            )
            fresh.setdefault((scope, call_id), []).append(call)
        self._last_asked = list(fresh)
        for key, calls in fresh.items():
            for old in self._waiting.pop(key, ()):
                if (old.tool, old.arguments) != (calls[0].tool, calls[0].arguments):
                    self._superseded.append(old)
            self._waiting[key] = calls

    def _take(self, scope: str, call_id: str) -> RecordedCall:
        key: tuple[str, str] | None = (scope, call_id)
        if key not in self._waiting:  # where the call or the result has no ID, their order tells
            keys = [(scope, "")] if call_id else self._last_asked
            key = next((key for key in keys if key in self._waiting), None)
        if key is None:
            raise Unreadable(f"a tool result answers no earlier call (its ID is {call_id!r:.60})")
        call = self._waiting[key].pop(0)
        if not self._waiting[key]:
            del self._waiting[key]
        return call


def _blank(fields: Json, place: Place, conversation: str) -> RecordedCall:
    """What a record says of all its calls."""
    if isinstance(metadata := fields.get("metadata"), dict):
        fields = metadata | {name: value for name, value in fields.items() if value is not None}
    named = label_in(fields, _CONVERSATION) or conversation
    return RecordedCall("", {}, place, named, label_in(fields, _USER), label_in(fields, _TENANT))
