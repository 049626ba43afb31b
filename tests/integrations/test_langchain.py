"""What is particular to LangChain and LangGraph."""

import asyncio
import sys
import time
from typing import Annotated

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.tools import InjectedState, InjectedToolCallId, ToolException, ToolRuntime, tool
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

from freshcall import Caller, acting_as
from freshcall.integrations.langchain import Freshcall
from tests.integrations import helpers_that_fetch as helpers
from tests.integrations.on_langchain import THREAD, Awaiting, Blocking, OwnGraph
from tests.integrations.script import GUARDED, POLICIES, READ, Script, Visitor, call

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[Blocking, Awaiting, OwnGraph])
def framework(request):
    return request.param


def twice(name, **arguments):
    return call(name, **arguments), call(name, **arguments)


async def test_a_hit_is_a_new_message_with_a_private_copy_of_the_artifact(framework, gateway):
    @tool(response_format="content_and_artifact")
    def search(query: str) -> tuple:
        """Search."""
        return [{"type": "text", "text": "one page"}], {"pages": [(1, b"raw")]}

    host, calls = framework(gateway, [search], {"search": READ}), twice("search", query="x")
    miss, hit = (reply.raw for reply in await host.run("ann", *calls))
    assert (hit.tool_call_id, hit.name, hit.status) == (calls[1].id, "search", "success")
    assert hit.id != miss.id and hit.artifact == miss.artifact == {"pages": [(1, b"raw")]}
    assert hit.content[0] == miss.content[0] and "Reused" in hit.content[1]["text"]
    hit.artifact["pages"].clear()
    (later,) = await host.run("ann", call("search", query="x"))
    assert later.is_hit and later.raw.artifact == miss.artifact


@pytest.mark.parametrize(("status", "is_hit"), [("success", True), ("error", False)])
async def test_a_tools_own_message_is_made_anew_unless_it_is_an_error(framework, gateway, status, is_hit):
    def search(query: str, call_id: Annotated[str, InjectedToolCallId]) -> ToolMessage:
        """Search."""
        return ToolMessage("a page", artifact=[1], tool_call_id=call_id, status=status)

    host, calls = framework(gateway, [search], {"search": READ | {"vary": []}}), twice("search", query="x")
    _, second = await host.run("ann", *calls)
    assert (second.is_hit, second.raw.tool_call_id, second.raw.artifact) == (is_hit, calls[1].id, [1])


def by_state(state: Annotated[dict, InjectedState]) -> str:
    """Count."""
    return str(len(state["messages"]))


def by_config(config: RunnableConfig) -> str:
    """Count."""
    return str(config["metadata"]["langgraph_step"])


def by_stealth() -> str:
    """Count."""
    return get_runtime().execution_info.task_id


@pytest.mark.parametrize("function", [by_state, by_config, by_stealth])
async def test_every_way_to_context_stops_reuse(framework, gateway, function):
    host = framework(gateway, [function], {function.__name__: READ})
    first, second = await host.run("ann", *twice(function.__name__))
    assert not second.is_hit and first.text != second.text


async def test_other_kinds_of_tool_are_reused(framework, gateway):
    class Lookup(BaseTool):
        name: str = "lookup"
        description: str = "Look up."

        def _run(self, word: str, run_manager=None) -> str:
            return word.upper()

    legacy = Tool("legacy", lambda text: text.upper(), "Shout.")
    host = framework(gateway, [Lookup(), legacy], {"lookup": READ, "legacy": READ})
    turns = *twice("lookup", word="a"), *twice("legacy", __arg1="b"), call("legacy", __arg1="c")
    replies = await host.run("ann", *turns)
    assert [it.text[0] for it in replies] == [*"AABBC"]
    assert [it.is_hit for it in replies] == [False, True, False, True, False]


async def test_an_error_that_the_tool_handles_is_not_reused(framework, gateway, shop):
    def search() -> str:
        """Search."""
        shop.runs["search"] += 1
        raise ToolException("nothing there")

    handling = tool(search).model_copy(update={"handle_tool_error": True})
    _, second = await framework(gateway, [handling], {"search": READ}).run("ann", *twice("search"))
    assert (second.text, second.raw.status, shop.runs["search"]) == ("nothing there", "error", 2)


async def test_a_command_is_never_reused(framework, gateway, shop):
    def hand_over(runtime: ToolRuntime[Visitor]) -> Command:
        """Hand over."""
        shop.runs["hand_over"] += 1
        return Command(update={"messages": [ToolMessage("over", tool_call_id=runtime.tool_call_id)]})

    host = framework(gateway, [hand_over], {"hand_over": READ | {"vary": []}})
    replies = await host.run("ann", *twice("hand_over"))
    assert [it.text for it in replies] == ["over", "over"] and shop.runs["hand_over"] == 2


async def test_a_replayed_write_steers_the_graph_as_it_did(framework, gateway, shop):
    def refund(order_id: str, runtime: ToolRuntime[Visitor]) -> Command:
        """Pay an order back."""
        said = ToolMessage(shop.refund(order_id), tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [said]})

    host, calls = framework(gateway, [refund]), [call("refund", order_id="A1")]
    saved = await host.paused("ann", calls)
    await host.resume("ann", calls, saved)
    (again,) = await host.resume("ann", calls, saved)
    assert again.text.startswith("refund number 1") and again.is_replay


async def test_a_read_that_gives_a_command_gives_its_receipt_too(framework, gateway, shop):
    def get_order(order_id: str, runtime: ToolRuntime[Visitor]) -> Command:
        """Look up an order."""
        return Command(update={"messages": [ToolMessage("open", tool_call_id=runtime.tool_call_id)]})

    turns = (
        call("get_order", order_id="A1"),
        lambda seen: call("refund", order_id="A1", receipt=seen[0].receipt),
    )
    await framework(gateway, [get_order, shop.refund], GUARDED).run("ann", *turns)
    assert shop.runs["refund"] == 1


@pytest.mark.parametrize("policy", [READ, {"kind": "write"}])
async def test_an_interrupt_is_asked_each_time_and_its_answer_not_reused(framework, gateway, policy):
    def choose() -> str:
        """Ask the user."""
        return interrupt("Which?")

    host = framework(gateway, [choose], {"choose": policy})
    for answer in ("red", "blue"):
        graph = host.graph(script := Script([call("choose")]), checkpointer=InMemorySaver())
        assert (await host.invoke(graph, "ann"))["__interrupt__"][0].value == "Which?"
        await host.invoke(graph, "ann", Command(resume=answer))
        assert [it.text for it in script.replies] == [answer]


@pytest.mark.parametrize("is_edited", [False, True])
async def test_a_write_beside_an_interrupted_call_is_not_repeated(gateway, shop, is_edited):
    def choose() -> str:
        """Ask the user."""
        return interrupt("Which?")

    host = OwnGraph(gateway, [shop.refund, choose])
    script = Script([[call("refund", order_id="A1"), call("choose")]])
    await host.invoke(graph := host.graph(script, checkpointer=InMemorySaver()), "ann")
    if is_edited:
        graph.update_state(THREAD, {"messages": []}, as_node="model")
        await host.invoke(graph, "ann", None)
    await host.invoke(graph, "ann", Command(resume="red"))
    assert script.replies[0].is_replay and shop.runs["refund"] == 1


async def test_time_travel_replays_a_write_and_the_threads_next_request_runs(framework, gateway, shop):
    host, same = framework(gateway, shop.tools), call("refund", "call_0", order_id="A1")
    graph = host.graph(Script([same, [], [], same]), checkpointer=InMemorySaver())
    await host.invoke(graph, "ann")
    before = next(it for it in graph.get_state_history(THREAD) if it.next == ("tools",))
    state = await host.invoke(graph, "ann", None, before.config)
    assert "Already done" in state["messages"][-2].content and shop.runs["refund"] == 1
    await host.invoke(graph, "ann")
    assert shop.runs["refund"] == 2


async def test_a_person_in_the_loop_approves_a_write_with_a_receipt(gateway, shop):
    host = Blocking(gateway, shop.tools, GUARDED, outer=[HumanInTheLoopMiddleware({"refund": True})])
    turns = (
        call("get_order", order_id="A1"),
        lambda seen: call("refund", order_id="A1", receipt=seen[0].receipt),
    )
    await host.invoke(graph := host.graph(Script(turns), checkpointer=InMemorySaver()), "ann")
    assert not shop.runs["refund"]
    await host.invoke(graph, "ann", Command(resume={"decisions": [{"type": "approve"}]}))
    assert shop.runs["refund"] == 1


@pytest.mark.parametrize("side", ["outer", "inner"])
@pytest.mark.parametrize(("error", "runs"), [(TimeoutError, 1), (ValueError, 1), (ConnectionRefusedError, 3)])
async def test_a_retry_repeats_only_a_write_that_was_never_sent(gateway, shop, side, error, runs):
    def refund(order_id: str) -> str:
        """Pay an order back."""
        shop.refund(order_id)
        raise error

    retrying = type("Retrying", (ToolRetryMiddleware,), {})(max_retries=2, initial_delay=0)
    await Blocking(gateway, [refund], POLICIES, **{side: [retrying]}).run(
        "ann", call("refund", order_id="A1")
    )
    assert shop.runs["refund"] == runs


@pytest.mark.parametrize("side", ["outer", "inner"])
async def test_other_middleware_and_callbacks_run_on_a_hit(gateway, shop, side):
    seen = []

    class Listener(BaseCallbackHandler):
        def on_tool_end(self, output, **details):
            seen.append("callback")

    @wrap_tool_call
    def guard(request, handler):
        seen.append("middleware")
        return handler(request)

    host = Blocking(gateway, shop.tools, **{side: [guard]})
    script = Script(twice("get_order", order_id="A1"))
    await host.invoke(host.graph(script), "ann", config={"callbacks": [Listener()]})
    assert script.replies[1].is_hit and seen == ["middleware", "callback"] * 2


async def test_a_result_that_goes_straight_to_the_user_has_no_notes(gateway, shop):
    host = Blocking(gateway, [tool(shop.get_order, return_direct=True)])
    miss, hit = [
        await host.invoke(host.graph(Script([call("get_order", order_id="A1")])), "ann") for _ in "12"
    ]
    assert hit["messages"][-1].content == miss["messages"][-1].content and shop.runs["get_order"] == 1


async def test_without_a_function_the_caller_is_whoever_is_acting(gateway, shop):
    host = Blocking(None, shop.tools, inner=[Freshcall(gateway, policies=POLICIES)])
    for user in ("ann", "bob", "ann"):
        with acting_as(Caller("acme", user)):
            await host.run("", call("get_order", order_id="A1"))
    assert shop.runs["get_order"] == 2


async def test_a_function_that_gives_no_caller_is_named(gateway, shop):
    with pytest.raises(TypeError, match="caller is a function"):
        Freshcall(gateway, Caller("acme", "ann"))
    host = Blocking(None, shop.tools, inner=[Freshcall(gateway, lambda run: run.context.user)])
    with pytest.raises(TypeError, match="must return a Caller, not a str"):
        await host.run("ann", call("get_order", order_id="A1"))


async def test_an_unknown_tool_is_the_frameworks_to_answer(framework, gateway, shop):
    (reply,) = await framework(gateway, shop.tools).run("ann", call("nothing"))
    assert "not a valid tool" in reply.text


def by_helper():
    return helpers.user()


def by_import():
    from .helpers_that_fetch import step

    return step()


def by_lazy_import():
    from lazily_imported import user

    return user()


def by_client():
    return helpers.CLIENT.fetch()


def by_table():
    return helpers.BY_KIND["user"]()


@helpers.for_the_user
def by_decorator():
    return ""


def by_inner_tool():
    return INNER.invoke({})


INNER = tool(by_config)


@pytest.mark.parametrize(
    "fetch", [by_helper, by_import, by_lazy_import, by_client, by_table, by_decorator, by_inner_tool]
)
async def test_context_that_a_helper_fetches_stops_reuse(gateway, fetch, tmp_path, monkeypatch):
    (tmp_path / "lazily_imported.py").write_text(f"from {helpers.__name__} import user")
    monkeypatch.syspath_prepend(tmp_path)
    host = Blocking(gateway, [tool("who", description="Ask.")(fetch)], {"who": READ | {"share": "tenant"}})
    for _ in range(2):
        (reply,) = await host.run("bob", call("who"))
        sys.modules.pop("lazily_imported", None)  # as in another process
    assert reply.raw.status == "success" and not reply.is_hit


def get_config():
    return helpers.CLIENT.ping()


async def test_a_helper_that_fetches_no_context_stops_nothing(gateway):
    ping = tool("ping", description="Ping.")(lambda: get_config())
    _, second = await Blocking(gateway, [ping], {"ping": READ}).run("ann", *twice("ping"))
    assert second.is_hit


class SlowSaver(InMemorySaver):
    def put(self, *arguments):
        time.sleep(0.05)
        return super().put(*arguments)

    async def aput(self, *arguments):
        return await asyncio.to_thread(self.put, *arguments)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_write_waits_for_the_checkpoint_that_a_crash_would_resume(framework, gateway, is_nested):
    saver, saved = SlowSaver(), []

    def refund(order_id: str, runtime: ToolRuntime[Visitor]) -> str:
        """Pay an order back."""
        for space, checkpoint in runtime.config["configurable"]["checkpoint_map"].items():
            saved.append(checkpoint in saver.storage["1"][space])
        return "paid"

    host, script = framework(gateway, [refund]), Script([call("refund", order_id="A1")])
    graph = host.graph(script, checkpointer=None if is_nested else saver)
    if is_nested:
        outer = StateGraph(MessagesState).add_sequence([*((it, lambda _: {}) for it in "abc"), ("d", graph)])
        graph = outer.add_edge(START, "a").compile(saver)
    await host.invoke(graph, "ann")
    assert saved == [True] * (1 + is_nested)


async def test_a_write_does_not_run_if_its_checkpoint_was_lost(framework, gateway, shop):
    class FullSaver(SlowSaver):
        def put(self, config, checkpoint, metadata, versions):
            if metadata["step"] < 1:
                return InMemorySaver.put(self, config, checkpoint, metadata, versions)
            time.sleep(0.05)
            raise MemoryError

    host = framework(gateway, shop.tools)
    with pytest.raises(MemoryError):
        await host.invoke(
            host.graph(Script([call("refund", order_id="A1")]), checkpointer=FullSaver()), "ann"
        )
    assert not shop.runs


@pytest.mark.parametrize("host", [Blocking, Awaiting])
@pytest.mark.parametrize("side", ["outer", "inner"])
@pytest.mark.parametrize("is_registered", [False, True])
async def test_a_tool_that_other_middleware_supplies_is_guarded(gateway, shop, host, side, is_registered):
    supplied = {it.name: it for it in map(tool, shop.tools)}

    class Supplier(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=supplied[request.tool_call["name"]]))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    agent = host(gateway, shop.tools if is_registered else [], GUARDED, **{side: [Supplier()]})
    seen, refused = await agent.run("ann", call("get_order", order_id="A1"), call("refund", order_id="A1"))
    assert "needs the receipt" in refused.text and not shop.runs["refund"]
    (done,) = await agent.run("ann", call("refund", order_id="A1", receipt=seen.receipt))
    assert "refund number 1" in done.text


async def test_a_tool_that_other_middleware_wraps_passes_the_gateway_once(gateway, shop):
    @wrap_tool_call
    def shouting(request, handler):
        def refund(order_id: str) -> str:
            """Pay an order back."""
            return request.tool.invoke({"order_id": order_id}).upper()

        return handler(request.override(tool=tool(refund)))

    (reply,) = await Blocking(gateway, shop.tools, inner=[shouting]).run("ann", call("refund", order_id="A1"))
    assert reply.text == "REFUND NUMBER 1" and len([*gateway.operations.find()]) == 1


async def test_two_writes_with_one_call_id_both_run(framework, gateway, shop):
    calls = [call("refund", "call_0", order_id=it) for it in ("A1", "A2")]
    await framework(gateway, shop.tools).run("ann", calls)
    assert shop.refunded == {"A1": 1, "A2": 1}


async def test_a_write_in_a_node_with_a_timeout_waits_for_its_checkpoint_too(gateway):
    saver, saved = SlowSaver(), []

    def refund(order_id: str, runtime: ToolRuntime) -> None:
        """Pay an order back."""
        saved.append(runtime.execution_info.checkpoint_id in saver.storage["1"][""])

    front = Freshcall(gateway, lambda run: Caller("acme", "ann"), policies=POLICIES)
    node = ToolNode([refund], awrap_tool_call=front.awrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node, timeout=60).add_edge(START, "tools")
    asking = AIMessage("", tool_calls=[{"name": "refund", "args": {"order_id": "A1"}, "id": "1"}])
    await graph.compile(saver).ainvoke({"messages": [asking]}, THREAD)
    assert saved == [True]
