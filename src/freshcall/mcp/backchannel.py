"""What an upstream says unasked, on its way to the right client.

A 2025 upstream does not say which call a question or a log entry belongs to, so one is picked only where the
choice cannot matter.
"""

import mcp_types as types
from mcp.shared.exceptions import MCPError

from freshcall.mcp.client import Client, loud_enough
from freshcall.mcp.roots import RootsHandover
from freshcall.mcp.route import Route
from freshcall.mcp.visit import Visit
from freshcall.mcp.watching import Watching
from freshcall.mcp.wire import Json, portable_meta, with_meta

_RELAYED_NOTICES = ("notifications/message", "notifications/elicitation/complete")


class Backchannel:
    def __init__(self, route: Route) -> None:
        self._route = route
        self.client = route.client or Client(modern=True, capabilities={"elicitation": {}, "sampling": {}})
        """The client that the upstream believes it has."""
        self.in_flight: list[Visit | None] = []
        """For each request that the upstream has not answered, the client's request behind it."""
        self.roots = RootsHandover(self.client)
        self.watching = Watching()

    async def answer(self, method: str, params: Json) -> Json:
        if method == "ping":
            return {}
        if method.partition("/")[0] not in self.client.capabilities:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", method)
        if method == "roots/list":
            return await self.roots.answer(during_call=any(self.in_flight))
        for visit in filter(None, self.in_flight):
            visit.reusable = False
        request = {"method": method, "params": with_meta(params, portable_meta(params))}
        return await (self._addressee() or self.client).ask(request)

    async def hear(self, method: str, params: Json) -> None:
        if method not in _RELAYED_NOTICES:
            await self.watching.hear(method, params)
        elif visit := self._addressee():
            await visit.tell(method, params)
        elif "level" not in params or loud_enough(params, self.client.log_level):
            await self.client.tell(method, params)

    def roots_in_force(self, visit: Visit) -> bool:
        return self._route.client is None or self.roots.in_force(visit.roots_digest)

    def _addressee(self) -> Visit | None:
        if not self._route.is_private or (self._route.client is None and len(self.in_flight) > 1):
            return None
        return next((visit for visit in reversed(self.in_flight) if visit and not visit.over), None)
