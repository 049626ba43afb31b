"""What is particular to the OpenAI Agents SDK."""

import asyncio
import json

import pytest
from agents import (
    FunctionTool,
    RunContextWrapper,
    RunHooks,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolOutputImage,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from pydantic import BaseModel

from freshcall.core.errors import ConfigError
from tests.integrations.on_openai_agents import UNTRACED, Agents
from tests.integrations.script import GUARDED, READ, Script, Visitor, call

pytestmark = pytest.mark.anyio


class Notes(BaseModel):
    of: str


async def test_hooks_and_guardrails_run_on_a_hit_with_the_types_of_the_miss(gateway):
    hooked, guarded = [], []

    class Hooks(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            hooked.append(result)

    def allowing(seen):
        return lambda data: guarded.append(seen(data)) or ToolGuardrailFunctionOutput.allow()

    my_notes = function_tool(
        Agents.with_context(lambda user, topic: Notes(of=user)),
        tool_input_guardrails=[tool_input_guardrail(allowing(lambda data: data.context.context.user))],
        tool_output_guardrails=[tool_output_guardrail(allowing(lambda data: data.output))],
    )
    host = Agents(gateway, [my_notes], {"my_notes": READ | {"vary": []}})
    for user in ("ann", "bob", "ann"):
        result = await host.invoke(host.agent(Script([call("my_notes", topic="x")])), user, hooks=Hooks())
    assert guarded == ["ann", Notes(of="ann"), "bob", Notes(of="bob"), "ann", Notes(of="ann")]
    miss, _, hit = hooked
    assert "Reused" in hit and type(hit) is type(miss) and hit.value == miss.value == Notes(of="ann")
    assert "Reused" in json.dumps(result.to_state().to_json(context_serializer=vars))


async def test_an_image_stays_an_image(gateway):
    def photo() -> ToolOutputImage:
        """Take a photo."""
        return ToolOutputImage(image_url="data:image/png;base64,AAAA")

    miss, hit = await Agents(gateway, [photo], {"photo": READ}).run("ann", call("photo"), call("photo"))
    assert hit.is_hit and hit.raw["output"][:1] == miss.raw["output"]
    assert miss.raw["output"][0]["type"] == "input_image"


async def test_a_result_that_ends_the_run_is_the_tools_own(gateway, shop):
    host = Agents(gateway, shop.tools)
    for _ in range(2):
        agent = host.agent(
            Script([call("get_order", order_id="A1")]),
            tool_use_behavior="stop_on_first_tool",
            output_type=Notes,
        )
        assert (await host.invoke(agent, "ann")).final_output == {"order": "A1", "state": "refunded 0 times"}
    assert shop.runs["get_order"] == 1


async def test_a_typed_result_stays_json(gateway):
    typed = function_tool(lambda: {"of": "ann"}, name_override="notes", output_type=Notes)
    (bare,) = await Agents(None, [typed]).run("ann", call("notes"))
    miss, hit = await Agents(gateway, [typed], {"notes": READ}).run("ann", call("notes"), call("notes"))
    assert miss.text == bare.text == '{"of":"ann"}' and hit.text.startswith(bare.text)


async def test_a_hand_off_happens_each_time_and_the_next_agent_shares_the_cache(gateway, shop):
    host, look = Agents(gateway, shop.tools, {"*": READ}), lambda: call("get_order", order_id="A1")
    for _ in range(2):
        script = Script([look(), call("transfer_to_billing"), look()])
        result = await host.invoke(host.agent(script, handoffs=[host.agent(script, name="billing")]), "ann")
        assert result.last_agent.name == "billing" and script.replies[-1].is_hit
    assert shop.runs["get_order"] == 1


async def test_a_streamed_run_is_served_too(gateway, shop):
    script = Script([call("get_order", order_id="A1"), call("get_order", order_id="A1")])
    agent = Agents(gateway, shop.tools).agent(script)
    async for _ in Runner.run_streamed(
        agent, "Please.", context=Visitor("ann"), run_config=UNTRACED
    ).stream_events():
        pass
    assert script.replies[1].is_hit


async def test_a_tools_own_failure_text_and_timeout_are_kept_and_not_reused(gateway, shop):
    async def search(is_slow: bool) -> str:
        """Search."""
        shop.runs["search"] += 1
        if is_slow:
            await asyncio.Event().wait()
        raise ValueError("no index")

    worded = function_tool(search, failure_error_function=lambda run, error: f"Sorry: {error}")
    replies = await Agents(gateway, [worded], {"search": READ}).run(
        "ann", *(call("search", is_slow=False) for _ in "12")
    )
    assert [it.text for it in replies] == ["Sorry: no index"] * 2
    timed = function_tool(search, timeout=0.05)
    replies = await Agents(gateway, [timed], {"search": READ}).run(
        "ann", *(call("search", is_slow=True) for _ in "12")
    )
    assert all("timed out" in it.text and not it.is_hit for it in replies)


async def test_a_replayed_failure_shows_no_more_than_the_first(gateway):
    def refund(order_id: str) -> str:
        """Pay an order back."""
        raise ValueError("password hunter2 was refused")

    host, calls = Agents(gateway, [refund]), [call("refund", order_id="A1")]
    saved = await host.paused("ann", calls)
    (first,), (again,) = await host.resume("ann", calls, saved), await host.resume("ann", calls, saved)
    assert again.text == first.text and "hunter2" not in again.text


async def test_two_approved_requests_with_one_call_id_both_run(gateway, shop):
    host, calls = Agents(gateway, shop.tools), [call("refund", "call_0", order_id="A1")]
    for _ in range(2):
        await host.resume("ann", calls, await host.paused("ann", calls))
    assert shop.runs["refund"] == 2


@pytest.mark.parametrize(("order_id", "asks"), [("A1", False), ("B1", True)])
async def test_a_tools_own_approval_rule_still_decides(gateway, shop, order_id, asks):
    async def needs_approval(run, arguments, call_id):
        return arguments["order_id"].startswith("B")

    host = Agents(
        gateway, [shop.get_order, function_tool(shop.refund, needs_approval=needs_approval)], GUARDED
    )
    turns = (
        call("get_order", order_id=order_id),
        lambda seen: call("refund", order_id=order_id, receipt=seen[0].receipt),
    )
    result = await host.invoke(host.agent(Script(turns)), "ann")
    assert (bool(result.interruptions), shop.runs["refund"]) == (asks, not asks)


async def test_a_disabled_write_stays_disabled_and_the_schema_strict(gateway, shop):
    host = Agents(gateway, [shop.get_order, function_tool(shop.refund, is_enabled=lambda run, agent: False)])
    await host.run("ann")
    assert host.offered.keys() == {"get_order"}
    assert host.offered["get_order"][1]["required"] == ["order_id", "fresh"]


async def test_a_hand_made_tool_counts_as_taking_context(gateway):
    async def invoke(context, arguments):
        return f"{context.context.user} {arguments}"

    made = FunctionTool("echo", "Echo.", {"type": "object", "properties": {}}, invoke)
    for policy, is_hit in [(READ, False), (READ | {"vary": []}, True)]:
        _, second = await Agents(gateway, [made], {"echo": policy}).run(
            "ann", call("echo"), call("echo", fresh=False)
        )
        assert second.text.startswith("ann {}") and second.is_hit is is_hit


@pytest.mark.parametrize("call_id", ["functions.refundS3BucketOfCustomer:0", "call_" + "0" * 23 + "1"])
async def test_a_long_call_id_that_recurs_swallows_no_write(gateway, shop, call_id):
    name = "refundS3BucketOfCustomer"
    host = Agents(gateway, [function_tool(shop.refund, name_override=name)], {name: {"kind": "write"}})
    for _ in range(2):
        await host.run("ann", call(name, call_id, order_id="A1"))
    assert shop.runs["refund"] == 2


async def test_each_run_of_an_agent_as_a_tool_has_its_own_writes(gateway, shop):
    host, same = Agents(gateway, shop.tools), call("refund", "call_0", order_id="A1")
    clerk = host.agent(Script([same, [], same])).as_tool("clerk", "Ask.", run_config=UNTRACED)
    asking = Script([call("clerk", input="Refund."), call("clerk", input="Again.")])
    await host.invoke(host.agent(asking, tools=[clerk]), "ann")
    assert shop.runs["refund"] == 2


async def test_a_run_that_reuses_a_context_wrapper_has_its_own_writes(gateway, shop):
    host, wrapper = Agents(gateway, shop.tools), RunContextWrapper(Visitor("ann"))
    for n in range(2):
        agent = host.agent(Script([call("refund", f"call_{n}", order_id="A1")]))
        await Runner.run(agent, "Please.", context=wrapper, run_config=UNTRACED)
    assert shop.runs["refund"] == 2


@pytest.mark.parametrize("policy", [{"kind": "write"}, READ | {"permissions": ["refunds"]}])
async def test_a_guard_on_an_agent_as_a_tool_is_not_dropped_silently(gateway, policy):
    clerk = Agents(None, []).agent(Script([])).as_tool("clerk", "Ask.")
    with pytest.raises(ConfigError, match="clerk is an agent"):
        Agents(gateway, [clerk], {"clerk": policy})


async def test_a_write_that_is_wrapped_twice_says_so(gateway, shop, caplog):
    await Agents(gateway, Agents(gateway, shop.tools).tools).run("ann", call("refund", order_id="A1"))
    assert "behind two of freshcall's adapters" in caplog.text and not shop.runs
