"""Tool calls in OpenTelemetry GenAI spans: OTLP JSON, or one span a record as the SDKs print them."""

import re
from collections.abc import Iterator
from typing import Any

from freshcall.core.outcomes import Outcome
from freshcall.simulate.logs.calls import (
    Json,
    Place,
    RecordedCall,
    Unreadable,
    arguments_in,
    label_in,
    time_in,
)

_TOOL, _ARGUMENTS, _RESULT = "gen_ai.tool.name", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
_USER = ("user.id", "enduser.id", "user.hash", "enduser.pseudo.id")
_CONVERSATION = ("gen_ai.conversation.id", "session.id")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")


def is_span(record: Json) -> bool:
    return "name" in record and any(name in record for name in ("attributes", "spanId", "span_id"))


def spans_in(export: Json) -> Iterator[Json]:
    for resource in _objects(export, "resourceSpans"):
        for scope in _objects(resource, "scopeSpans"):
            yield from _objects(scope, "spans")


class SpanReader:
    def __init__(self) -> None:
        self.users: dict[str, str] = {}
        """By conversation. Often only the agent's span names the user, and that one ends last."""
        self.without_content: list[Place] = []
        self._spans: set[int] = set()
        self._parents: set[int] = set()

    def call_in(self, span: Json, place: Place) -> RecordedCall | None:
        attributes = _table(span.get("attributes"))
        context = span["context"] if isinstance(span.get("context"), dict) else span
        trace = label_in(context, ("traceId", "trace_id")) or place.file
        conversation = label_in(attributes, _CONVERSATION) or trace
        if user := label_in(attributes, _USER):
            self.users[trace] = self.users[conversation] = user
        if not (tool := label_in(attributes, [_TOOL])):
            return None
        status = span["status"] if isinstance(span.get("status"), dict) else {}
        code = status.get("code", status.get("status_code"))
        failed = "error.type" in attributes or code in (2, "ERROR", "STATUS_CODE_ERROR")
        if _RESULT not in attributes and not (failed and _ARGUMENTS in attributes):
            self.without_content.append(place)
            return None
        own = label_in(context, ("spanId", "span_id"))
        if self._is_counted(
            trace, tool, own, label_in(span, ("parentSpanId", "parent_span_id", "parent_id"))
        ):
            return None
        error = label_in(status, ("message", "description")) or label_in(attributes, ["error.type"])
        start, end = time_in(span, _START), time_in(span, _END)
        return RecordedCall(
            tool,
            arguments_in(attributes.get(_ARGUMENTS)),
            place,
            conversation,
            user,
            label_in(attributes, ["tenant.id"]),
            result=attributes.get(_RESULT, error),
            failure=Outcome.FAILED if failed else None,
            at=start,
            seconds=None if start is None or end is None else max(end - start, 0.0),
        )

    def _is_counted(self, trace: str, tool: str, span: str, parent: str) -> bool:
        """A framework, an MCP client and its server may each wrap one call in a span of their own."""
        own, above = hash((trace, tool, span)), hash((trace, tool, parent))
        is_counted = own in self._parents or above in self._spans
        if span and parent:
            self._parents.add(above)
        if span:
            self._spans.add(own)
        return is_counted


def _objects(fields: Json, name: str) -> list[Json]:
    items = fields.get(name) or []
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise Unreadable(f"{name} is not a list of objects")
    return items


def _table(attributes: Any) -> Json:
    if isinstance(attributes, dict):
        return attributes
    pairs = _objects({"attributes": attributes}, "attributes")
    return {str(pair.get("key")): _value(pair.get("value")) for pair in pairs}


def _value(typed: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    match typed:
        case {"stringValue": value} | {"boolValue": value} | {"doubleValue": value} | {"bytesValue": value}:
            return value
        case {"intValue": value}:
            return int(value) if isinstance(value, str) and re.fullmatch(r"-?\d{1,20}", value) else value
        case {"arrayValue": dict(array)}:
            return list(map(_value, _objects(array, "values")))
        case {"kvlistValue": dict(table)}:
            return _table(table.get("values"))
    return typed or None
