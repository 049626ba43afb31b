"""An MCP server with the tools, prompts and resources that the conformance suite asks for by name."""

import json

import anyio
import mcp_types as types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import PromptsListChanged, ToolsListChanged

from freshcall.mcp.client import send_request
from tests.server.hosting import host, server_of, text

BYTES = "AAEC"
STRING = {"type": "string"}
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
WORDS = {"type": "text", "text": "Some words."}
SAMPLING = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": WORDS}], "maxTokens": 9},
}
ROOTS = {"method": "roots/list", "params": {}}
bus = InMemorySubscriptionBus()


def embedded(uri="test://embedded-resource"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Inside."}}


def form(**fields):
    schema = {"type": "object", "properties": fields or {"name": STRING}}
    return {"method": "elicitation/create", "params": {"message": "Well?", "requestedSchema": schema}}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


def fixed(*content, **more):
    async def tool(context):
        return {"content": list(content), **more}

    return tool


def asking(request):
    """As a 2025 server asks: while the call stays open."""

    async def tool(context):
        return text(json.dumps(await send_request(context.session, request, context.request_id)))

    return tool


def needing(*rounds, stateful=False, result=None):
    """As a 2026 server asks: by ending the call, once for each round of questions."""

    async def tool(context):
        state = context.params.get("requestState", "round 0")
        if state not in [f"round {number}" for number in range(len(rounds))]:
            raise MCPError(types.INVALID_PARAMS, "This state was not issued here.")
        number = int(state[-1])
        number += rounds[number].keys() <= (context.params.get("inputResponses") or {}).keys()
        if number == len(rounds):
            return result or text(f"state-ok {json.dumps(context.params['inputResponses'])}")
        kept = {"requestState": f"round {number}"} if stateful else {}
        return {"resultType": "input_required", "inputRequests": rounds[number], **kept}

    return tool


def announcing(event):
    async def tool(context):
        TOOLS[f"added_{len(TOOLS)}"] = fixed(WORDS)
        await bus.publish(event)
        return text("Changed.")

    return tool


async def log(context):
    for step in ("begun", "halfway", "done"):
        await context.session.send_log_message("info", step, related_request_id=context.request_id)
        await anyio.sleep(0.05)
    return text("Logged.")


async def report_progress(context):
    for done in (0, 50, 100):
        await context.session.report_progress(done, 100)
        await anyio.sleep(0.05)
    return text("Done.")


async def need_sampling(context):
    if context.session.client_capabilities.sampling is None:
        lacking = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "This needs sampling.", lacking)
    return text("It has sampling.")


async def ask_within_capabilities(context):
    able = context.session.client_capabilities
    return await needing({"answer": form() if able.elicitation else SAMPLING})(context)


WITH_DEFAULTS = form(
    name=STRING | {"default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
WITH_ENUMS = form(
    untitledSingle=STRING | {"enum": ["a", "b"]},
    titledSingle=STRING | {"oneOf": titled("a", "b")},
    legacyEnum=STRING | {"enum": ["a", "b"], "enumNames": ["A", "B"]},
    untitledMulti={"type": "array", "items": STRING | {"enum": ["a", "b"]}},
    titledMulti={"type": "array", "items": {"anyOf": titled("a", "b")}},
)
TOOLS = {
    "test_simple_text": fixed(WORDS),
    "test_image_content": fixed(IMAGE),
    "test_audio_content": fixed({"type": "audio", "data": BYTES, "mimeType": "audio/wav"}),
    "test_embedded_resource": fixed(embedded()),
    "test_multiple_content_types": fixed(WORDS, IMAGE, embedded()),
    "test_error_handling": fixed(WORDS, isError=True),
    "test_tool_with_logging": log,
    "test_logging_tool": log,
    "test_tool_with_progress": report_progress,
    "roots_in_2025": asking(ROOTS),
    "test_sampling": asking(SAMPLING),
    "test_elicitation": asking(form(username=STRING, email=STRING)),
    "test_elicitation_sep1034_defaults": asking(WITH_DEFAULTS),
    "test_elicitation_sep1330_enums": asking(WITH_ENUMS),
    "test_reconnection": fixed(WORDS),
    "json_schema_2020_12_tool": fixed(WORDS),
    "test_custom_headers": fixed(WORDS),
    "test_missing_capability": need_sampling,
    "test_streaming_elicitation": needing({"answer": form()}),
    "test_trigger_tool_change": announcing(ToolsListChanged()),
    "test_trigger_prompt_change": announcing(PromptsListChanged()),
    **{
        f"test_input_required_result_{name}": tool
        for name, tool in {
            "elicitation": needing({"user_name": form()}),
            "sampling": needing({"capital_question": SAMPLING}),
            "list_roots": needing({"client_roots": ROOTS}),
            "request_state": needing({"confirm": form()}, stateful=True),
            "tampered_state": needing({"confirm": form()}, stateful=True),
            "multiple_inputs": needing(
                {"user_name": form(), "greeting": SAMPLING, "client_roots": ROOTS}, stateful=True
            ),
            "multi_round": needing({"step1": form()}, {"step2": form(color=STRING)}, stateful=True),
            "capabilities": ask_within_capabilities,
        }.items()
    },
}
SCHEMAS = {
    "test_custom_headers": {"properties": {"region": STRING | {"x-mcp-header": "Region"}}},
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}, "phone": STRING, "email": STRING},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}
PROMPTS = {
    "test_simple_prompt": lambda _: [WORDS],
    "test_prompt_with_arguments": lambda given: text(" ".join(given.values()))["content"],
    "test_prompt_with_embedded_resource": lambda given: [embedded(given["resourceUri"]), WORDS],
    "test_prompt_with_image": lambda _: [IMAGE, WORDS],
    "test_input_required_result_prompt": lambda _: [WORDS],
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some words."},
    "test://static-binary": {"mimeType": "image/png", "blob": BYTES},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
    "test://template/123/data": {"mimeType": "application/json", "text": '{"id": "123"}'},
}


def entry(table, key, what):
    if key not in table:
        raise MCPError(types.INVALID_PARAMS, f"There is no such {what}.", {what: key})
    return table[key]


def described(name, **more):
    return {"name": name, "description": "A fixture.", **more}


async def list_tools(context):
    return {"tools": [described(n, inputSchema={"type": "object", **SCHEMAS.get(n, {})}) for n in TOOLS]}


async def call_tool(context):
    return await entry(TOOLS, context.params["name"], "tool")(context)


async def get_prompt(context):
    name = context.params["name"]
    content = entry(PROMPTS, name, "prompt")(context.params.get("arguments") or {})
    prompt = {"messages": [{"role": "user", "content": block} for block in content]}
    return await needing({"user_context": form()}, result=prompt)(context) if "input" in name else prompt


async def read_resource(context):
    return {"contents": [{"uri": context.params["uri"], **entry(RESOURCES, context.params["uri"], "uri")}]}


def always(**result):
    async def handler(context):
        return result

    return handler


HANDLERS = {
    "tools/list": list_tools,
    "tools/call": call_tool,
    "prompts/list": always(prompts=list(map(described, PROMPTS))),
    "prompts/get": get_prompt,
    "resources/list": always(resources=[described(uri, uri=uri) for uri in RESOURCES]),
    "resources/templates/list": always(
        resourceTemplates=[described("t", uriTemplate="test://template/{id}/data")]
    ),
    "resources/read": read_resource,
    "completion/complete": always(completion={"values": []}),
    **dict.fromkeys(["resources/subscribe", "resources/unsubscribe", "logging/setLevel"], always()),
}

if __name__ == "__main__":
    host(server_of("fixtures", HANDLERS, on_subscriptions_listen=ListenHandler(bus)))
