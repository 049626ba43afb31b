"""REST for a tenant's administrators: invalidation and operations. Nothing here reaches another tenant."""

import base64
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response

from freshcall.core.errors import ConfigError, Refused, StoreDown
from freshcall.core.operation import Operation, State
from freshcall.engine import purging
from freshcall.engine.oversight import Query, shown
from freshcall.gateway.facade import Gateway
from freshcall.gateway.operations import described
from freshcall.mcp.dialect import MCP
from freshcall.server.problems import Problem
from freshcall.server.requests import Inquiry, decoded
from freshcall.server.responses import json_response
from freshcall.server.tools import problem_of_call, result_json, successful

T = TypeVar("T")

Name = Annotated[str, Meta(pattern=r"\S", max_length=1024)]
Moment = Annotated[datetime, Meta(tz=True)]


class Invalidation(Struct, forbid_unknown_fields=True):
    """Each selector acts by itself. With none, everything of the tenant is outdated."""

    tag: Name | Annotated[list[Name], Meta(max_length=1000)] | msgspec.UnsetType = msgspec.UNSET
    user: Name | msgspec.UnsetType = msgspec.UNSET
    tool: Name | msgspec.UnsetType = msgspec.UNSET
    version: Name | msgspec.UnsetType = msgspec.UNSET
    upstream: Name | msgspec.UnsetType = msgspec.UNSET
    erase: Annotated[bool, Meta(description="Also delete what is stored about `user`.")] = False


class Settlement(Struct, forbid_unknown_fields=True):
    """What became of the operation. `rejected` means that nothing happened, and frees its ID."""

    state: Literal["succeeded", "failed", "rejected"]


class Owner(Struct, forbid_unknown_fields=True):
    user: Annotated[str, Meta(description="Needed where several users have an operation with this ID.")] = ""


class Search(Struct, forbid_unknown_fields=True):
    user: str = ""
    tool: str = ""
    state: State | msgspec.UnsetType = msgspec.UNSET
    since: Moment | msgspec.UnsetType = msgspec.UNSET
    until: Moment | msgspec.UnsetType = msgspec.UNSET
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    cursor: Annotated[str, Meta(description="The `next_cursor` of the previous page.")] = ""


class Admin:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def invalidate(self, inquiry: Inquiry) -> Response:
        selectors = msgspec.to_builtins(decoded(inquiry.body, Invalidation))
        try:
            await self._gateway.arun(self._gateway.invalidation(tenant=inquiry.caller.tenant, **selectors))
        except ConfigError as error:
            raise Problem(422, "bad_body", f"Nothing was outdated: {error}.") from None
        return Response(status_code=204)

    async def cancel_session(self, inquiry: Inquiry) -> Response:
        if not inquiry.caller.session:
            raise Problem(409, "no_session", "This caller has no session; map one to a claim or a header.")
        await self._gateway.arun(purging.cancel_session(self._gateway.engine.desk, inquiry.caller))
        return Response(status_code=204)

    async def operations(self, inquiry: Inquiry) -> Response:
        search = _parameters(inquiry, Search)
        query = Query(
            tenant=inquiry.caller.tenant,
            user=search.user or None,
            tool=search.tool or None,
            state=search.state or None,
            since=search.since.timestamp() if search.since else None,
            until=search.until.timestamp() if search.until else None,
        )
        flow = self._gateway.engine.oversight.find(query, search.limit, _position(search.cursor))
        records = await self._gateway.arun(flow)
        page: dict[str, Any] = {"operations": [described(shown(record)) for record in records]}
        if len(records) == search.limit:
            position = msgspec.json.encode((records[-1].operation.created_at, records[-1].key))
            page["next_cursor"] = base64.urlsafe_b64encode(position).decode()
        return json_response(page)

    async def operation(self, inquiry: Inquiry) -> Response:
        return _shown(shown(await self._gateway.arun(self._gateway.engine.oversight.one(_query(inquiry)))))

    async def decide(self, approved: bool, inquiry: Inquiry) -> Response:
        flow = self._gateway.engine.oversight.decide(_query(inquiry), approved, inquiry.caller.user)
        return _shown(await self._gateway.arun(flow))

    async def settle(self, inquiry: Inquiry) -> Response:
        state = State(decoded(inquiry.body, Settlement).state)
        flow = self._gateway.engine.oversight.settle(_query(inquiry), state, inquiry.caller.user)
        return _shown(await self._gateway.arun(flow))

    async def reconcile(self, inquiry: Inquiry) -> Response:
        return _shown(await self._gateway.arun(self._gateway.engine.oversight.reconcile(_query(inquiry))))

    async def undo(self, inquiry: Inquiry) -> Response:
        gateway, query = self._gateway, _query(inquiry)
        record = await gateway.arun(gateway.engine.oversight.one(query))
        undo = getattr(gateway.toolbox[record.operation.tool].policy, "undo", None)
        tool = gateway.toolbox.tools.get(undo.write) if undo else None
        try:
            result = await gateway.arun(gateway.engine.oversight.undo(query))
        except (Refused, StoreDown):
            raise
        except Exception as error:
            raise problem_of_call(tool, error) from None
        assert tool
        return json_response(result_json(successful(tool, result), tool.dialect is MCP))


def _shown(operation: Operation) -> Response:
    return json_response(described(operation))


def _query(inquiry: Inquiry) -> Query:
    user = _parameters(inquiry, Owner).user or None
    return Query(id=inquiry.scope["path_params"]["id"], tenant=inquiry.caller.tenant, user=user)


def _parameters(inquiry: Inquiry, kind: type[T]) -> T:
    pairs = parse_qsl(inquiry.scope["query_string"].decode("latin-1"), keep_blank_values=True)
    if len(given := dict(pairs)) < len(pairs):
        raise Problem(400, "bad_query", "A query parameter is given twice.")
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Problem(400, "bad_query", f"The query is not valid: {error}.") from None


def _position(cursor: str) -> tuple[float, str] | None:
    try:
        return (
            msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=tuple[float, str]) if cursor else None
        )
    except (ValueError, msgspec.DecodeError):
        raise Problem(400, "bad_query", "This cursor was not issued by this server.") from None
