"""What a hit through an adapter adds to the framework's own call of a tool that returns a constant.

"A call" is the cost of one more parallel tool call in a turn, so the rest of the agent loop is left out.
"A run" is a whole run with one tool call, on a model that answers at once. The store is SQLite. The tool is
the kind that its framework calls quickest, with no hop to a thread.
"Empty hook" is a middleware or capability that only hands the call on: the floor for any adapter.
Times are CPU time.
"""

import asyncio
import gc
import json
import os
import random
import statistics
import tempfile
import time
from contextlib import AsyncExitStack

import agents
import fastmcp
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from fastmcp.server.middleware import Middleware
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel

from benchmarks.timing import print_table
from freshcall import Caller, Gateway
from freshcall.integrations import fastmcp as for_fastmcp
from freshcall.integrations import langchain as for_langchain
from freshcall.integrations import openai_agents as for_agents
from freshcall.integrations import pydantic_ai as for_pydantic

POLICIES = {"get_order": {"kind": "read", "ttl": 3600, "depends_on": ["order:{order_id}"]}}
ARGUMENTS = {"order_id": "A1"}
MANY = 21
SECONDS = 4.0
EMPTY_HOOK = "empty hook"


def caller(context):
    return Caller(tenant="acme", user="ann")


def extensions(gateway, adapter, empty):
    if gateway is EMPTY_HOOK:
        return [empty()]
    return [adapter.Freshcall(gateway, caller, policies=POLICIES)] if gateway else []


class EmptyLangChain(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return handler(request)

    async def awrap_tool_call(self, request, handler):
        return await handler(request)

    wrap_model_call, awrap_model_call = wrap_tool_call, awrap_tool_call


class EmptyAgents:
    tools = staticmethod(list)


class EmptyPydantic(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, args, handler, **details):
        return await handler(args)


def constant_tool(value, runs, is_async):
    def blocking(order_id: str) -> dict:
        runs.append(order_id)
        return value

    async def awaitable(order_id: str) -> dict:
        runs.append(order_id)
        return value

    tool = awaitable if is_async else blocking
    tool.__name__, tool.__doc__ = "get_order", "Look up an order."
    return tool


async def langchain(tool, gateway, stack):
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *arguments, **options):
            count = int(messages[0].content) if len(messages) == 1 else 0
            calls = [{"name": "get_order", "args": ARGUMENTS, "id": f"call_{n}"} for n in range(count)]
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    middleware = extensions(gateway, for_langchain, EmptyLangChain)
    agent = create_agent(Model(messages=iter([])), [tool], middleware=middleware)

    async def run(count):
        request = {"messages": [("user", str(count))]}
        return await agent.ainvoke(request) if asyncio.iscoroutinefunction(tool) else agent.invoke(request)

    return run


async def openai_agents(tool, gateway, stack):
    class Model(ScriptedModel):  # which itself would copy every request
        async def get_response(self, system_instructions, input, *arguments, **options):
            count = int(input[0]["content"]) if len(input) == 1 else 0
            calls = [function_call("get_order", ARGUMENTS, call_id=f"call_{n}") for n in range(count)]
            return agents.ModelResponse(calls or [assistant_message("Done.")], agents.Usage(), None)

    tools = [agents.function_tool(tool)]
    for front in extensions(gateway, for_agents, EmptyAgents):
        tools = front.tools(tools)
    agent = agents.Agent("Shop", model=Model(), tools=tools)
    return lambda count: agents.Runner.run(agent, str(count))


async def pydantic(tool, gateway, stack):
    async def respond(messages, info):
        count = int(messages[0].parts[0].content) if len(messages) == 1 else 0
        calls = [pydantic_ai.ToolCallPart("get_order", json.dumps(ARGUMENTS)) for _ in range(count)]
        # With a usage of its own, or the test model would estimate one from the whole history.
        usage = pydantic_ai.RequestUsage(input_tokens=1)
        return pydantic_ai.ModelResponse(calls or [pydantic_ai.TextPart("Done.")], usage=usage)

    capabilities = extensions(gateway, for_pydantic, EmptyPydantic)
    agent = pydantic_ai.Agent(FunctionModel(respond), tools=[tool], capabilities=capabilities)
    return lambda count: agent.run(str(count))


def server_of(tool, gateway):
    middleware = extensions(gateway, for_fastmcp, Middleware)
    return fastmcp.FastMCP("shop", tools=[tool], middleware=middleware)


def one_by_one(call_tool):
    async def run(count):
        for _ in range(count):
            await call_tool("get_order", ARGUMENTS)

    return run


async def fastmcp_client(tool, gateway, stack):
    client = await stack.enter_async_context(fastmcp.Client(server_of(tool, gateway)))
    return one_by_one(client.call_tool_mcp)


async def fastmcp_server(tool, gateway, stack):
    return one_by_one(server_of(tool, gateway).call_tool)


FRAMEWORKS = {
    "LangChain, invoke": (langchain, False),
    "LangChain, ainvoke": (langchain, True),
    "OpenAI Agents": (openai_agents, True),
    "Pydantic AI": (pydantic, True),
    "FastMCP, in-memory client": (fastmcp_client, True),
    "FastMCP, server.call_tool": (fastmcp_server, True),
}


def result_of(size):
    row = {"sku": "SKU-00000", "name": "A thing for the kitchen", "quantity": 2, "price": 19.99}
    return {"items": [row | {"sku": f"SKU-{n:05}"} for n in range(size // len(json.dumps(row)))]}


async def microseconds(contenders):
    """The median of each. The order changes, since the CPU's caches are cold after a long run."""
    samples, deadline = {key: [] for key in contenders}, time.process_time() + SECONDS
    while time.process_time() < deadline:
        for run, count in random.sample(contenders, len(contenders)):
            start = time.process_time()
            await run(count)
            samples[run, count].append(time.process_time() - start)
    return {key: statistics.median(times) * 1e6 for key, times in samples.items()}


async def compare(build, is_async, size):
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        gateway, misses = stack.enter_context(Gateway("shop", f"sqlite:///{folder}/state.db")), []
        bare = await build(constant_tool(result_of(size), [], is_async), None, stack)
        empty = await build(constant_tool(result_of(size), [], is_async), EMPTY_HOOK, stack)
        hit = await build(constant_tool(result_of(size), misses, is_async), gateway, stack)
        for run in (bare, empty, hit):
            await run(MANY)
        gc.collect()
        gc.freeze()  # or a full collection of four frameworks lands on whichever runs then
        times = await microseconds([(run, count) for count in (1, MANY) for run in (bare, empty, hit)])
    assert len(misses) == 1, "every timed call must be a hit"
    calls = [(times[run, MANY] - times[run, 1]) / (MANY - 1) for run in (bare, empty, hit)]
    runs = [times[run, 1] for run in (bare, empty, hit)]
    return [cell for own, *more in (calls, runs) for cell in (own, *(f"{it / own - 1:+.0%}" for it in more))]


async def main():
    agents.set_tracing_disabled(True)
    os.environ["LANGSMITH_TRACING_V2"] = "false"
    rows = [
        [name, f"{size // 1000} KB", *await compare(build, is_async, size)]
        for size in (1000, 50_000)
        for name, (build, is_async) in FRAMEWORKS.items()
    ]
    added = ["Empty hook", "Hit"]
    print_table(["Framework", "Result", "A call, µs", *added, "A run, µs", *added], rows)


if __name__ == "__main__":
    asyncio.run(main())
