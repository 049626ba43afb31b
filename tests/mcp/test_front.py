"""The front by itself, with Python tools and callers that change."""

import threading
from types import SimpleNamespace

import mcp_types as types
import pytest
from mcp import Client
from mcp.shared.exceptions import MCPError

from freshcall import Caller, Gateway
from freshcall.mcp.catalog import Catalog
from freshcall.mcp.front import Front
from freshcall.mcp.stdio import StdioProxy
from tests.mcp.support import Person, refusal, said, status

pytestmark = pytest.mark.anyio

ANN, BOB = Caller("acme", "ann", {"read", "write"}), Caller("acme", "bob", {"read"})


@pytest.fixture
async def shop():
    gateway, shop = Gateway("shop", "memory://"), SimpleNamespace(caller=ANN, paid=[], state="open")

    @gateway.read(ttl=60, share="tenant", permissions=["read"], depends_on="till")
    def till() -> dict:
        return {"state": shop.state}

    @gateway.read(ttl=60, permissions=["read", "write"])
    def takings() -> list[int]:
        return [1, 2]

    @gateway.write(approve=True, receipt_from="till", require="state == 'open'", changes=[])
    def pay(amount: int) -> str:
        shop.paid.append(amount)
        return "paid"

    front = Front(Catalog(gateway), lambda context: shop.caller)
    async with front.running(), Client(front.server, cache=None, **Person().callbacks()) as shop.client:
        shop.gateway = gateway
        yield shop
    gateway.close()


async def test_one_callers_tool_list_is_not_served_to_another(shop):
    async def names():
        return [tool.name for tool in (await shop.client.list_tools()).tools]

    assert await names() == ["pay", "takings", "till"]
    assert [status(await shop.client.call_tool("takings")) for _ in range(2)] == ["miss", "hit"]
    shop.caller = BOB
    assert await names() == ["pay", "till"]
    assert refusal(await shop.client.call_tool("takings")) == "not_allowed"


async def receipt(shop):
    result = await shop.client.call_tool("till")
    assert result.content[-1].text.endswith("Receipt: " + result.meta["freshcall/result"]["receipt"])
    return result.meta["freshcall/result"]["receipt"]


async def test_a_write_needs_a_receipt_and_a_refusal_carries_the_state(shop):
    assert (await shop.client.list_tools()).tools[0].input_schema["required"] == ["amount", "receipt"]
    assert refusal(await shop.client.call_tool("pay", {"amount": 5})) == "receipt_missing"
    earlier, shop.state = await receipt(shop), "closed"
    shop.gateway.invalidate(tag="till")
    refused = await shop.client.call_tool("pay", {"amount": 5, "receipt": earlier})
    assert refused.meta["freshcall/refusal"]["current"] == {"till": {"state": "closed"}}
    assert refusal(refused) == "receipt_outdated" and "closed" in said(refused) and shop.paid == []


async def test_an_approval_covers_one_caller_and_those_arguments_once(shop):
    arguments = {"amount": 5, "receipt": await receipt(shop)}
    asked = await shop.client.session.call_tool("pay", arguments, allow_input_required=True)
    yes = {key: types.ElicitResult(action="accept") for key in asked.input_requests}

    def answer(arguments, responses=yes, state=asked.request_state):
        continuation = {"input_responses": responses, "request_state": state}
        return shop.client.session.call_tool("pay", arguments, allow_input_required=True, **continuation)

    with pytest.raises(MCPError, match="another request"):
        await answer(arguments | {"amount": 500})
    shop.caller = BOB
    with pytest.raises(MCPError, match="another request"):
        await answer(arguments)
    shop.caller = ANN
    asked_again = await answer(arguments, {})
    assert asked_again.input_requests == asked.input_requests and shop.paid == []

    assert said(await answer(arguments, state=asked_again.request_state)) == "paid"
    with pytest.raises(MCPError, match="expired"):
        await answer(arguments, state=asked_again.request_state)
    assert shop.paid == [5]


async def test_a_yes_that_nobody_asked_for_approves_nothing(shop):
    yes = {"question": types.ElicitResult(action="accept")}
    arguments = {"amount": 5, "receipt": await receipt(shop)}
    result = await shop.client.session.call_tool(
        "pay", arguments, input_responses=yes, allow_input_required=True
    )
    assert isinstance(result, types.InputRequiredResult) and shop.paid == []


async def test_on_stdio_a_miss_asks_sqlite_without_a_trip_to_a_thread(monkeypatch):
    with Gateway("shop", caller=ANN) as gateway:
        gateway.read(ttl=60, name="till")(lambda: "open")
        StdioProxy(gateway)
        threads = []
        monkeypatch.setattr(
            gateway.engine.link.store, "put", lambda *_: threads.append(threading.get_ident())
        )
        await gateway.acall("till")
    assert threads == [threading.get_ident()]
