"""`tools/list` and `tools/call`: between an MCP client and the gateway."""

from functools import partial

import mcp_types as types
import msgspec
from mcp.shared.exceptions import MCPError

from freshcall.core.errors import ApprovalPending, UnknownTool
from freshcall.core.plain import as_text
from freshcall.core.policy import Attempt
from freshcall.core.result import Acknowledgement
from freshcall.engine.tool import WriteTool
from freshcall.gateway.model_calls import begin_said
from freshcall.mcp import presenting
from freshcall.mcp.catalog import Catalog
from freshcall.mcp.connection import IDENTITY
from freshcall.mcp.visit import Visit
from freshcall.mcp.wire import OPERATION_ID, UNCACHEABLE, Json


class Calls:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._gateway = catalog.gateway

    async def list_tools(self, visit: Visit) -> Json:
        await self._catalog.refresh()
        tools = self._gateway.toolbox.visible_to(visit.caller)
        return {**UNCACHEABLE, "tools": [self._definition(tool.name, visit) for tool in tools]}

    async def call_tool(self, visit: Visit) -> Json:
        gateway, client, params = self._gateway, visit.client, visit.params
        name, operation_id = params["name"], (params.get("_meta") or {}).get(OPERATION_ID)
        if name not in gateway.toolbox.tools:
            await self._catalog.refresh()
        if client.must_ask_roots and "roots" in visit.capabilities:
            await client.learn_roots(visit.ask)
        visit.roots_digest = client.roots_digest
        try:
            call = begin_said(
                gateway,
                name,
                params.get("arguments") or {},
                visit.caller,
                operation_id=operation_id,
                approver=partial(_ask_approval, visit),
                variant=visit.roots_digest,
            )
            if isinstance(call.tool, WriteTool) and (call.tool.is_declared or operation_id is not None):
                # The ledger must see one run with one outcome, however many rounds the upstream needs.
                visit.relays_questions = False
            elif visit.continuation:
                call.options = msgspec.structs.replace(call.options, fresh=True)
            result = await gateway.arun(gateway.engine.perform(call))  # the transport has looked for a hit
        except UnknownTool as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except MCPError:
            raise
        except Exception as error:
            return presenting.tool_error(gateway, error)
        promised = isinstance(result.value, Acknowledgement) and "outputSchema" in self._definition(
            name, visit
        )
        return presenting.tool_result(
            call.tool.dialect, result, modern=client.modern, has_output_schema=promised
        )

    def _definition(self, name: str, visit: Visit) -> Json:
        tool = self._gateway.toolbox[name]
        return presenting.tool_definition(tool, self._catalog.definition(name), modern=visit.client.modern)


def in_revision(result: Json, *, modern: bool) -> Json:
    """A tool's result with what the client's revision adds to every result, and no more."""
    if not modern:
        return {key: value for key, value in result.items() if key != "resultType"}
    meta = {**result.get("_meta", {}), types.SERVER_INFO_META_KEY: IDENTITY}
    return {"resultType": "complete", **result, "_meta": meta}


async def _ask_approval(visit: Visit, attempt: Attempt) -> bool | None:
    """None, if the client cannot ask its user, leaves the decision to `freshcall operations`."""
    modes = visit.capabilities.get("elicitation")
    if modes is None or ("url" in modes and "form" not in modes):
        return None
    arguments = msgspec.json.format(as_text(attempt.arguments))
    form = {
        "message": f"Allow {attempt.tool} to run with these arguments?\n{arguments}",
        "requestedSchema": {"type": "object", "properties": {}},
    }
    try:
        action = (await visit.ask({"method": "elicitation/create", "params": form})).get("action")
    except MCPError:
        return None
    if action not in ("accept", "decline"):
        message = f"{attempt.tool} has not run: the user dismissed the request for approval. Ask them first."
        raise ApprovalPending(message, operation_id=attempt.operation_id)
    return bool(action == "accept")
