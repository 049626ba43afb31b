"""A gateway as an MCP server, on any transport."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.shared.exceptions import MCPError
from mcp_types.methods import validate_client_request
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from freshcall.core.caller import Caller
from freshcall.gateway import shown
from freshcall.mcp.calls import Calls, in_revision
from freshcall.mcp.catalog import Catalog
from freshcall.mcp.client import Client, relayed_capabilities
from freshcall.mcp.connection import IDENTITY
from freshcall.mcp.errors import UpstreamError
from freshcall.mcp.relay import LISTS, Relay
from freshcall.mcp.rounds import Rounds
from freshcall.mcp.subscriptions import Subscriptions
from freshcall.mcp.visit import Context, Visit
from freshcall.mcp.wire import Json

Work = Callable[[Visit], Coroutine[Any, Any, Json]]


class _Server(Server[Any]):
    """Offers what the upstreams offer, which is known only once they have started."""

    catalog: Catalog

    @property
    def server_info_stamp(self) -> Json:
        return IDENTITY  # the SDK would make a deep copy for each result

    def get_capabilities(self, _: object = None, *others: Any, **keywords: Any) -> types.ServerCapabilities:  # type: ignore[override]
        self.instructions = self.catalog.instructions()
        every = super().get_capabilities(NotificationOptions(True, True, True), *others, **keywords)
        optional = ("prompts", "resources", "completions", "logging")
        return every.model_copy(update={name: None for name in optional if not self.catalog.offering(name)})


class Front:
    """Serves every tool of the catalog's gateway, and passes the rest of MCP through to its upstreams.

    Give `server` to a transport of the SDK, inside `running()`. `caller_of` says who sent a request.
    """

    def __init__(
        self, catalog: Catalog, caller_of: Callable[[Context], Caller], *, roots: bool = True
    ) -> None:
        """Without `roots`, no upstream hears of a client's: a file server would open them on this machine."""
        self._relayed = partial(relayed_capabilities, roots=roots)
        self.catalog = catalog
        self.sole_client: Client | None = None
        """On a transport with one client, that client."""
        self._caller_of = caller_of
        self._rounds = Rounds()
        calls, relay = Calls(catalog), Relay(catalog)
        self.subscriptions = Subscriptions(catalog, relay)
        self.server = _Server(
            IDENTITY["name"], version=IDENTITY["version"], get_tool_input_schema=self.input_schema
        )
        self.server.catalog = catalog
        # This replaces the SDK's tracing, which would put the text of errors into spans.
        self.server.middleware = [self._follow_session, partial(self._call_unsieved, calls.call_tool)]
        handlers: dict[str, Work] = {
            "tools/list": calls.list_tools,
            "tools/call": calls.call_tool,
            **dict.fromkeys(LISTS, relay.list_page),
            "prompts/get": relay.get_prompt,
            "resources/read": relay.read_resource,
            "completion/complete": relay.complete,
            "logging/setLevel": relay.set_log_level,
            "resources/subscribe": self.subscriptions.subscribe,
            "resources/unsubscribe": self.subscriptions.unsubscribe,
            "subscriptions/listen": self.subscriptions.listen,
        }
        for method, work in handlers.items():
            self.server.add_request_handler(method, types.RequestParams, partial(self._handle, work))

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Front"]:
        try:
            await self.catalog.start()
            yield self
        finally:
            await self.close()

    async def close(self) -> None:
        """Lets the calls in flight record their outcomes, then stops the upstreams."""
        self.subscriptions.end_streams()
        await self._rounds.close()
        await self.catalog.close()

    def input_schema(self, name: str) -> Json | None:
        tool = self.catalog.gateway.toolbox.tools.get(name)
        return shown.schema_for_model(tool) if tool else None

    def client_of(self, context: Context) -> Client:
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            declared = context.session.client_capabilities
            return self.sole_client or Client(modern=True, capabilities=self._relayed(declared))
        connection = context.session._connection  # the SDK has no public way to a session's state and end
        if Client.__name__ not in connection.state:
            declared = context.session.client_capabilities
            if context.method == "initialize":
                declared = types.InitializeRequestParams.model_validate(context.params).capabilities
            client = connection.state[Client.__name__] = Client(capabilities=self._relayed(declared))
            self.subscriptions.add_session(client)
            connection.exit_stack.push_async_callback(self._end_session, client)
        return connection.state[Client.__name__]  # type: ignore[no-any-return]

    async def _handle(self, work: Work, context: Context, _: object) -> Json:
        visit = Visit(context, self.client_of(context), self._caller_of(context))
        try:
            result = await self._rounds.serve(visit, work)
        except UpstreamError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        return {"resultType": "complete", **result} if visit.client.modern else result

    async def _call_unsieved(self, call_tool: Work, ctx: Context, call_next: CallNext) -> HandlerResult:
        """The SDK would copy a whole result to check it, and refuse one that the client might have taken."""
        if (
            ctx.method != "tools/call"
            or ctx.request_id is None
            or not ctx.session._connection.initialize_accepted
        ):
            return await call_next(ctx)
        validate_client_request(ctx.method, ctx.protocol_version, ctx.params)
        result = await self._handle(call_tool, ctx, None)
        return in_revision(result, modern=ctx.protocol_version in MODERN_PROTOCOL_VERSIONS)

    async def _follow_session(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if (
            ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS
            and ctx.session._connection.initialize_accepted
        ):
            client = self.client_of(ctx)
            if client.session is None:
                client.attach(ctx.session)
            if ctx.method == "notifications/roots/list_changed":
                client.roots_changed()
        return await call_next(ctx)

    async def _end_session(self, client: Client) -> None:
        if client is not self.sole_client:
            await self.subscriptions.remove_session(client)
            self.catalog.links.retire(client)
