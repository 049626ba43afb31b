"""An MCP server with a register for each tenant and key, in files under $FOLDER, so copies are one service.

Each write adds a line to $FOLDER/journal. With $ONLY_2025 it refuses the newer revision over HTTP.
"""

import json
import os
from pathlib import Path

import anyio
import jwt
from starlette.responses import Response

from freshcall.mcp.client import send_request
from tests.server.hosting import host, server_of, text

ASSERTION_KEY = "an assertion key of the right length"
FOLDER = Path(os.environ.get("FOLDER", "."))
PADDING = [{"sku": f"item-{number}", "count": number, "price": 9.5} for number in range(22)]


def headers_of(context):
    return dict(context.request.headers) if context.request else {}


def claims_of(context):
    meta = context.params.get("_meta") or {}
    if assertion := headers_of(context).get("freshcall-caller") or meta.get("freshcall/caller"):
        return jwt.decode(assertion, jwt.Key.load(ASSERTION_KEY, "HS256"), audience="registers")
    return {}


def register(context, key):
    return FOLDER / f"{claims_of(context).get('tenant')}-{key}"


async def get(context, key):
    return register(context, key).read_text() if register(context, key).exists() else None


async def put(context, key, value, seconds=0):
    with (FOLDER / "journal").open("a") as journal:
        journal.write(f"{value}\n")
    await anyio.sleep(seconds)
    draft = FOLDER / f"draft-{value}"
    draft.write_text(value)
    draft.replace(register(context, key))
    return value


async def order(context, key):
    """About 1 KB."""
    return {"id": key, "lines": PADDING}


async def hang(context, key):
    await anyio.sleep_forever()


async def who(context):
    able = context.session.client_capabilities.model_dump(exclude_none=True)
    return {"claims": claims_of(context), "headers": headers_of(context), "pid": os.getpid(), "able": able}


async def ask(context):
    form = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
    request = {"method": "elicitation/create", "params": form}
    return await send_request(context.session, request, context.request_id)


TOOLS = {tool.__name__: tool for tool in (get, put, order, hang, who, ask)} | {
    "who_shared": who,
    "who_public": who,
}
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}}


async def list_tools(context):
    return {"tools": [{"name": name, "inputSchema": SCHEMA} for name in TOOLS]}


async def call_tool(context):
    result = await TOOLS[context.params["name"]](context, **context.params.get("arguments") or {})
    return text(json.dumps({"is": result}))


def with_cookies(app):
    async def wrapped(scope, receive, send):
        if os.environ.get("ONLY_2025") and b"2026" in dict(scope.get("headers", ())).get(
            b"mcp-protocol-version", b""
        ):
            return await Response(status_code=400)(scope, receive, send)

        async def set_cookie(message):
            if message["type"] == "http.response.start":
                user = dict(scope["headers"]).get(b"x-user", b"nobody")
                message["headers"] = [*message["headers"], (b"set-cookie", b"last=" + user)]
            await send(message)

        return await app(scope, receive, set_cookie)

    return wrapped


if __name__ == "__main__":
    host(server_of("registers", {"tools/list": list_tools, "tools/call": call_tool}), with_cookies)
