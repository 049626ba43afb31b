import asyncio
import inspect
import pickle
from collections import defaultdict
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime

from freshcall.integrations.langchain import Freshcall
from tests.integrations.script import Host, Reply, Script, Visitor, caller_for

THREAD = {"configurable": {"thread_id": "1"}}
REQUEST = {"messages": [{"role": "user", "content": "Please."}]}


class Model(GenericFakeChatModel):
    script: Any
    host: Any

    def bind_tools(self, tools, **options):
        definitions = map(convert_to_openai_function, tools)
        self.host.offered = {it["name"]: (it["description"], it["parameters"]) for it in definitions}
        return self

    def _generate(self, messages, *arguments, **options):
        replies = {it.tool_call_id: Reply(str(it.content), it) for it in messages if type(it) is ToolMessage}
        calls = [{"name": name, "args": args, "id": id} for name, args, id in self.script.next_calls(replies)]
        self.messages = iter([AIMessage("" if calls else "Done.", tool_calls=calls)])
        return super()._generate(messages, *arguments, **options)


class Blocking(Host):
    def __init__(self, *arguments, outer=(), inner=(), **settings):
        super().__init__(*arguments, **settings)
        self.tools = [each if isinstance(each, BaseTool) else tool(each) for each in self.functions]
        self.front = self.gateway and Freshcall(
            self.gateway, lambda run: caller_for(run.context.user), **self.settings
        )
        errors_as_text = ToolRetryMiddleware(max_retries=0, retry_on=lambda error: isinstance(error, OSError))
        self.middleware = [errors_as_text, *outer, *filter(None, [self.front]), *inner]

    @staticmethod
    def with_context(body):
        def my_notes(topic: str, runtime: ToolRuntime[Visitor]) -> dict:
            """The user's own notes."""
            return body(runtime.context.user, topic)

        return my_notes

    def graph(self, script, **options):
        model = Model(messages=iter([]), script=script, host=self)
        return create_agent(model, self.tools, middleware=self.middleware, context_schema=Visitor, **options)

    async def invoke(self, graph, user, request=REQUEST, config=THREAD):
        if any(map(inspect.iscoroutinefunction, self.functions)):
            return await graph.ainvoke(request, config, context=Visitor(user))
        return await asyncio.to_thread(graph.invoke, request, config, context=Visitor(user))

    async def run(self, user, *turns):
        await self.invoke(self.graph(script := Script(turns)), user)
        return script.replies

    async def paused(self, user, calls):
        saver = InMemorySaver()
        await self.invoke(self.graph(Script([calls]), checkpointer=saver, interrupt_before=["tools"]), user)
        return pickle.dumps((dict(saver.storage["1"]), dict(saver.writes), dict(saver.blobs)))

    async def resume(self, user, calls, saved):
        saver, (storage, writes, blobs) = InMemorySaver(), pickle.loads(saved)
        saver.storage["1"], saver.writes = defaultdict(dict, storage), defaultdict(dict, writes)
        saver.blobs.update(blobs)
        await self.invoke(self.graph(script := Script([], calls), checkpointer=saver), user, None)
        return script.replies


class Awaiting(Blocking):
    async def invoke(self, graph, user, request=REQUEST, config=THREAD):
        return await graph.ainvoke(request, config, context=Visitor(user))


class OwnGraph(Blocking):
    def graph(self, script, **options):
        model, front = Model(messages=iter([]), script=script, host=self), self.front

        def ask(state, runtime: Runtime):
            tools = front.offered(self.tools, runtime) if front else self.tools
            return {"messages": [model.bind_tools(tools).invoke(state["messages"])]}

        hooks = front and {"wrap_tool_call": front.wrap_tool_call, "awrap_tool_call": front.awrap_tool_call}
        graph = StateGraph(MessagesState, context_schema=Visitor)
        graph.add_node("model", ask).add_node(
            "tools", ToolNode(self.tools, handle_tool_errors=OSError, **hooks or {})
        )
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition)
        return graph.add_edge("tools", "model").compile(**options)
