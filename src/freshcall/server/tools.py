"""REST: listing tools and calling one."""

import re
import struct
from typing import Any

import msgspec
from starlette.responses import Response

from freshcall.core.errors import ApprovalPending, OperationConflict, Refused, ReplayedFailure
from freshcall.core.outcomes import RESULTS, Outcome
from freshcall.core.plain import plain
from freshcall.core.policy import Attempt
from freshcall.core.result import Acknowledgement, Result, Status
from freshcall.engine.call import Call
from freshcall.engine.origin import judged
from freshcall.engine.tool import ReadTool, Tool, WriteTool
from freshcall.gateway import shown
from freshcall.gateway.facade import Gateway
from freshcall.gateway.model_calls import begin_said
from freshcall.mcp.dialect import MCP
from freshcall.server.lease import Lease
from freshcall.server.problems import STATUS_OF_OUTCOME, Problem, problem_of_refusal
from freshcall.server.requests import Headers, Inquiry, decoded, header_text
from freshcall.server.responses import JsonResponse, encoded, json_response

_TIMES = struct.Struct("dd")
"""What a rendering starts with: when the result was observed, and when it expires."""
_FORWARDED = {
    Status.MISS: b"fwd=miss",
    Status.BYPASS: b"fwd=bypass",
    Status.STALE: b"fwd=stale; detail=stale-if-error",
    Status.EXECUTED: b"fwd=method",
    Status.REPLAYED: b"fwd=method; detail=replayed",
}


class Tools:
    def __init__(self, gateway: Gateway, lease: Lease) -> None:
        self._gateway, self._lease = gateway, lease

    async def listing(self, inquiry: Inquiry) -> Response:
        return json_response(
            {"tools": list(map(_described, self._gateway.toolbox.visible_to(inquiry.caller)))}
        )

    async def call(self, inquiry: Inquiry) -> Response:
        gateway, call = self._gateway, self._begin(inquiry)
        if self._lease.must_wait(call):
            await self._lease.wait(call)
        render = _render_mcp if call.tool.dialect is MCP else _render
        if isinstance(call.tool, WriteTool):
            call.options = msgspec.structs.replace(call.options, approver=_leave_to_an_admin)
        try:
            if rendered := gateway.rendered_at_once(call, render):
                return _response(rendered, Status.HIT, call)
            result = await gateway.arun(gateway.engine.perform(call))
        except Refused as refusal:
            # 422 is what the standard gives for an Idempotency-Key that comes with another payload.
            status = 422 if isinstance(refusal, OperationConflict) else None
            raise problem_of_refusal(gateway, refusal, status) from None
        except Problem:
            raise
        except Exception as error:
            raise problem_of_call(call.tool, error) from None
        return _response(render(successful(call.tool, result)), result.status, call)

    def _begin(self, inquiry: Inquiry) -> Call[Any]:
        headers, name = inquiry.headers, inquiry.scope["path_params"]["tool"]
        said = decoded(inquiry.body, dict)
        call = begin_said(self._gateway, name, said, inquiry.caller, operation_id=_operation_id(headers))
        if b"cache-control" in headers and re.search(rb"(?i)no-cache|max-age=0\b", headers[b"cache-control"]):
            call.options = msgspec.structs.replace(call.options, fresh=True)
        return call


async def _leave_to_an_admin(attempt: Attempt) -> None:
    """Answers at once: a person takes longer than an HTTP client, or a load balancer, will wait."""
    raise ApprovalPending(
        f"{attempt.tool} has not run: it is waiting for a person's approval. Then send the same call again.",
        operation_id=attempt.operation_id,
    )


def successful(tool: Tool[Any], result: Result[Any]) -> Result[Any]:
    """An error that came as a value is a problem like one that was raised."""
    if result.outcome not in RESULTS:
        replayed = result.status is Status.REPLAYED
        raise _failure(tool.dialect.text(result.value), result.outcome, result.operation_id, replayed)
    return result


def problem_of_call(tool: Tool[Any] | None, error: Exception) -> Problem:
    if isinstance(error, ReplayedFailure):
        return _failure(shown.error_text(error), Outcome.FAILED, error.operation_id, replayed=True)
    return _failure(shown.error_text(error), judged(tool, None, error).outcome if tool else Outcome.FAILED)


def result_json(result: Result[Any], is_mcp: bool) -> dict[str, Any]:
    """The value of an MCP tool is its data, without the protocol's envelope."""
    value = result.value
    if is_mcp and not isinstance(value, Acknowledgement):
        value = MCP.data(value)
    return {"value": plain(value), **shown.details(result)}


def _render(result: Result[Any], is_mcp: bool = False) -> bytes:
    observed_at = result.observed_at.timestamp()
    expires_at = result.expires_at.timestamp() if result.expires_at else observed_at
    try:
        return _TIMES.pack(observed_at, expires_at) + encoded(result_json(result, is_mcp))
    except (TypeError, ValueError) as error:
        detail = f"The call succeeded, but its result cannot be sent as JSON: {error}."
        raise Problem(424, "unsendable_result", detail, operation_id=result.operation_id) from None


def _render_mcp(result: Result[Any]) -> bytes:
    return _render(result, is_mcp=True)


def _response(rendered: bytes, status: Status, call: Call[Any]) -> Response:
    observed_at, expires_at = _TIMES.unpack_from(rendered)
    if status is Status.HIT:
        verdict = b"hit; ttl=%d" % (expires_at - call.wall)
    else:
        verdict = b"fwd=request" if status is Status.MISS and call.options.fresh else _FORWARDED[status]
    headers = [(b"cache-status", b"freshcall; " + verdict)]
    if status is Status.HIT or status is Status.STALE:
        headers.append((b"age", b"%d" % max(call.wall - observed_at, 0)))
    return JsonResponse(rendered[_TIMES.size :], *headers)


def _failure(
    detail: str, outcome: Outcome, operation_id: str | None = None, replayed: bool = False
) -> Problem:
    more: dict[str, Any] = {"outcome": outcome, "operation_id": operation_id, "replayed": replayed or None}
    return Problem(STATUS_OF_OUTCOME.get(outcome, 424), "tool_failed", detail, **more)


def _operation_id(headers: Headers) -> str | None:
    """The standard quotes the key, and most clients do not. Both spell the same ID."""
    if b"idempotency-key" not in headers:
        return None
    key = header_text(headers, "idempotency-key") or ""
    if quoted := re.fullmatch(r'"(.*)"', key):
        key = re.sub(r"\\(.)", r"\1", quoted[1])
    if not key.strip():
        raise Problem(400, "bad_header", "The header Idempotency-Key is empty. Give an ID, or leave it out.")
    return key


def _described(tool: Tool[Any]) -> dict[str, Any]:
    kind = "undeclared" if isinstance(tool, WriteTool) and not tool.is_declared else "write"
    return {
        "name": tool.name,
        "description": tool.description,
        "kind": "read" if isinstance(tool, ReadTool) else kind,
        "input_schema": shown.schema_for_model(tool),
    }
