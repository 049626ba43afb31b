"""Pydantic AI: a capability. Results are reused in a toolset wrapper, so that every hook runs on hits too."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolFailed, ToolReturn
from pydantic_ai._run_context import get_current_run_context
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, CombinedCapability
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.toolsets import (
    AbstractToolset,
    ApprovalRequiredToolset,
    CombinedToolset,
    ToolsetTool,
    WrapperToolset,
)

from freshcall.core.outcomes import Outcome
from freshcall.core.parameters import Arguments
from freshcall.core.plain import as_text, parsed
from freshcall.gateway import shown
from freshcall.gateway.facade import Gateway
from freshcall.integrations import adapter
from freshcall.integrations.adapter import Adapter, Binding, CallerFrom, Invocation
from freshcall.integrations.operation_ids import is_unique
from freshcall.integrations.roster import Description, FrameworkDialect, Member, Policies


class PydanticDialect(FrameworkDialect):
    getters = (get_current_run_context,)

    def data(self, value: Any) -> Any:
        return super().data(_bare(value))

    def text(self, value: Any) -> str:
        return super().text(_bare(value))

    def outcome_of_error(self, error: BaseException) -> Outcome:
        if isinstance(error, ApprovalRequired):  # once approved, the tool runs again from its start
            return Outcome.REJECTED
        # A deferred call's work goes on elsewhere, and freshcall never hears how it ends.
        return Outcome.UNAVAILABLE if isinstance(error, CallDeferred) else super().outcome_of_error(error)

    def cut(self, value: Any, redaction: Callable[[Any], Any]) -> Any:
        if not isinstance(value, ToolReturn):
            return redaction(value)
        parts = {name: getattr(value, name) for name in ("return_value", "content", "metadata")}
        return replace(value, **{name: part and redaction(part) for name, part in parts.items()})


_DIALECT = PydanticDialect()


@dataclass
class _Exchange:
    """Between the capability, which sees the model's call, and the toolset, which runs it."""

    call: ToolCallPart
    notes: str | None = None


_EXCHANGE: ContextVar[_Exchange | None] = ContextVar("freshcall.exchange", default=None)


class Freshcall(CombinedCapability[Any]):
    """`caller` gets the run's `RunContext`."""

    def __init__(
        self,
        gateway: Gateway,
        caller: CallerFrom | None = None,
        *,
        policies: Policies | None = None,
        upstream: str | None = None,
    ) -> None:
        super().__init__([_Notes(), _Routing(Adapter(gateway, caller, policies, upstream, _DIALECT))])


@dataclass
class _Routing(AbstractCapability[Any]):
    front: Adapter

    def get_ordering(self) -> CapabilityOrdering:
        """Closest to the tools, so that a hit skips no other capability's checks."""
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset, self.front)


@dataclass
class _Notes(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        """Furthest from the tools, so that every hook sees the tool's own value."""
        return CapabilityOrdering(position="outermost")

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        token = _EXCHANGE.set(exchange := _Exchange(call))
        try:
            value = await handler(args)
        finally:
            _EXCHANGE.reset(token)
        if not exchange.notes:
            return value
        # Beside the value, which keeps its type in the history.
        notes = f"About {call.tool_name} ({call.tool_call_id}):\n{exchange.notes}"
        if not isinstance(value, ToolReturn):
            return ToolReturn(value, content=notes)
        own = [value.content] if isinstance(value.content, str) else value.content or []
        return replace(value, content=[*own, notes])


@dataclass(kw_only=True)
class _Tool(ToolsetTool[Any]):
    source_tool: ToolsetTool[Any]
    member: Member


@dataclass
class _Validator:
    """Keeps `fresh` and `receipt` from the tool's own validator, and from its hooks."""

    own: Any
    member: Member

    def validate_json(self, text: str, **options: Any) -> Any:
        said = parsed(text)
        own = adapter.split(self.member, said)[0] if isinstance(said, dict) else said
        return self.own.validate_json(text if own == said else as_text(own), **options)

    def validate_python(self, said: Any, **options: Any) -> Any:
        own = adapter.split(self.member, said)[0] if isinstance(said, dict) else said
        return self.own.validate_python(own, **options)


@dataclass
class _Toolset(WrapperToolset[Any]):
    front: Adapter

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        members = {name: self._member(name, tool) for name, tool in tools.items()}
        self.front.roster.warn_of_typos(members.values())
        return {
            name: self._offered(tools[name], member)
            for name, member in members.items()
            if self.front.is_visible(member, ctx)
        }

    async def call_tool(self, name: str, tool_args: Arguments, ctx: RunContext[Any], tool: Any) -> Any:
        if not isinstance(tool, _Tool):
            tool = self._offered(tool, self._member(name, tool))
        member, exchange = tool.member, _EXCHANGE.get()
        if exchange and exchange.call.tool_call_id != ctx.tool_call_id:
            exchange = None  # it is that of a tool which called this one
        own, ours = adapter.split(member, exchange.call.args_as_dict() if exchange else {})
        said = adapter.as_said(member, own, tool_args)
        invocation = Invocation(
            self._bound(name, tool.source_tool, ctx, member, (said, tool_args)),
            said | ours,
            self.front.caller(ctx),
            lambda: _place(ctx),
            peers=await self._peers(member, ctx),
            unshared="it was approved for this call" if ctx.tool_call_approved else None,
        )
        try:
            result = await self.front.aperform(invocation)
        except Exception as error:
            if text := adapter.text_for_model(error):
                raise ToolFailed(text) from error
            if isinstance(error, ModelRetry | ToolFailed) and (doubt := adapter.doubt_about(error)):
                raise ToolFailed(f"{error.message}\n{doubt}") from error  # and no longer "try again"
            raise
        if exchange:
            exchange.notes = adapter.notes_on(result)
        return adapter.acknowledged(result)

    def _offered(self, tool: ToolsetTool[Any], member: Member) -> _Tool:
        definition = tool.tool_def
        validator: Any = _Validator(tool.args_validator, member) if member.schema else tool.args_validator
        if member.schema:
            schema = shown.schema_for_model(member.tool, definition.parameters_json_schema)
            definition = replace(definition, parameters_json_schema=schema)
        return _Tool(
            toolset=tool.toolset,
            tool_def=definition,
            max_retries=tool.max_retries,
            args_validator=validator,
            args_validator_func=tool.args_validator_func,
            source_tool=tool,
            member=member,
        )

    async def _peers(self, member: Member, ctx: RunContext[Any]) -> dict[str, Binding]:
        names = adapter.peers_of(member)
        tools = await self.wrapped.get_tools(ctx) if names else {}
        return {
            name: self._bound(
                name, tools[name], replace(ctx, tool_name=name), self._member(name, tools[name])
            )
            for name in names
            if name in tools
        }

    def _bound(
        self,
        name: str,
        tool: ToolsetTool[Any],
        ctx: RunContext[Any],
        member: Member,
        validated: tuple[Arguments, Arguments] | None = None,
    ) -> Binding:
        """`validated` is what the gateway was told, and the tool's arguments for as long as that stands."""

        def run(arguments: Arguments) -> Any:
            if validated and all(validated[0].get(key) is value for key, value in arguments.items()):
                return self.wrapped.call_tool(name, validated[1], ctx, tool)
            own = adapter.known_to(member, arguments)
            checked = tool.args_validator.validate_python(own, context=ctx.validation_context)
            return self.wrapped.call_tool(name, checked, ctx, tool)

        return Binding(member, run)

    def _member(self, name: str, tool: Any) -> Member:
        innermost = tool
        while hasattr(innermost, "source_tool"):
            innermost = innermost.source_tool
        shape = getattr(getattr(innermost, "call_func", None), "__self__", None)
        function, definition = getattr(shape, "function", None), tool.tool_def
        guard = _guard_of(tool, self.wrapped)

        def described() -> Description:
            takes_context = guard is not None or getattr(shape, "takes_ctx", True)
            return Description(
                definition.parameters_json_schema, function, takes_context, definition.description or ""
            )

        return self.front.roster.member(name, guard or function or innermost.toolset, described)


def _guard_of(tool: Any, toolset: Any) -> object:
    """A toolset on the way to the tool that gets the run's context, and may change the call or stop it."""
    while toolset is not None:
        is_the_applications = not type(toolset).call_tool.__module__.startswith("pydantic_ai.")
        if is_the_applications or isinstance(toolset, ApprovalRequiredToolset):
            return toolset
        if isinstance(toolset, CombinedToolset):
            toolset, tool = getattr(tool, "source_toolset", None), getattr(tool, "source_tool", None)
        else:
            toolset = getattr(toolset, "wrapped", None) or getattr(toolset, "_toolset", None)
    return None


def _place(ctx: RunContext[Any]) -> object:
    """The model's response is in the history that a run resumes from, with the moment at which it came."""
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            if any(call.tool_call_id == ctx.tool_call_id for call in message.tool_calls):
                # A history that was rebuilt from a browser's messages has new moments each time.
                if message.run_id is None and is_unique(ctx.tool_call_id or "", ctx.tool_name or ""):
                    return ctx.tool_call_id
                return message.timestamp.timestamp(), message.run_id, ctx.tool_call_id
            break
    return ctx.run_id, ctx.run_step, ctx.tool_call_id


def _bare(value: Any) -> Any:
    return value.return_value if isinstance(value, ToolReturn) else value
