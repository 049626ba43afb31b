"""An MCP server that uses every part of the protocol: `python upstream.py 2025|2026 [PORT]`.

It speaks only the named revision. Each start and call is a line in the file $JOURNAL, and notes are kept in
files beside that one, so several copies are one service.
"""

import json
import os
import sys
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp.shared.subscriptions import ResourceUpdated, ToolsListChanged, event_to_notification

MODERN = sys.argv[1] == "2026"
LABEL = os.environ.get("LABEL", "notes")
JOURNAL = Path(os.environ["JOURNAL"])
VERSION = JOURNAL.with_name("version")
HINTS = {"ttlMs": 0, "cacheScope": "public"}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
NOTE_SCHEMA = {
    "type": "object",
    "properties": {"key": {"type": "string"}, "text": {"type": ["string", "null"]}},
    "required": ["key", "text"],
    "additionalProperties": False,
}
TOOLS = {}
bus = InMemorySubscriptionBus()
subscribed = set()


def record(event, **details):
    with JOURNAL.open("a") as journal:
        journal.write(json.dumps({"event": event, **details}) + "\n")


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def tool(*, takes=None, **definition):
    def register(function):
        schema = {"type": "object", "properties": takes or {}}
        TOOLS[function.__name__] = function, {"name": function.__name__, "inputSchema": schema, **definition}

    return register


class NeedsInput(Exception):
    pass


async def ask(ctx, request, result_type):
    if not MODERN:
        during = ServerMessageMetadata(related_request_id=ctx.request_id)
        answer = await ctx.session.send_request(request, result_type, metadata=during)
        return answer.model_dump(mode="json", by_alias=True, exclude_none=True)
    if ctx.params.get("requestState") != "asked":
        raise NeedsInput(request.model_dump(mode="json", by_alias=True, exclude_none=True))
    return ctx.params["inputResponses"]["only"]


async def announce(ctx, event):
    await bus.publish(event)
    if not MODERN:
        await ctx.session.send_notification(event_to_notification(event, {}))


STRING = {"type": "string"}
READ_ONLY = {"readOnlyHint": True}


@tool(takes={"key": STRING}, outputSchema=NOTE_SCHEMA, annotations=READ_ONLY, description="Read a note.")
async def read_note(ctx, key):
    file = JOURNAL.with_name(f"note-{key}")
    note = {"key": key, "text": file.read_text() if file.exists() else None}
    return {**text(note), "structuredContent": note, "_meta": {"example.com/shelf": 3}}


@tool(takes={"key": STRING, "text": STRING, "then": STRING})
async def write_note(ctx, key, then=None, **note):
    JOURNAL.with_name(f"note-{key}").write_text(note["text"])
    if then == "crash":
        os._exit(1)
    if then == "hang":
        await anyio.sleep_forever()
    return text("saved")


@tool(annotations={**READ_ONLY, "openWorldHint": False})
async def read_local(ctx):
    return text("local")


@tool(
    takes={"fresh": STRING, "count": {"type": "integer"}, "zip": STRING, "tags": {"type": "array"}},
    annotations=READ_ONLY,
)
async def echo(ctx, **arguments):
    return text(arguments)


@tool(takes={"region": {"type": "string", "x-mcp-header": "Region"}}, annotations=READ_ONLY)
async def surroundings(ctx, region=None):
    headers = dict(ctx.request.headers) if ctx.request else {}
    return text({"env": dict(os.environ), "cwd": os.getcwd(), "headers": headers})


@tool(annotations=READ_ONLY)
async def picture(ctx):
    return {"content": [{"type": "image", "data": PIXEL, "mimeType": "image/png"}]}


@tool(takes={"how": STRING}, annotations=READ_ONLY)
async def fail(ctx, how):
    if how == "protocol":
        raise MCPError(-32050, "The shelf is locked.", {"shelf": 3})
    return text("Error: no shelf") if how == "text" else {**text("No shelf."), "isError": True}


@tool(annotations=READ_ONLY)
async def read_customer(ctx):
    customer = {"name": "Ann", "card": "4111"}
    return {**text("Ann pays with 4111."), "structuredContent": customer}


@tool()
async def work(ctx):
    for step in (1, 2, 3):
        await ctx.session.report_progress(step, 3, f"step {step}")
    for level in ("debug", "warning"):
        entry = types.LoggingMessageNotificationParams(level=level, data=f"a {level}")
        await ctx.session.send_notification(types.LoggingMessageNotification(params=entry), ctx.request_id)
    await anyio.sleep(0.05)
    return text("done")


@tool(annotations=READ_ONLY)
async def greet(ctx):
    form = {"type": "object", "properties": {"name": STRING}}
    question = types.ElicitRequest(
        params=types.ElicitRequestFormParams(message="Who?", requested_schema=form)
    )
    return text("Hello " + (await ask(ctx, question, types.ElicitResult))["content"]["name"])


@tool()
async def summarize(ctx):
    message = types.SamplingMessage(role="user", content=types.TextContent(text="Sum up."))
    question = types.CreateMessageRequest(
        params=types.CreateMessageRequestParams(messages=[message], max_tokens=9)
    )
    return text((await ask(ctx, question, types.CreateMessageResult))["content"]["text"])


@tool(annotations=READ_ONLY)
async def roots(ctx):
    return text(
        [root["uri"] for root in (await ask(ctx, types.ListRootsRequest(), types.ListRootsResult))["roots"]]
    )


@tool()
async def grow(ctx):
    TOOLS["grown"] = TOOLS["picture"][0], {"name": "grown", "inputSchema": {"type": "object"}}
    del TOOLS["read_local"]
    await announce(ctx, ToolsListChanged())
    return text("grown")


@tool(annotations=READ_ONLY)
async def touch(ctx):
    if MODERN or f"{LABEL}://0" in subscribed:
        await announce(ctx, ResourceUpdated(f"{LABEL}://0"))
    return text("touched")


def page(ctx, field, items):
    start = int((ctx.params or {}).get("cursor", 0))
    more = {"nextCursor": str(start + 4)} if start + 4 < len(items) else {}
    return {**HINTS, field: items[start : start + 4], **more}


async def call_tool(ctx, params):
    record(params.name, arguments=params.arguments or {}, meta=ctx.params.get("_meta", {}))
    try:
        return await TOOLS[params.name][0](ctx, **(params.arguments or {}))
    except NeedsInput as needed:
        return {
            "resultType": "input_required",
            "inputRequests": {"only": needed.args[0]},
            "requestState": "asked",
        }
    except anyio.get_cancelled_exc_class():
        record("cancelled")
        raise


def read_resource(ctx):
    uri = ctx.params["uri"]
    if not uri.startswith(LABEL):
        raise MCPError(types.INVALID_PARAMS, f"No resource {uri}")
    return {**HINTS, "contents": [{"uri": uri, "text": f"{LABEL} has {uri}"}]}


ANSWERS = {
    # A set's order differs from process to process, as the order of some servers' tools does.
    "tools/list": lambda ctx: page(ctx, "tools", [TOOLS[name][1] for name in set(TOOLS)]),
    "resources/list": lambda ctx: page(
        ctx, "resources", [{"uri": f"{LABEL}://{n}", "name": str(n)} for n in range(6)]
    ),
    "resources/templates/list": lambda ctx: page(
        ctx, "resourceTemplates", [{"uriTemplate": LABEL + "://{number}", "name": "numbered"}]
    ),
    "resources/read": read_resource,
    "resources/subscribe": lambda ctx: subscribed.add(ctx.params["uri"]),
    "resources/unsubscribe": lambda ctx: record("unsubscribed"),
    "prompts/list": lambda ctx: page(ctx, "prompts", [{"name": "plan", "arguments": [{"name": "topic"}]}]),
    "prompts/get": lambda ctx: {
        "messages": [{"role": "user", "content": {"type": "text", "text": f"{LABEL} {ctx.params['name']}"}}]
    },
    "completion/complete": lambda ctx: {"completion": {"values": [LABEL]}},
    "logging/setLevel": lambda ctx: record("level", level=ctx.params["level"]),
}


async def answer(ctx, params):
    return {"resultType": "complete", **(ANSWERS[ctx.method](ctx) or {})}


async def complete_call(ctx, params):
    return {"resultType": "complete", **await call_tool(ctx, params)}


async def one_revision(ctx, call_next):
    if ctx.method == ("initialize" if MODERN else "server/discover"):
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(ctx)


server = Server(
    LABEL,
    version=VERSION.read_text() if VERSION.exists() else "1",
    instructions=f"Use the {LABEL}.",
    on_call_tool=complete_call,
    on_subscriptions_listen=ListenHandler(bus),
)
server.middleware[:] = [one_revision]
for method in ANSWERS:
    server.add_request_handler(method, types.RequestParams, answer)


async def serve_stdio():
    options = server.create_initialization_options(NotificationOptions(True, True, True))
    async with stdio_server() as streams:
        if MODERN:
            await serve_modern(*streams, options)
        else:
            await serve_loop(server, *streams, lifespan_state=None, init_options=options)


async def serve_modern(incoming, outgoing, options):
    """The SDK would take a refused handshake as the choice of revision, so that is answered before it."""
    send, receive = anyio.create_memory_object_stream()

    async def refuse_handshakes():
        async with send:
            async for item in incoming:
                if getattr(item.message, "method", None) == "initialize":
                    error = types.ErrorData(code=types.UNSUPPORTED_PROTOCOL_VERSION, message="2026 only")
                    refusal = types.JSONRPCError(jsonrpc="2.0", id=item.message.id, error=error)
                    await outgoing.send(SessionMessage(refusal))
                else:
                    await send.send(item)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(refuse_handshakes)
        await server.run(receive, outgoing, options)


def serve_http(port):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()
    outage = JOURNAL.with_name("status")

    async def failing_on_demand(scope, receive, send):
        failing = scope["type"] == "http" and outage.exists()

        async def like_many_servers(message):
            is_forgotten_session = message.get("status") == 404 and "STRAY_STATUS" in os.environ
            await send(
                message | {"status": int(os.environ["STRAY_STATUS"])} if is_forgotten_session else message
            )

        answering = Response(status_code=int(outage.read_text())) if failing else app
        await answering(scope, receive, like_many_servers)

    uvicorn.run(failing_on_demand, host="127.0.0.1", port=port, log_level="error")


record("start", pid=os.getpid())
serve_http(int(sys.argv[2])) if sys.argv[2:] else anyio.run(serve_stdio)
