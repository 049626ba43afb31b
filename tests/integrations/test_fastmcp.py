"""What is particular to FastMCP."""

import pytest
from fastmcp import Client, Context, FastMCP
from fastmcp.dependencies import Depends
from fastmcp.exceptions import ToolError
from fastmcp.server.auth import require_scopes
from fastmcp.server.dependencies import get_http_headers
from fastmcp.server.middleware import Middleware
from fastmcp.tools import Tool, ToolResult
from fastmcp.utilities.types import Image
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import BaseModel

from freshcall import Caller, Gateway
from freshcall.integrations.fastmcp import Freshcall
from tests.integrations.on_fastmcp import Server
from tests.integrations.script import GUARDED, POLICIES, READ, call

pytestmark = pytest.mark.anyio


class Notes(BaseModel):
    of: str


class Counting(Middleware):
    calls = 0

    async def on_call_tool(self, context, call_next):
        self.calls += 1
        return await call_next(context)


def look():
    return call("get_order", order_id="A1")


def local(functions, policies=POLICIES):
    gateway = Gateway("shop", "memory://", caller=Caller("local", "me"))
    return FastMCP("shop", tools=functions, middleware=[Freshcall(gateway, policies=policies)])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_hit_keeps_structured_content_images_and_meta(mode):
    def notes() -> Notes:
        return Notes(of="ann")

    def numbers() -> list[int]:
        return [1, 2]

    def photo() -> ToolResult:
        return ToolResult(Image(data=b"\x89PNG").to_image_content(), {"width": 1}, meta={"lens": 35})

    async with Client(local([notes, numbers, photo], {"*": READ}), mode=mode) as client:
        for name, expected in [
            ("notes", {"of": "ann"}),
            ("numbers", {"result": [1, 2]}),
            ("photo", {"width": 1}),
        ]:
            miss, hit = await client.call_tool(name), await client.call_tool(name)
            assert hit.structured_content == miss.structured_content == expected
            assert hit.content[:-1] == miss.content and hit.data == miss.data
            assert hit.meta["freshcall/result"]["status"] == "hit"
    assert hit.meta["lens"] == 35 and hit.content[0].type == "image"


async def test_without_an_operation_id_the_receipt_stands_for_one(shop):
    async with Client(local(shop.tools, GUARDED)) as client:
        seen = await client.call_tool("get_order", {"order_id": "A1"})
        arguments = {"order_id": "A1", "receipt": seen.meta["freshcall/result"]["receipt"]}
        _, again = await client.call_tool("refund", arguments), await client.call_tool("refund", arguments)
        refused = await client.call_tool("refund", {"order_id": "A1"}, raise_on_error=False)
    assert again.data == "refund number 1" and shop.runs["refund"] == 1
    assert refused.is_error and refused.meta["freshcall/refusal"]["code"] == "receipt_missing"


async def test_users_with_tokens_never_become_the_default_caller(shop):
    host = Server(None, shop.tools)
    host.server.add_middleware(
        Freshcall(Gateway("shop", "memory://", caller=Caller("local", "me")), policies=POLICIES)
    )
    (reply,) = await host.run("ann", look())
    assert reply.raw.is_error and not shop.runs


async def test_a_shared_hit_still_takes_the_tools_own_auth(gateway, shop):
    host = Server(gateway, [], {"get_order": READ | {"share": "public"}})
    host.server.tool(lambda order_id: shop.get_order(order_id), name="get_order", auth=require_scopes("ann"))
    (allowed,), (denied,) = await host.run("ann", look()), await host.run("bob", look())
    assert "refunded" in allowed.text and "Unknown tool" in denied.text


async def test_a_disabled_tool_gives_no_hit(gateway, shop):
    await (host := Server(gateway, shop.tools)).run("ann", look())
    host.server.disable(names={"get_order"})
    assert "Unknown tool" in (await host.run("ann", look()))[0].text


async def test_earlier_middleware_runs_on_hits_and_later_middleware_is_refused(gateway, shop):
    host = Server(gateway, shop.tools, outer=[earlier := Counting()])
    assert (await host.run("ann", look(), look()))[1].is_hit and earlier.calls == 2
    host.server.add_middleware(Counting())
    assert "Add freshcall's middleware after Counting" in (await host.run("ann", look()))[0].text


async def test_a_tool_that_reads_headers_is_not_reused(gateway):
    def whoami() -> str:
        return get_http_headers().get("x-region", "none")

    replies = await Server(gateway, [whoami], {"whoami": READ}).run("ann", call("whoami"), call("whoami"))
    assert [it.text for it in replies] == ["none", "none"]


async def test_a_transformed_tool_counts_as_taking_context(gateway):
    renamed = Tool.from_tool(
        Tool.from_function(Server.with_context(lambda user, topic: {"of": user})), name="notes"
    )
    host = Server(gateway, [renamed], {"notes": READ | {"share": "public"}})
    for user in ("ann", "bob"):
        assert user in (await host.run(user, call("notes", topic="x")))[0].text


async def test_tools_of_one_name_with_different_dependencies_share_nothing(gateway):
    def tool_over(name):
        database = Depends(lambda: name)

        def get_order(order_id: str, database: str = database) -> str:
            return database

        return get_order

    hosts = [Server(gateway, [tool_over(it)], {"get_order": READ | {"vary": []}}) for it in ("east", "west")]
    assert [(await host.run("ann", look()))[0].text for host in hosts] == ["east", "west"]


async def test_a_mounted_servers_tools_are_reused(shop):
    server = local([], {"shop_get_order": READ | {"vary": []}})
    server.mount(FastMCP("inner", tools=shop.tools), namespace="shop")
    async with Client(server) as client:
        for _ in range(2):
            await client.call_tool("shop_get_order", {"order_id": "A1"})
    assert shop.runs["get_order"] == 1


async def test_each_version_of_a_tool_has_its_own_results():
    server = local([], {"rate": READ})
    server.tool(lambda: "old", name="rate", version="1")
    server.tool(lambda: "new", name="rate", version="2")
    async with Client(server) as client:
        results = [await client.call_tool("rate", version=version) for version in ("1", "2", "1", None)]
    assert [it.content[0].text for it in results] == ["old", "new", "old", "new"]


@pytest.mark.parametrize("policy", [READ | {"vary": []}, {"kind": "write"}])
async def test_a_request_for_input_is_made_each_time(policy):
    answers = iter(["red", "blue"])

    async def choose(context: Context) -> str | InputRequiredResult:
        if context.input_responses:
            return context.input_responses["which"].content["colour"]
        schema = {"type": "object", "properties": {"colour": {"type": "string"}}}
        asking = ElicitRequest(params=ElicitRequestFormParams(message="Which?", requested_schema=schema))
        return InputRequiredResult(input_requests={"which": asking})

    async def answer(*request):
        return {"colour": next(answers)}

    async with Client(local([choose], {"choose": policy}), elicitation_handler=answer) as client:
        results = [await client.call_tool("choose", meta={"freshcall/operation_id": it}) for it in "12"]
    assert [it.content[0].text for it in results] == ["red", "blue"]


async def test_a_write_whose_inner_call_has_bad_arguments_is_not_taken_for_unsent(shop):
    async def refund(order_id: str) -> str:
        shop.refund(order_id)
        return await other.call_tool("get_order", {})

    other = FastMCP("other", tools=[shop.get_order])
    async with Client(local([refund])) as client:
        for _ in range(2):
            with pytest.raises(ToolError):
                await client.call_tool("refund", {"order_id": "A1"}, meta={"freshcall/operation_id": "op-1"})
    assert shop.runs["refund"] == 1


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_hit_does_not_skip_a_mounted_servers_middleware(shop, depth):
    server = local([], {"get_order": READ | {"vary": []}})
    inner = FastMCP("inner", tools=shop.tools, middleware=[counting := Counting()])
    if depth == 2:
        (between := FastMCP("between")).mount(inner)
        inner = between
    server.mount(inner)
    async with Client(server) as client:
        for _ in range(2):
            await client.call_tool("get_order", {"order_id": "A1"})
    assert counting.calls == 2
