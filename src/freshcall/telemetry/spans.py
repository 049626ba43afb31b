"""One OpenTelemetry span for each call. It holds no caller, argument, value or error message."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from opentelemetry import context, trace

from freshcall.core.errors import Refused
from freshcall.core.outcomes import RESULTS
from freshcall.core.result import Result
from freshcall.engine.call import Call
from freshcall.engine.engine import Engine
from freshcall.engine.steps import Flow

Attributes = Iterator[tuple[str, str | float]]


class Spans:
    def __init__(self, engine: Engine, provider: trace.TracerProvider | None) -> None:
        self._cache = engine.cache
        self._tracer = trace.get_tracer("freshcall", tracer_provider=provider)

    def __call__(self, call: Call[Any], flow: Flow[Result[Any]]) -> Flow[Result[Any]]:
        name = call.tool.name
        convention = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        span = self._tracer.start_span(f"execute_tool {name}", attributes=convention)
        token = context.attach(trace.set_span_in_context(span))
        result = None
        try:
            result = yield from flow
            if result.outcome not in RESULTS:
                _fail(span, result.outcome.value)
            return result
        except BaseException as error:
            _fail(span, error.code if isinstance(error, Refused) else type(error).__name__)
            raise
        finally:
            context.detach(token)
            if span.is_recording():
                span.set_attributes(dict(self._of_call(call)) | dict(_of_result(result) if result else ()))
            span.end()

    def _of_call(self, call: Call[Any]) -> Attributes:
        yield "freshcall.upstream", call.tool.upstream.name
        yield "freshcall.tool_version", call.tool.version
        if call.key:
            # The start of a stored key stands for its user, which would link one person's calls.
            yield "freshcall.key_hash", self._cache.stored_key(call, call.key)[-16:]
            yield "freshcall.ttl", float(call.tool.policy.ttl)


def _of_result(result: Result[Any]) -> Attributes:
    yield "freshcall.status", result.status.value
    yield "freshcall.outcome", result.outcome.value
    if result.reason:
        yield "freshcall.reason", result.reason.partition(":")[0]  # the rest may name an argument
    if result.expires_at:
        yield "freshcall.stored_at", _text(result.observed_at)
        yield "freshcall.expires_at", _text(result.expires_at)


def _text(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)
