"""The OpenAI Agents SDK. It has no tool middleware, so each function tool is wrapped."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

from agents import FunctionTool, ItemHelpers, ModelBehaviorError, RunContextWrapper, ToolOutputText
from agents.run_context import _ApprovalRecord
from agents.tool import (
    _FailureHandlingFunctionToolInvoker,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from pydantic_core import to_json

from freshcall.core.errors import ConfigError, NoCaller, ReplayedFailure
from freshcall.core.hashing import random_token
from freshcall.core.outcomes import Outcome
from freshcall.core.parameters import Arguments
from freshcall.core.plain import parsed
from freshcall.core.policy import Undeclared, WritePolicy
from freshcall.core.result import Result
from freshcall.gateway.facade import Gateway
from freshcall.integrations import adapter
from freshcall.integrations.adapter import Adapter, Binding, CallerFrom, Invocation
from freshcall.integrations.operation_ids import is_unique
from freshcall.integrations.roster import Description, FrameworkDialect, Policies, takes_more_than

_RUN_ID = "freshcall run "


class Text(str):
    """What the model is shown. The SDK has no place for notes beside a value, which is kept in `value`."""

    value: Any


class Blocks(list[Any]):
    """Like `Text`, for a tool that returns images, files or several texts."""

    value: Any


class AgentsDialect(FrameworkDialect):
    def data(self, value: Any) -> Any:
        return super().data(value.text if isinstance(value, ToolOutputText) else value)

    def outcome_of_error(self, error: BaseException) -> Outcome:
        is_about_arguments = isinstance(error, ModelBehaviorError) and adapter.is_raised_before_the_tool(
            error, "agents"
        )
        return Outcome.REJECTED if is_about_arguments else super().outcome_of_error(error)

    def cut(self, value: Any, redaction: Callable[[Any], Any]) -> Any:
        if not ItemHelpers._convert_tool_output_as_structured(value):
            return redaction(value)
        blocks = map(ItemHelpers._maybe_get_output_as_structured_function_output, _listed(value))
        return [
            ToolOutputText(text=redaction(it.text)) if isinstance(it, ToolOutputText) else it for it in blocks
        ]


_DIALECT = AgentsDialect()


class Freshcall:
    """`caller` gets the run's `RunContextWrapper`."""

    def __init__(
        self,
        gateway: Gateway,
        caller: CallerFrom | None = None,
        *,
        policies: Policies | None = None,
        upstream: str | None = None,
    ) -> None:
        self._adapter = Adapter(gateway, caller, policies, upstream, _DIALECT)

    def tools(self, tools: Iterable[Any]) -> list[Any]:
        """Copies of an agent's function tools that go through the gateway. The others stay as they are."""
        peers: dict[str, _Wrapper] = {}
        routed = [self._routed(it, peers) if isinstance(it, FunctionTool) else it for it in tools]
        self._adapter.roster.warn_of_typos([wrapper.member for wrapper in peers.values()])
        return routed

    def _routed(self, tool: FunctionTool, peers: dict[str, "_Wrapper"]) -> FunctionTool:
        if not tool._is_agent_tool:
            return _Wrapper(self._adapter, tool, peers).outer()
        policy = self._adapter.roster.declared(tool.qualified_name)
        if policy.permissions or (isinstance(policy, WritePolicy) and not isinstance(policy, Undeclared)):
            raise ConfigError(
                f"{tool.name} is an agent, so its policy would guard nothing. "
                "Give the policy to that agent's tools, and add this one beside freshcall.tools(...)."
            )
        return tool


class _Wrapper:
    def __init__(self, front: Adapter, tool: FunctionTool, peers: dict[str, "_Wrapper"]) -> None:
        self._adapter, self._tool, self._peers = front, tool, peers
        # Left to itself the SDK turns an exception into a sentence, which would pass for a result.
        self._raising = set_function_tool_failure_error_function(copy(tool), None)
        function, schema = getattr(tool, "__wrapped__", None), tool.params_json_schema
        takes_context = takes_more_than(function, schema.get("properties", ()))
        described = Description(schema, function or tool.on_invoke_tool, takes_context, tool.description)
        self.member = self._adapter.roster.member(tool.qualified_name, function or tool, lambda: described)
        self._is_worded = not isinstance(self.member.tool.policy, Undeclared)
        """Whether its results can carry notes. They are then always text, so that a hit equals a miss."""
        self._is_write = self._is_worded and isinstance(self.member.tool.policy, WritePolicy)
        peers[tool.qualified_name] = self

    def outer(self) -> FunctionTool:
        outer, invoker = copy(self._tool), self._tool.on_invoke_tool

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            return await self._invoke(context, arguments)

        # The SDK inspects the invoker on every call, and hints that it must resolve make that slow.
        invoke.__annotations__ = {}
        outer.on_invoke_tool = invoke
        if isinstance(invoker, _FailureHandlingFunctionToolInvoker):
            # `needs_approval` trusts its arguments only if validation leaves them as they are.
            prepare = lambda text, name: invoker.prepare_arguments(self._without_ours(text), name)  # noqa: E731
            invoke.__dict__["__agents_prepare_arguments__"] = prepare
            outer.on_invoke_tool = _FailureHandlingFunctionToolInvoker(invoke, invoker._on_handled_error)
        outer.params_json_schema = self.member.schema or outer.params_json_schema
        if self.member.tool.permissions or self._is_write:
            outer.is_enabled = self._is_enabled
        if self._is_worded:
            outer.output_json_schema = outer._output_type_adapter = None
            outer.tool_output_guardrails = [
                dataclasses.replace(
                    each, name=each.get_name(), guardrail_function=_typed(each.guardrail_function)
                )
                for each in outer.tool_output_guardrails or ()
            ] or None
            if outer.custom_data_extractor:
                outer.custom_data_extractor = _typed(outer.custom_data_extractor)
        return copy(outer)  # which binds the invoker, and makes the schema strict if the tool is

    async def _is_enabled(self, context: Any, agent: Any) -> bool:
        if self._is_write:
            _run_id(context)  # now, because the run may be saved before the tool is called
        own = self._tool.is_enabled
        verdict = self._adapter.is_visible(self.member, context) and (
            own(context, agent) if callable(own) else own
        )
        return bool(await verdict if inspect.isawaitable(verdict) else verdict)

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        caller, said = self._adapter.caller(context), parsed(arguments or "{}")
        context._function_tool_arguments = None
        if not isinstance(said, dict):
            return f"Error: The arguments for {self._tool.name} are not a JSON object. Try again."
        try:
            names = adapter.peers_of(self.member)
            peers = {name: self._peers[name]._bound(context) for name in names if name in self._peers}
            call = Invocation(self._bound(context), said, caller, lambda: _place(context), peers=peers)
            result = await self._adapter.aperform(call)
        except Exception as error:
            # The SDK words a tool's failure, and by default keeps its text from the model.
            if not isinstance(error, ReplayedFailure) and (text := adapter.text_for_model(error)):
                return text
            if (doubt := adapter.doubt_about(error)) and (text := await self._worded(context, error)):
                return f"{text}\n{doubt}"
            if isinstance(error, NoCaller | ConfigError):  # the SDK would hide it behind a fixed sentence
                self._adapter.roster.warn_once(str(error))
            raise
        return self._reply(context, result) if self._is_worded else result.value

    async def _worded(self, context: ToolContext[Any], error: Exception) -> str | None:
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=context, error=error
        )

    def _bound(self, context: ToolContext[Any]) -> Binding:
        def run(arguments: Arguments) -> Any:
            return self._raising.on_invoke_tool(context, json.dumps(arguments))

        return Binding(self.member, run)

    def _reply(self, context: ToolContext[Any], result: Result[Any]) -> Any:
        value, is_final, tool = adapter.acknowledged(result), self._is_final(context), self._tool
        is_for_program = getattr(getattr(context.tool_call, "caller", None), "type", None) == "program"
        notes = adapter.notes_on(result, is_final or is_for_program)
        if is_final and not notes:
            return value
        reply: Text | Blocks
        if not tool.output_json_schema and ItemHelpers._convert_tool_output_as_structured(value):
            reply = Blocks([*_listed(value), *([ToolOutputText(text=notes)] if notes else [])])
        else:
            is_json = tool.output_json_schema and not isinstance(value, str)
            text = to_json(value, by_alias=True).decode() if is_json else str(value)
            reply = Text(f"{text}\n\n{notes}" if notes else text)
        reply.value = value
        return reply

    def _is_final(self, context: ToolContext[Any]) -> bool:
        """Whether the result may end the run, and so not go back to the model."""
        behavior = getattr(context.agent, "tool_use_behavior", "run_llm_again")
        if isinstance(behavior, dict):
            return self._tool.name in behavior.get("stop_at_tool_names", ())
        return bool(behavior != "run_llm_again")

    def _without_ours(self, arguments: str) -> str:
        said = parsed(arguments)
        return json.dumps(adapter.split(self.member, said)[0]) if isinstance(said, dict) else arguments


def _place(context: ToolContext[Any]) -> object:
    """A call's ID alone, if it is unique, also holds where a durable runner replays the model's answer."""
    ids = f"{context.tool_call_id} {context.tool_call and context.tool_call.id}"
    return ids if is_unique(ids, context.tool_name) else (_run_id(context), context.usage.requests, ids)


def _run_id(context: RunContextWrapper[Any]) -> str:
    """The SDK has none. An empty approval record decides nothing, and is saved with the `RunState`."""
    records = context._approvals
    if found := next((key for key in records if isinstance(key, str) and key.startswith(_RUN_ID)), None):
        return found
    records[name := _RUN_ID + random_token()] = _ApprovalRecord()
    return name


def _listed(blocks: Any) -> list[Any]:
    return list(blocks) if isinstance(blocks, list | tuple) else [blocks]


def _typed(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The hook, given the tool's own value in place of the model's text."""

    def typed(data: Any) -> Any:
        is_reply = isinstance(data.output, Text | Blocks)
        return hook(dataclasses.replace(data, output=data.output.value) if is_reply else data)

    return typed
