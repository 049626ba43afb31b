"""Starlette's router, with its errors as problems and without its cost on every call."""

from functools import lru_cache
from typing import Any

from starlette.exceptions import HTTPException
from starlette.routing import Match, Route, Router
from starlette.types import Lifespan, Receive, Scope, Send

from freshcall.server.problems import Problem


class Routing:
    def __init__(self, routes: list[Route], lifespan: Lifespan[Any]) -> None:
        self._routes = routes
        self._router = Router(routes, redirect_slashes=False, lifespan=lifespan)
        self._match = lru_cache(maxsize=256)(self._find)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_http = scope["type"] == "http"
        if is_http and (found := self._match(scope["method"], scope.get("root_path", ""), scope["path"])):
            route, scope["path_params"] = found
            return await route.app(scope, receive, send)
        scope.setdefault("app", self)  # with this set, the router raises its 404 and 405
        try:
            return await self._router(scope, receive, send)
        except HTTPException as error:
            code = "not_found" if error.status_code == 404 else "method_not_allowed"
            detail = "There is no such path, or not with this method. /openapi.json lists them."
            problem = Problem(error.status_code, code, detail, error.headers)
            return await problem.response()(scope, receive, send)

    def _find(self, method: str, root_path: str, path: str) -> tuple[Route, dict[str, Any]] | None:
        scope = {"type": "http", "method": method, "root_path": root_path, "path": path}
        for route in self._routes:
            match, added = route.matches(scope)
            if match is Match.FULL:
                return route, added["path_params"]
        return None
