"""LangChain and LangGraph: a middleware for `create_agent`, whose tool hooks also fit a `ToolNode`.

It never answers in the handler's place. It hands on a copy of the tool whose body goes through the gateway,
so validation, callbacks and other middleware run on hits too, and a retry passes the ledger.
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, wraps
from types import MethodType
from typing import Any, NamedTuple

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools.base import _get_runnable_config_param, get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.prebuilt.tool_node import ToolCallRequest

from freshcall.core.errors import BadArguments
from freshcall.core.hashing import random_token
from freshcall.core.parameters import Arguments
from freshcall.core.result import Result
from freshcall.engine.frame import FRAME, Frame
from freshcall.engine.tool import WriteTool
from freshcall.gateway.facade import Gateway
from freshcall.integrations import adapter
from freshcall.integrations.adapter import Adapter, Binding, CallerFrom, Invocation, then
from freshcall.integrations.langchain_checkpoints import await_saved, wait_until_saved
from freshcall.integrations.langchain_values import LangChainDialect, answer_in, packed, unpacked
from freshcall.integrations.roster import Description, Member, Policies

_DIALECT = LangChainDialect()


class Freshcall(AgentMiddleware[Any, Any]):
    """`caller` gets the run's `Runtime` or `ToolRuntime`."""

    def __init__(
        self,
        gateway: Gateway,
        caller: CallerFrom | None = None,
        *,
        policies: Policies | None = None,
        upstream: str | None = None,
    ) -> None:
        self._adapter = Adapter(gateway, caller, policies, upstream, _DIALECT)

    def offered(self, tools: Sequence[Any], runtime: Any) -> list[Any]:
        """The tools as this caller's model should see them: for `bind_tools` in a graph of your own."""
        front = self._adapter
        members = [_member(front, tool, False) if isinstance(tool, BaseTool) else None for tool in tools]
        front.roster.warn_of_typos([member for member in members if member])
        return [
            tool.model_copy(update={"args_schema": member.schema}) if member and member.schema else tool
            for tool, member in zip(tools, members, strict=True)
            if member is None or front.is_visible(member, runtime)
        ]

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return handler(request.override(tools=self.offered(request.tools, request.runtime)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return await self.wrap_model_call(request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        visit = _Visit(self._adapter, request, handler, is_async=False)
        return visit.annotated(handler(visit.routed(request)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]) -> Any:
        visit = _Visit(self._adapter, request, handler, is_async=True)
        return visit.annotated(await handler(visit.routed(request)))


@dataclass
class _Request(ToolCallRequest):
    """Middleware further in may supply the tool, or swap it. That one goes through the gateway too."""

    route: Callable[[ToolCallRequest], ToolCallRequest]

    def override(self, **changes: Any) -> ToolCallRequest:
        request, tool = super().override(**changes), changes.get("tool")
        return self.route(request) if tool and vars(tool).keys().isdisjoint(("_run", "_arun")) else request


class _Target(NamedTuple):
    tool: Any
    member: Member
    own: Arguments
    """What the model said, less what is meant for the gateway."""


class _Visit:
    """One tool call of the model."""

    def __init__(self, front: Adapter, request: ToolCallRequest, handler: Any, is_async: bool) -> None:
        self._front, self._request, self._handler, self._is_async = front, request, handler, is_async
        self._ours: Arguments = {}
        self._notes: str | None = None
        self._frame: Frame | None = None

    def routed(self, request: ToolCallRequest) -> ToolCallRequest:
        if request.tool is None:
            return _Request(request.tool_call, None, request.state, request.runtime, self.routed)
        member = _member(self._front, request.tool, self._is_async)
        own, ours = adapter.split(member, request.tool_call["args"])
        self._ours |= ours
        body = partial(self._arun if self._is_async else self._run, _Target(request.tool, member, own))
        call: Any = {**request.tool_call, "args": own}
        return _Request(call, self._copy(request.tool, body), request.state, request.runtime, self.routed)

    def annotated(self, output: Any) -> Any:
        if (notes := self._notes) and (message := answer_in(output, self._request.tool_call["id"])):
            content, text = message.content, {"type": "text", "text": notes}
            message.content = f"{content}\n\n{notes}" if isinstance(content, str) else [*content, text]
        return output

    def _run(self, target: _Target, /, *positional: Any, **given: Any) -> Any:
        if self._is_inside():
            return target.tool._run(*positional, **given)
        if _is_declared_write(target.member):
            wait_until_saved(self._request.runtime.config)
        try:
            result = self._front.perform(self._invocation(target, positional, given))
        except Exception as error:
            return self._refusal(target.tool, error)
        return self._response(target.tool, result)

    async def _arun(self, target: _Target, /, *positional: Any, **given: Any) -> Any:
        if self._is_inside():
            return await target.tool._arun(*positional, **given)
        if _is_declared_write(target.member):
            await await_saved(self._request.runtime.config)
        try:
            result = await self._front.aperform(self._invocation(target, positional, given))
        except Exception as error:
            return self._refusal(target.tool, error)
        return self._response(target.tool, result)

    def _is_inside(self) -> bool:
        """Whether a tool that other middleware put in the first one's place is now calling that."""
        return self._frame is not None and self._frame is FRAME.get()

    def _invocation(self, target: _Target, positional: tuple[Any, ...], given: Arguments) -> Invocation:
        member, runtime = target.member, self._request.runtime
        unnamed = dict(zip(member.tool.parameters.names, positional, strict=False))
        said = adapter.as_said(member, target.own, unnamed | given)

        def run(arguments: Arguments) -> Any:
            changed = {name: it for name, it in arguments.items() if it is not said.get(name)}
            named = {name: changed.get(name, it) for name, it in given.items()}
            self._frame = FRAME.get()
            return self._body(target.tool, *(changed.get(name, it) for name, it in unnamed.items()), **named)

        names = adapter.peers_of(member)
        peers = {tool.name: self._peer(tool) for tool in runtime.tools if tool.name in names} if names else {}
        caller = self._front.caller(runtime)
        return Invocation(Binding(member, run), said | self._ours, caller, self._place, peers=peers)

    def _body(self, tool: Any, /, *positional: Any, **given: Any) -> Any:
        def finished(response: Any) -> Any:
            scratchpad = self._request.runtime.config.get("configurable", {}).get("__pregel_scratchpad")
            if getattr(scratchpad, "resume", None) and (frame := FRAME.get()):
                frame.obstacle = "it may rest on the answer to an interrupt"
            return packed(response, tool.response_format == "content_and_artifact")

        run = tool._arun if self._is_async else tool._run
        return then(run(*positional, **given), finished, self._is_async)

    def _peer(self, tool: Any) -> Binding:
        """A read for this write. The handler gives it its injected arguments."""
        member = _member(self._front, tool, self._is_async)

        def run(arguments: Arguments) -> Any:
            values = []

            def kept(value: Any) -> Any:
                values.append(value)
                return unpacked(value, self._request.tool_call["id"])

            def body(tool: Any, /, *positional: Any, **given: Any) -> Any:
                return then(self._body(tool, *positional, **given), kept, self._is_async)

            def routed(request: ToolCallRequest) -> ToolCallRequest:
                copy = self._copy(request.tool, partial(body, request.tool))
                return _Request(request.tool_call, copy, request.state, request.runtime, routed)

            def last(output: Any) -> Any:
                if not values:
                    raise BadArguments(f"{tool.name} gave no result.")
                return values[-1]

            said = adapter.known_to(member, arguments)
            call: Any = {**self._request.tool_call, "name": tool.name, "args": said}
            request = ToolCallRequest(call, tool, self._request.state, self._request.runtime)
            return then(self._handler(routed(request)), last, self._is_async)

        return Binding(member, run)

    def _copy(self, tool: Any, body: Callable[..., Any]) -> Any:
        name = "_arun" if self._is_async else "_run"
        changes: dict[str, Any] = {name: MethodType(_shaped_like(getattr(type(tool), name)), body)}
        if self._is_async and getattr(tool, "coroutine", True) is None:
            changes["coroutine"] = body  # or `ainvoke` would go to `_run`
        return tool.model_copy(update=changes)

    def _place(self) -> object:
        """The model's message keeps its ID in a fork of its thread too. A task keeps its own on a retry."""
        task, call = self._request.runtime.execution_info, self._request.tool_call
        message = _last_answer(self._request.state)
        namesakes = sum(each["id"] == call["id"] for each in message.tool_calls) if message else 0
        # Some providers give every call of a message the same ID.
        which = (call["id"], call["args"]) if namesakes > 1 else call["id"]
        if task and task.thread_id and message and message.id and namesakes:
            return task.thread_id, message.id, which
        return (task.task_id if task else random_token()), which

    def _response(self, tool: Any, result: Result[Any]) -> Any:
        self._notes, value = adapter.notes_on(result, tool.return_direct), adapter.acknowledged(result)
        return (
            unpacked(value, self._request.tool_call["id"]) if value is result.value else _alone(tool, value)
        )

    def _refusal(self, tool: Any, error: Exception) -> Any:
        self._notes, call = adapter.doubt_about(error), self._request.tool_call
        if text := adapter.text_for_model(error):
            return _alone(tool, ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error"))
        raise error


def _alone(tool: Any, content: Any) -> Any:
    return (content, None) if tool.response_format == "content_and_artifact" else content


def _is_declared_write(member: Member) -> bool:
    return isinstance(member.tool, WriteTool) and member.tool.is_declared


def _last_answer(state: Any) -> AIMessage | None:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    latest_first = reversed(messages) if isinstance(messages, list) else ()
    return next((message for message in latest_first if isinstance(message, AIMessage)), None)


@cache
def _shaped_like(method: Callable[..., Any]) -> Callable[..., Any]:
    """LangChain reads a method's signature to see whether it wants the config and the run manager."""

    @wraps(method)
    def call(body: Callable[..., Any], /, *positional: Any, **given: Any) -> Any:
        return body(*positional, **given)

    return call


def _member(front: Adapter, tool: Any, is_async: bool) -> Member:
    function = None
    if type(tool) in (StructuredTool, Tool):
        function = (is_async and tool.coroutine) or tool.func or tool.coroutine
    return front.roster.member(tool.name, function or tool, lambda: _described(tool, function), is_async)


def _described(tool: BaseTool, function: Callable[..., Any] | None) -> Description:
    schema = convert_to_openai_function(tool)["parameters"]
    function = function or (tool._run if type(tool)._arun is BaseTool._arun else tool._arun)
    fields = get_all_basemodel_annotations(tool.args_schema) if isinstance(tool.args_schema, type) else {}
    names = dict.fromkeys([*fields, *inspect.signature(function).parameters])
    injected = names.keys() - tool._filter_injected_args(names).keys() - {"run_manager", "callbacks"}
    takes_context = bool(injected or _get_runnable_config_param(function))
    configs = filter(None, map(_get_runnable_config_param, (tool._run, tool._arun)))
    return Description(
        schema, function, takes_context, tool.description, (*injected, *configs, "run_manager")
    )
