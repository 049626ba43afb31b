"""A small shop of Python tools, and a server for it."""

import asyncio
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from freshcall import Gateway, current_caller
from freshcall.gateway.config_file import parse_config
from freshcall.server import App
from tests.server.serving import JWT, on_thread


@dataclass
class Line:
    sku: str
    count: int


class HttpError(Exception):
    def __init__(self, status_code):
        super().__init__(f"status {status_code}")
        self.status_code = status_code


def shop(server=None, store="memory://", **options):
    """`gateway.runs` counts what reached each tool."""
    config = parse_config(
        {"name": "shop", "store": store, "server": {"jwt": JWT} if server is None else server}
    )
    gateway = Gateway.from_config(config, **options)
    gateway.runs, orders = Counter(), {}

    def ran(tool):
        gateway.runs[tool] += 1
        return gateway.runs[tool]

    @gateway.read(ttl=60)
    async def whoami():
        """Who the gateway takes the caller for."""
        ran("whoami")
        return current_caller().fields() | {"permissions": sorted(current_caller().permissions)}

    @gateway.read(ttl=60, depends_on=["order:{order_id}"])
    async def get_order(order_id: str):
        return {"state": orders.get((current_caller().tenant, order_id), "open"), "run": ran("get_order")}

    @gateway.write(changes=["order:{order_id}"], undo="reopen_order")
    async def cancel_order(order_id: str):
        orders[current_caller().tenant, order_id] = "cancelled"
        return {"run": ran("cancel_order")}

    @gateway.write(changes=["order:{order_id}"])
    async def reopen_order(order_id: str):
        orders[current_caller().tenant, order_id] = "open"
        return {"run": ran("reopen_order")}

    @gateway.read(ttl=60, depends_on=["order:{order_id}"])
    async def quote(order_id: str):
        return {"state": orders.get((current_caller().tenant, order_id), "open")}

    @gateway.write(changes=["order:{order_id}"], receipt_from="quote")
    async def ship(order_id: str):
        return {"run": ran("ship")}

    @gateway.write(changes=[], approve=True)
    async def refund(amount: int):
        return {"run": ran("refund")}

    @gateway.read(ttl=60, share="tenant", permissions=["read"], depends_on=[])
    async def catalogue():
        return ["tea", ran("catalogue")]

    @gateway.read(ttl=60, share="tenant", permissions=["read", "write"], depends_on=[])
    async def margins():
        return ["secret", ran("margins")]

    @gateway.read(ttl=60, depends_on=[])
    async def total(lines: list[Line], note: object = None):
        return sum(line.count for line in lines)

    @gateway.write(changes=[])
    async def fail(how: str):
        ran("fail")
        if how == "text":
            return "Error: no such order"
        if how == "raise":
            raise ValueError("no such order")
        raise HttpError(int(how) if how.isdecimal() else 400)

    @gateway.write(changes=[], timeout=0.05)
    async def stall():
        ran("stall")
        await asyncio.sleep(5)

    return gateway


@contextmanager
def served(server=None, no_auth=False, **options):
    """An HTTP client, with the shop's gateway as `.gateway`."""
    gateway = shop(server, **options)
    with on_thread(App(gateway, no_auth=no_auth)) as http:
        http.gateway = gateway
        yield http
