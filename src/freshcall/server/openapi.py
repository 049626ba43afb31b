"""The OpenAPI document. For a known caller it has a typed path for each tool that the caller may use."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import msgspec

from freshcall.core.operation import State
from freshcall.core.outcomes import Outcome
from freshcall.core.result import Confirmation, Status
from freshcall.engine.tool import Tool
from freshcall.gateway import shown
from freshcall.mcp.connection import IDENTITY
from freshcall.mcp.wire import Json
from freshcall.server.problems import PROBLEM_JSON
from freshcall.server.routes import CALL_PATH, Endpoint

_TEXT = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}


def _object(required: Json, **optional: Any) -> Json:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _named(schema: str) -> Json:
    return {"$ref": f"#/components/schemas/{schema}"}


def _choice(choices: Iterable[str]) -> Json:
    return {"type": "string", "enum": list(choices)}


_SCHEMAS = {
    "Result": _object(
        {
            "value": {"description": "What the tool returned."},
            "status": _choice(Status),
            "source": _object({"upstream": _TEXT, "tool_version": _TEXT}, data_version={}),
            "observed_at": _TIME,
            "outcome": _choice(Outcome),
        },
        expires_at=_TIME,
        reason=_TEXT | {"description": "Why a read was no hit."},
        receipt=_TEXT
        | {"description": "Give it as the argument `receipt` to a write that rests on this read."},
        operation_id=_TEXT,
        confirmation=_choice(Confirmation),
    ),
    "Tool": _object(
        {
            "name": _TEXT,
            "description": _TEXT,
            "kind": _choice(["read", "write", "undeclared"]),
            "input_schema": {"type": "object"},
        }
    ),
    "Tools": _object({"tools": {"type": "array", "items": _named("Tool")}}),
    "Operation": _object(
        {"state": _choice(State), "created_at": _TIME, "updated_at": _TIME}
        | dict.fromkeys(["id", "tenant", "user", "tool", "digest"], _TEXT),
        receipts={"type": "array", "items": _TEXT},
        **{name: {} for name in ("outcome", "detail", "approval", "settlement", "arguments", "result")},
    ),
    "Operations": _object({"operations": {"type": "array", "items": _named("Operation")}}, next_cursor=_TEXT),
    "Problem": _object(
        {"title": _TEXT, "status": {"type": "integer"}, "code": _TEXT, "detail": _TEXT},
        operation_id=_TEXT,
        outcome=_choice(Outcome),
        replayed={"type": "boolean"},
        current={"type": "object", "description": "What the reads behind a refused write say now."},
    ),
}
_PROBLEM = {
    "description": "`code` names the cause.",
    "content": {PROBLEM_JSON: {"schema": _named("Problem")}},
}
_CALL_HEADERS = {
    "Idempotency-Key": "The operation ID. A write runs at most once for each.",
    "Cache-Control": "`no-cache` makes a read ask the origin.",
}
_RESULT_HEADERS = {
    "Cache-Status": {"description": "As in RFC 9211.", "required": True, "schema": _TEXT},
    "Age": {"description": "Seconds since a reused result was observed.", "schema": {"type": "integer"}},
}


def document(
    name: str, endpoints: list[Endpoint], tools: list[Tool[Any]] | None, root: str, secured: bool
) -> Json:
    """Without `tools`, one path stands for them all."""
    schemas: Json = dict(_SCHEMAS)
    paths: Json = {}
    for endpoint in endpoints:
        operation = _operation(endpoint, schemas)
        if endpoint.path == CALL_PATH and tools is not None:
            paths |= {f"/v1/tools/{quote(t.name)}": {"post": _for_tool(operation, t, schemas)} for t in tools}
        else:
            paths[endpoint.path.replace(":path", "")] = {endpoint.method.lower(): operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": IDENTITY["version"], "description": "A freshcall tool gateway."},
        "servers": [{"url": root or "/"}],
        "security": [{"bearer": []}] * secured,
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: Json) -> Json:
    success = {"200": _content(_named(endpoint.gives))} if endpoint.gives else {"204": {}}
    responses: Json = {status: {"description": "Done.", **each} for status, each in success.items()}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT | {"minLength": 1}}
        for name in re.findall(r"\{(\w+)", endpoint.path)
    ]
    operation: Json = {"operationId": endpoint.name, "summary": endpoint.summary}
    if endpoint.needs:
        operation["description"] = f"Needs the permission `{endpoint.needs}`."
    if endpoint.query:
        fields = _schema_of(endpoint.query, schemas)["properties"]
        parameters += [{"name": name, "in": "query", "schema": each} for name, each in fields.items()]
    if endpoint.body:
        operation["requestBody"] = _body(_schema_of(endpoint.body, schemas))
    if endpoint.path == CALL_PATH:
        operation["requestBody"] = _body({"type": "object"})
        responses["200"]["headers"] = _RESULT_HEADERS
        parameters += [
            {"name": name, "in": "header", "description": what, "schema": _TEXT}
            for name, what in _CALL_HEADERS.items()
        ]
    return operation | {"parameters": parameters, "responses": responses | {"4XX": _PROBLEM, "5XX": _PROBLEM}}


def _for_tool(call: Json, tool: Tool[Any], schemas: Json) -> Json:
    # Escaped rather than replaced, so that two tools never get one name.
    name = "call_" + re.sub(r"[^A-Za-z0-9_-]", lambda other: f".{ord(other[0]):x}.", tool.name)
    schema = schemas[name] = _moved(shown.schema_for_model(tool), _named(name)["$ref"])
    return call | {
        "operationId": name,
        "summary": tool.name,
        "description": tool.description,
        "parameters": [each for each in call["parameters"] if each["in"] != "path"],
        "requestBody": _body(schema) | _content(_named(name)),
    }


def _moved(schema: Any, home: str) -> Any:
    """A schema whose references to its own parts still hold once it is part of the document."""
    if isinstance(schema, list):
        return [_moved(each, home) for each in schema]
    if not isinstance(schema, dict) or "$id" in schema:
        return schema
    moved = {key: _moved(value, home) for key, value in schema.items()}
    if isinstance(target := schema.get("$ref"), str) and re.match("#(/|$)", target):
        moved["$ref"] = home + target[1:]
    return moved


def _schema_of(kind: type, schemas: Json) -> Json:
    _, components = msgspec.json.schema_components([kind], ref_template=_named("{name}")["$ref"])
    schema: Json = components.pop(kind.__name__)
    schemas |= components
    return schema


def _body(schema: Json) -> Json:
    return {"required": bool(schema.get("required")), **_content(schema)}


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}
