"""What is particular to Pydantic AI."""

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolReturn,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability

from freshcall import Caller
from freshcall.core.errors import ConfigError
from freshcall.integrations.pydantic_ai import Freshcall
from tests.integrations.on_pydantic_ai import Pydantic
from tests.integrations.script import POLICIES, READ, Script, Visitor, call

pytestmark = pytest.mark.anyio

PAUSING = [str, DeferredToolRequests]


class Notes(BaseModel):
    of: str


async def test_hooks_run_on_a_hit_with_the_tools_own_value(gateway):
    seen = []

    class Hooks(AbstractCapability):
        async def before_tool_execute(self, ctx, *, args, **details):
            seen.append(args)
            return args

        async def after_tool_execute(self, ctx, *, result, **details):
            seen.append(result)
            return result

    my_notes = Pydantic.with_context(lambda user, topic: Notes(of=user))
    host = Pydantic(gateway, [my_notes], {"my_notes": READ | {"vary": []}})
    for user in ("ann", "bob", "ann"):
        script = Script([call("my_notes", topic="x", fresh=False)])
        await host.agent(script, [Hooks()]).run("Please.", deps=Visitor(user))
        assert seen[-2:] == [{"topic": "x"}, Notes(of=user)] and script.replies[0].raw.content == Notes(
            of=user
        )
    assert script.replies[0].is_hit and len(seen) == 6


async def test_a_tool_return_keeps_its_content_and_metadata(gateway):
    image = BinaryContent(b"\x89PNG", media_type="image/png")

    def photo() -> ToolReturn:
        """Take a photo."""
        return ToolReturn("taken", content=[image], metadata={"lens": (35, "mm")})

    script = Script([call("photo"), call("photo")])
    result = await Pydantic(gateway, [photo], {"photo": READ}).agent(script).run("Go.", deps=Visitor("ann"))
    returned, shown = result.all_messages()[-2].parts
    assert (returned.content, returned.metadata) == ("taken", {"lens": (35, "mm")})
    assert shown.content[0] == image and "Reused" in shown.content[1]


async def test_a_lone_models_fields_are_the_arguments(gateway, shop):
    class Query(BaseModel):
        order_id: str

    def get_order(query: Query) -> dict:
        """Look up an order."""
        return shop.get_order(query.order_id)

    orders = ("A1", "A2", "A1", "A2")
    looks = [call("get_order", order_id=it) for it in orders]
    host = Pydantic(gateway, [get_order, shop.refund])
    replies = await host.run("ann", *looks[:2], call("refund", order_id="A1"), *looks[2:])
    assert [it.is_hit for it in replies[3:]] == [False, True] and "refunded 1" in replies[3].text


async def test_a_toolsets_tools_go_by_the_name_that_the_model_sees(gateway, shop):
    script = Script([call("shop_get_order", order_id="A1") for _ in range(2)])
    toolsets = [FunctionToolset(shop.tools).prefixed("shop")]
    await (
        Pydantic(gateway, [], {"shop_get_*": READ})
        .agent(script, toolsets=toolsets)
        .run("Go.", deps=Visitor("ann"))
    )
    assert script.replies[1].is_hit


async def test_a_hit_does_not_skip_another_capabilitys_toolset(gateway, shop):
    seen = []

    class Guarded(WrapperToolset):
        async def call_tool(self, name, *arguments):
            seen.append(name)
            return await super().call_tool(name, *arguments)

    class Guard(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return Guarded(toolset)

    script = Script([call("get_order", order_id="A1") for _ in range(2)])
    await Pydantic(gateway, shop.tools).agent(script, [Guard()]).run("Go.", deps=Visitor("ann"))
    assert script.replies[1].is_hit and len(seen) == 2


async def test_a_request_to_retry_is_not_reused(gateway, shop):
    def search() -> str:
        """Search."""
        shop.runs["search"] += 1
        if shop.runs["search"] == 1:
            raise ModelRetry("Once more.")
        return "found"

    retry, found = await Pydantic(gateway, [search], {"search": READ}).run(
        "ann", call("search"), call("search")
    )
    assert "Once more." in retry.text and found.text == "found"


async def test_a_write_that_may_have_happened_is_not_offered_for_a_retry(gateway):
    def refund(order_id: str) -> str:
        """Pay an order back."""
        raise ModelRetry("The bank is slow.") from TimeoutError()

    (reply,) = await Pydantic(gateway, [refund]).run("ann", call("refund", order_id="A1"))
    assert "Do not send it again" in reply.text and "try again" not in reply.text


@pytest.mark.parametrize("policy", [READ | {"vary": []}, POLICIES["refund"]])
async def test_approval_is_asked_for_each_time(gateway, shop, policy):
    def refund(run: RunContext[Visitor], order_id: str) -> str:
        """Pay an order back."""
        if not run.tool_call_approved:
            raise ApprovalRequired
        return shop.refund(order_id)

    host = Pydantic(gateway, [refund], {"refund": policy})
    for runs in (1, 2):
        agent = host.agent(Script([call("refund", order_id="A1")]), output_type=PAUSING)
        paused = await agent.run("Please.", deps=Visitor("ann"))
        answers = paused.output.build_results(approve_all=True)
        await agent.run(
            message_history=paused.all_messages(), deferred_tool_results=answers, deps=Visitor("ann")
        )
        assert shop.runs["refund"] == runs


async def test_a_deferred_call_is_deferred_each_time(gateway):
    def report() -> str:
        """Start a report."""
        raise CallDeferred

    host = Pydantic(gateway, [report], {"report": READ})
    for _ in range(2):
        result = await host.agent(Script([call("report")]), output_type=PAUSING).run(
            "Go.", deps=Visitor("ann")
        )
        assert len(result.output.calls) == 1


class Scoped(WrapperToolset):
    async def call_tool(self, name, arguments, ctx, tool):
        return await super().call_tool(name, {"order_id": f"{ctx.deps.user}'s"}, ctx, tool)


def get_order(order_id: str) -> str:
    """Look up an order."""
    return order_id


async def outputs(gateway, policy, *runs):
    host, seen = Pydantic(gateway, [], {"*get_order": READ | {"share": "public"} | policy}), []
    for user, toolset in runs:
        script = Script([call("my_get_order", order_id="A1")])
        agent = host.agent(script, toolsets=[toolset.prefixed("my")], output_type=PAUSING)
        await agent.run("Go.", deps=Visitor(user))
        seen.append(script.replies[0].raw.content if script.replies else "asked")
    return seen


async def test_a_toolset_around_a_tool_receives_context_too(gateway):
    scoped = Scoped(FunctionToolset([get_order]))
    assert await outputs(gateway, {}, ("ann", scoped), ("bob", scoped)) == ["ann's", "bob's"]


async def test_a_toolset_around_a_tool_makes_it_another_tool(gateway):
    plain = FunctionToolset([get_order])
    assert await outputs(gateway, {"vary": []}, ("ann", plain), ("ann", Scoped(plain))) == ["A1", "ann's"]


async def test_such_a_tool_is_reused_once_the_policy_says_what_varies(gateway):
    scoped = Scoped(FunctionToolset([get_order]))
    assert await outputs(gateway, {"vary": []}, ("ann", scoped), ("bob", scoped)) == ["ann's", "ann's"]


async def test_a_hit_does_not_skip_a_toolsets_rule_for_approval(gateway):
    asking = FunctionToolset([get_order]).approval_required(lambda run, *call: run.deps.user == "bob")
    assert await outputs(gateway, {}, ("ann", asking), ("bob", asking)) == ["A1", "asked"]


async def test_a_history_that_a_browser_sends_twice_runs_its_write_once(gateway, shop):
    host, asked = Pydantic(gateway, shop.tools), call("refund", order_id="A1")
    for _ in range(2):
        history = [ModelRequest.user_text_prompt("Please."), ModelResponse([ToolCallPart(*asked)])]
        await host.agent(Script([], [asked])).run(message_history=history, deps=Visitor("ann"))
    assert shop.runs["refund"] == 1


async def test_a_write_behind_two_adapters_says_so(gateway, shop):
    second = Freshcall(gateway, lambda run: Caller("acme", "ann"), policies=POLICIES)
    agent = Pydantic(gateway, shop.tools).agent(Script([call("refund", order_id="A1")]))
    with pytest.raises(ConfigError, match="behind two"):
        await agent.run("Go.", deps=Visitor("ann"), capabilities=[second])
    assert not shop.runs
