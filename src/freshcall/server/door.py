"""The one way in: the host check, then authentication, then permission, then the body within its limits."""

import asyncio
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from freshcall.core.caller import Caller
from freshcall.core.errors import Refused, StoreDown, StoreUnavailable
from freshcall.engine.call import NOBODY
from freshcall.gateway.config import Config
from freshcall.gateway.facade import Gateway
from freshcall.server.authentication import Authenticator, require
from freshcall.server.hosts import Hosts, check_local
from freshcall.server.problems import Problem, problem_of_refusal, unexpected
from freshcall.server.requests import Inquiry, headers_of, read_body
from freshcall.server.routes import Handler
from freshcall.server.settings import Settings

_METADATA_PATH = "/.well-known/oauth-protected-resource"
_NOT_RUNNING = "The gateway is not running. If it is mounted, enter its `lifespan` in the host application's."


class Door:
    def __init__(
        self, gateway: Gateway, config: Config, settings: Settings, local_user: Caller | None
    ) -> None:
        self.is_open = False
        self.inside = 0
        self._gateway, self._settings = gateway, settings
        self._local_only = local_user is not None
        self._hosts = Hosts(settings)
        self._authenticator = Authenticator(config, settings, local_user)
        self._challenge = "Bearer"
        if self._is_discoverable():
            assert settings.jwt
            resource = urlsplit(settings.jwt.audience)
            self._challenge += f' resource_metadata="{resource._replace(path=_METADATA_PATH).geturl()}"'

    def to(self, handler: Handler, needs: str | None = None, *, anonymous: bool = False) -> ASGIApp:
        """With `anonymous`, a request without a credential is let in as nobody."""
        return _Guarded(self, handler, needs, anonymous)

    async def admit(self, scope: Scope, receive: Receive, needs: str | None, anonymous: bool) -> Inquiry:
        headers, settings = headers_of(scope), self._settings
        self._hosts.check(headers.get(b"host", b""), headers.get(b"origin"))
        if self._local_only:
            check_local(scope, headers)
        elif anonymous and b"authorization" not in headers:
            return Inquiry(scope, headers, NOBODY, b"")
        caller = await self._authenticator.caller_of(headers)
        if needs:
            require(caller, needs)
        body = await read_body(receive, headers, settings.max_body, settings.max_depth)
        if not self.is_open:
            raise Problem(503, "not_running", _NOT_RUNNING)
        return Inquiry(scope, headers, caller, body)

    def refusal(self, error: Exception) -> Response:
        if isinstance(error, StoreDown):
            error = StoreUnavailable("The store is down, so this may not have taken effect. Try again.")
        if isinstance(error, Refused):
            problem = problem_of_refusal(self._gateway, error)
        else:
            problem = error if isinstance(error, Problem) else unexpected(error)
        if problem.status == 401:
            problem.headers["WWW-Authenticate"] = self._challenge
        return problem.response()

    async def emptied(self) -> None:
        """Lets nobody else in, and waits for those inside."""
        self.is_open = False
        while self.inside:
            await asyncio.sleep(0.02)

    def discovery_routes(self) -> list[Route]:
        """RFC 9728, by which an MCP client finds out where to get a token."""
        jwt = self._settings.jwt

        async def metadata(request: Request) -> Response:
            assert jwt
            return JSONResponse({"resource": jwt.audience, "authorization_servers": [jwt.issuer]})

        return [Route(_METADATA_PATH + "{resource:path}", metadata)] if self._is_discoverable() else []

    def _is_discoverable(self) -> bool:
        jwt = self._settings.jwt
        return bool(jwt and not self._local_only and urlsplit(jwt.audience).scheme in ("http", "https"))


class _Guarded:
    """A class, because Starlette takes a function for a handler of its own kind."""

    def __init__(self, door: Door, handler: Handler, needs: str | None, anonymous: bool) -> None:
        self._door, self._handler, self._needs, self._anonymous = door, handler, needs, anonymous

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        door = self._door
        door.inside += 1
        try:
            try:
                respond = await self._handler(await door.admit(scope, receive, self._needs, self._anonymous))
            except Exception as error:
                respond = door.refusal(error)
            await respond(scope, receive, send)
        finally:
            door.inside -= 1
