"""Every REST route, once: what serves it, who may call it, and what the OpenAPI document says of it."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct
from starlette.types import ASGIApp

from freshcall.server.admin import Admin, Invalidation, Owner, Search, Settlement
from freshcall.server.authentication import ADMIN
from freshcall.server.requests import Inquiry
from freshcall.server.tools import Tools

Handler = Callable[[Inquiry], Awaitable[ASGIApp]]

CALL_PATH = "/v1/tools/{tool:path}"


class Endpoint(Struct, frozen=True):
    method: str
    path: str
    handler: Handler
    name: str
    summary: str
    gives: str | None = None
    """The name of the response's schema. Without one, the status is 204."""
    body: type | None = None
    query: type | None = None
    needs: str | None = None


def rest_endpoints(tools: Tools, admin: Admin) -> list[Endpoint]:
    def on_operation(action: str, handler: Handler, summary: str, gives: str = "Operation") -> Endpoint:
        path, body = f"/v1/operations/{{id:path}}/{action}", Settlement if action == "settle" else None
        return Endpoint("POST", path, handler, action, summary, gives, body, Owner, ADMIN)

    return [
        Endpoint(
            "POST", CALL_PATH, tools.call, "call", "Call a tool with a JSON object of arguments", "Result"
        ),
        Endpoint(
            "GET", "/v1/tools", tools.listing, "list_tools", "The tools that the caller may use", "Tools"
        ),
        Endpoint(
            "POST",
            "/v1/invalidate",
            admin.invalidate,
            "invalidate",
            "Outdate cached results of the tenant, on every replica",
            body=Invalidation,
            needs=ADMIN,
        ),
        Endpoint(
            "POST",
            "/v1/session/cancel",
            admin.cancel_session,
            "cancel_session",
            "Refuse further writes of the caller's session",
        ),
        Endpoint(
            "GET",
            "/v1/operations",
            admin.operations,
            "list_operations",
            "The tenant's writes and refusals, newest first",
            "Operations",
            query=Search,
            needs=ADMIN,
        ),
        on_operation("approve", partial(admin.decide, True), "Let a waiting write run when it is sent again"),
        on_operation("deny", partial(admin.decide, False), "Refuse a waiting write"),
        on_operation("settle", admin.settle, "Say what became of an unknown operation"),
        on_operation("reconcile", admin.reconcile, "Ask the origin what became of an unknown operation"),
        on_operation("undo", admin.undo, "Run the compensating write, once", "Result"),
        Endpoint(
            "GET",
            "/v1/operations/{id:path}",
            admin.operation,
            "get_operation",
            "One operation",
            "Operation",
            query=Owner,
            needs=ADMIN,
        ),
    ]
