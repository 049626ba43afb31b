"""A FastMCP server whose reads are reused for each token's user, and two clients in the same process.

pip install "freshcall[fastmcp]"
python examples/fastmcp_server.py
"""

import asyncio

from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from fastmcp.utilities.tests import asgi_server

from freshcall import Caller, Gateway
from freshcall.integrations.fastmcp import Freshcall

ORDERS = {"A1": "open"}
POLICIES = {
    "get_order": {"kind": "read", "ttl": "30s", "depends_on": ["order:{order_id}"]},
    "cancel_order": {"kind": "write", "changes": ["order:{order_id}"]},
}
TOKENS = {f"token-{user}": {"client_id": "example", "sub": user} for user in ("ann", "bob")}

gateway = Gateway("shop", "memory://")
server = FastMCP("shop", auth=StaticTokenVerifier(TOKENS))  # in production, a JWTVerifier or OAuth
server.add_middleware(
    Freshcall(gateway, lambda token: Caller("acme", token.claims["sub"]), policies=POLICIES)
)


@server.tool
def get_order(order_id: str) -> str:
    """Look up an order."""
    return ORDERS[order_id]


@server.tool
def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    ORDERS[order_id] = "cancelled"
    return "done"


STORY = [
    ("ann", "get_order"),
    ("ann", "get_order"),
    ("bob", "get_order"),
    ("bob", "cancel_order"),
    ("ann", "get_order"),
]


async def main():
    async with asgi_server(server) as app:
        for user, request in STORY:
            async with app.client(auth=f"token-{user}") as client:
                result = await client.call_tool(request, {"order_id": "A1"})
            print(f"{user} {request}:", *(block.text for block in result.content))


asyncio.run(main())
