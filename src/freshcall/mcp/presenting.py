"""The gateway's tools, results and errors as MCP shows them."""

from typing import Any

import msgspec

from freshcall.core.dialect import Dialect
from freshcall.core.errors import Refused, ReplayedFailure
from freshcall.core.outcomes import RESULTS
from freshcall.core.plain import plain
from freshcall.core.result import Acknowledgement, Result
from freshcall.engine.tool import ReadTool, Tool
from freshcall.gateway import shown
from freshcall.gateway.facade import Gateway
from freshcall.mcp.dialect import MCP
from freshcall.mcp.wire import FRESHNESS, REFUSAL, Json, needs_input, portable_meta


def tool_definition(tool: Tool[Any], upstreams_own: Json | None, *, modern: bool) -> Json:
    own = upstreams_own or {
        "description": tool.description,
        "annotations": {"readOnlyHint": type(tool) is ReadTool},
    }
    definition = {**own, "name": tool.name, "inputSchema": shown.schema_for_model(tool)}
    # The proxy waits for an upstream's tasks itself.
    definition.pop("execution", None)
    output = definition.get("outputSchema") or {}
    if not _keeps_output_schema(tool) or not (modern or output.get("type") == "object"):
        definition.pop("outputSchema", None)
    # Sorted keys give the same bytes after every restart, which keeps the model's prompt cache valid.
    return msgspec.to_builtins(definition, order="sorted")  # type: ignore[no-any-return]


def tool_result(
    dialect: Dialect, result: Result[Any], *, modern: bool, has_output_schema: bool = False
) -> Json:
    value = result.value
    if isinstance(value, Acknowledgement):
        # A client rejects a success that lacks the structured content which the schema promises.
        reply = {"content": [_text(shown.acknowledgement_text(value))], "isError": has_output_schema}
    elif dialect is not MCP:
        reply = {"content": [_text(dialect.text(value))], "isError": result.outcome not in RESULTS}
        if isinstance(structured := plain(value), dict):
            reply["structuredContent"] = structured
    elif needs_input(value):
        return {**value, "_meta": portable_meta(value)}
    else:
        reply = dict(value)
    content: Any = reply.get("content") or []
    if not modern and not isinstance(reply.get("structuredContent", {}), dict):
        # Before 2026, structured content is an object.
        content = content or [_text(dialect.text(value))]
        del reply["structuredContent"]
    if notes := shown.notes(result):
        content = [*content, _text(notes)]
    meta = {**portable_meta(reply), FRESHNESS: shown.details(result)}
    return {**reply, "resultType": "complete", "content": content, "_meta": meta}


def tool_error(gateway: Gateway, error: Exception) -> Json:
    meta: Json = {}
    if isinstance(error, Refused):
        meta[REFUSAL] = refusal_details(gateway, error)
    elif isinstance(error, ReplayedFailure):
        meta[FRESHNESS] = {"status": error.status, "operation_id": error.operation_id}
    return {"content": [_text(shown.error_text(error))], "isError": True} | ({"_meta": meta} if meta else {})


def refusal_details(gateway: Gateway, refused: Refused) -> Json:
    current = {name: gateway.toolbox[name].dialect.data(value) for name, value in refused.current.items()}
    details = {"code": refused.code, "operation_id": refused.operation_id, "current": plain(current)}
    return {name: value for name, value in details.items() if value}


def _keeps_output_schema(tool: Tool[Any]) -> bool:
    """Not if the policy cuts fields from results, or answers with a bare acknowledgement."""
    if isinstance(tool, ReadTool):
        return tool.redaction is None
    return not (tool.policy.sensitive or tool.policy.reconcile)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
