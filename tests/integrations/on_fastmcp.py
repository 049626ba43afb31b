"""A server has no agent loop of its own, so the script is played by a client with a bearer token."""

import asyncio
from contextlib import asynccontextmanager
from uuid import uuid4

from fastmcp import FastMCP
from fastmcp.dependencies import CurrentAccessToken
from fastmcp.server.auth import AccessToken
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from fastmcp.utilities.tests import asgi_server

from freshcall.integrations.fastmcp import Freshcall
from tests.integrations.script import Host, Reply, Script, caller_for

USERS = ["ann", "bob", ""]
TOKENS = {f"token-{user}": {"client_id": "app", "scopes": [user], "sub": user} for user in USERS}
TOKEN = CurrentAccessToken()


class Server(Host):
    def __init__(self, *arguments, outer=(), **settings):
        super().__init__(*arguments, **settings)
        front = self.gateway and Freshcall(
            self.gateway, lambda token: caller_for(token.claims["sub"]), **self.settings
        )
        middleware = [*outer, *filter(None, [front])]
        self.server = FastMCP(
            "shop", auth=StaticTokenVerifier(TOKENS), tools=self.functions, middleware=middleware
        )

    @staticmethod
    def with_context(body):
        def my_notes(topic: str, token: AccessToken = TOKEN) -> dict:
            """The user's own notes."""
            return body(token.claims["sub"], topic)

        return my_notes

    @asynccontextmanager
    async def client(self, user, **options):
        async with asgi_server(self.server) as app, app.client(auth=f"token-{user}", **options) as client:
            yield client

    async def run(self, user, *turns, request=None):
        script, replies, request = Script(turns), {}, request or uuid4().hex

        async def send(name, arguments, id):
            meta = {"freshcall/operation_id": f"{request}-{len(script.replies)}-{id}"}
            result = await client.call_tool(name, arguments, meta=meta, raise_on_error=False)
            replies[id] = Reply("\n".join(getattr(it, "text", "") for it in result.content), result)

        async with self.client(user) as client:
            self.offered = {it.name: (it.description, it.input_schema) for it in await client.list_tools()}
            while calls := script.next_calls(replies):
                await asyncio.gather(*(send(*each) for each in calls))
        return script.replies

    async def paused(self, user, calls):
        return uuid4().hex.encode()

    async def resume(self, user, calls, saved):
        return await self.run(user, calls, request=saved.decode())
