"""FastMCP: a server middleware. Clients see what they would see through the MCP proxy."""

from collections.abc import Sequence
from typing import Any

from fastmcp.exceptions import ToolError, ValidationError
from fastmcp.server import dependencies
from fastmcp.server.dependencies import get_access_token
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.server.server import _message_version
from fastmcp.tools.base import InputRequiredToolResult, RawStructuredToolResult, Tool, ToolResult
from fastmcp.tools.function_tool import FunctionTool
from fastmcp.utilities.versions import VersionSpec
from mcp_types import ContentBlock
from pydantic import TypeAdapter

from freshcall.core.caller import Caller
from freshcall.core.errors import NoCaller
from freshcall.core.outcomes import Outcome
from freshcall.core.parameters import Arguments
from freshcall.core.result import Acknowledgement
from freshcall.engine.tool import ReadTool
from freshcall.gateway.facade import Gateway
from freshcall.integrations import adapter
from freshcall.integrations.adapter import Adapter, Binding, CallerFrom, Invocation
from freshcall.integrations.roster import Description, FrameworkDialect, Member, Policies, takes_more_than
from freshcall.mcp import presenting
from freshcall.mcp.dialect import MCP, McpDialect
from freshcall.mcp.wire import OPERATION_ID, Json

_BLOCKS = TypeAdapter(list[ContentBlock])


class _Unfinished(Exception):
    """Carries what a tool gave in place of a result: a request for input, or a background task."""

    def __init__(self, output: Any) -> None:
        super().__init__(type(output).__name__)
        self.output = output


class FastMcpDialect(FrameworkDialect, McpDialect):
    getters = (
        get_access_token,
        dependencies.get_context,
        dependencies.get_http_headers,
        dependencies.get_http_request,
        dependencies.get_session,
    )

    def outcome_of_error(self, error: BaseException) -> Outcome:
        if isinstance(error, ValidationError) and adapter.is_raised_before_the_tool(error, "fastmcp"):
            return Outcome.REJECTED
        if not isinstance(error, _Unfinished):
            return super().outcome_of_error(error)
        # With the client's answers the tool runs again from its start. A task goes on unseen.
        return Outcome.REJECTED if isinstance(error.output, InputRequiredToolResult) else Outcome.UNAVAILABLE


_DIALECT = FastMcpDialect()


class Freshcall(Middleware):
    """`caller` gets the verified `AccessToken`, or None if there is none. Add this middleware last."""

    def __init__(
        self,
        gateway: Gateway,
        caller: CallerFrom | None = None,
        *,
        policies: Policies | None = None,
        upstream: str | None = None,
    ) -> None:
        self._adapter = Adapter(gateway, caller or self._local_user, policies, upstream, _DIALECT)

    async def on_list_tools(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]
    ) -> Sequence[Tool]:
        token, tools = get_access_token(), await call_next(context)
        members = [self._member(tool) for tool in tools]
        self._adapter.roster.warn_of_typos(members)
        return [
            tool.model_copy(
                update={
                    "parameters": member.schema or tool.parameters,
                    "output_schema": _promised(tool, member),
                }
            )
            for tool, member in zip(tools, members, strict=True)
            if self._adapter.is_visible(member, token)
        ]

    async def on_call_tool(self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]) -> Any:
        message, session = context.message, context.fastmcp_context
        assert session
        server = session.fastmcp
        for later in server.middleware[server.middleware.index(self) + 1 :]:
            if _sees_calls(later):
                raise ToolError(
                    f"Add freshcall's middleware after {type(later).__name__}, which a hit would skip."
                )
        # Looking it up applies the tool's own `auth` and whether it is enabled, which a hit would skip.
        tool = await _find(server, message.name, _message_version(message.meta, None))
        if tool is None:
            return await call_next(context)
        member, caller = self._member(tool), self._adapter.caller(get_access_token())
        meta = (session.request_context and session.request_context.meta) or {}
        if message.input_responses or message.request_state:
            unshared: str | None = "it rests on the client's answers"
        elif unshared := await _skipped_by_a_hit(tool) if isinstance(member.tool, ReadTool) else None:
            self._adapter.roster.warn_once(f"{tool.name} is not reused: {unshared}.")
        invocation = Invocation(
            _bound(member, context, call_next, {}),
            message.arguments or {},
            caller,
            operation_id=dict(meta).get(OPERATION_ID),
            peers={
                name: _bound(self._member(peer), context, call_next, {"name": name, "meta": None})
                for name in adapter.peers_of(member)
                if (peer := await server.get_tool(name))
            },
            unshared=unshared,
        )
        try:
            result = await self._adapter.aperform(invocation)
        except _Unfinished as unfinished:
            return unfinished.output
        except Exception as error:
            if adapter.text_for_model(error) or isinstance(error, NoCaller):
                return _from_json(presenting.tool_error(self._adapter.gateway, error))
            if isinstance(error, ToolError) and (doubt := adapter.doubt_about(error)):
                raise ToolError(f"{error}\n{doubt}") from error
            raise
        promised = isinstance(result.value, Acknowledgement) and bool(_promised(tool, member))
        return _from_json(presenting.tool_result(MCP, result, modern=True, has_output_schema=promised))

    def _local_user(self, token: Any) -> Caller | None:
        """The gateway's default caller is for a server with one user, which has no tokens."""
        return None if token else self._adapter.gateway.engine.default_caller

    def _member(self, tool: Tool) -> Member:
        function = tool.fn if isinstance(tool, FunctionTool) else None  # a transform's hides the real one

        def described() -> Description:
            takes_context = takes_more_than(function, tool.parameters.get("properties", ()))
            return Description(tool.parameters, function, takes_context, tool.description or "")

        # A mounted server's or a proxy's tools are new objects each time.
        source = function or _mounted(tool) or getattr(tool, "_client_factory", None)
        owner = function or (source if source and tool.version is None else tool)
        return self._adapter.roster.member(tool.name, owner, described)


def _sees_calls(middleware: Middleware) -> bool:
    hooks = ("__call__", "on_message", "on_request", "on_call_tool")
    return any(getattr(type(middleware), hook, None) is not getattr(Middleware, hook) for hook in hooks)


async def _skipped_by_a_hit(tool: Any) -> str | None:
    """The middleware of a mounted server runs after that of the outer one."""
    while server := _mounted(tool):
        if skipped := next(filter(_sees_calls, server.middleware), None):
            return f"a hit would skip {type(skipped).__name__}; move freshcall's middleware to {server.name}"
        version = tool.version and VersionSpec(eq=tool.version)
        if (tool := await server.get_tool(tool._original_name, version=version)) is None:
            break
    return None


def _mounted(tool: Tool) -> Any:
    return tool._server if isinstance(tool, FastMCPProviderTool) else None


def _promised(tool: Tool, member: Member) -> Any:
    """Its output schema, unless the policy would break that."""
    definition = presenting.tool_definition(member.tool, {"outputSchema": tool.output_schema}, modern=True)
    return tool.output_schema if "outputSchema" in definition else None


async def _find(server: Any, name: str, version: Any) -> Any:
    tool = await server.get_tool(name, version=version)
    if tool is None and (hashed := parse_hashed_backend_name(name)):
        return await server.get_tool_by_hash(*hashed, version=version)
    return tool


def _bound(
    member: Member, context: MiddlewareContext[Any], call_next: CallNext[Any, Any], other: Json
) -> Binding:
    async def run(arguments: Arguments) -> Json:
        message = context.message.model_copy(update={**other, "arguments": arguments})
        output = await call_next(context.copy(message=message))
        if not isinstance(output, ToolResult) or isinstance(output, InputRequiredToolResult):
            raise _Unfinished(output)
        return {
            "content": _BLOCKS.dump_python(output.content, mode="json", by_alias=True, exclude_none=True),
            "structuredContent": output.structured_content,
            "isError": output.is_error,
            "_meta": output.meta or {},
            "isRaw": isinstance(output, RawStructuredToolResult),  # FastMCP wraps those for 2025 clients
        }

    return Binding(member, run)


def _from_json(reply: Json) -> ToolResult:
    """Without the constructor, which would serialize the structured content again."""
    return (RawStructuredToolResult if reply.get("isRaw") else ToolResult).model_construct(
        content=_BLOCKS.validate_python(reply["content"]),
        structured_content=reply.get("structuredContent"),
        meta=reply.get("_meta"),
        is_error=reply["isError"],
    )
