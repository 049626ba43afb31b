"""Run with `python -m freshcall.shop FILE`. Copies of the server that have the same file are one shop."""

import sqlite3
import sys
import time
from contextlib import closing
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

LATENCY = 0.25
"""Stands in for the network and the database of a real shop."""

_SETUP = """
create table if not exists orders (order_id text primary key, item, address, status, total, refunded);
insert or ignore into orders values ('A1', 'kettle', '12 Elm Street', 'paid', 40, 0);
"""

shop = MCPServer("shop", version="1.0", log_level="WARNING")


def _order(order_id: str, change: str = "", *values: object) -> dict[str, Any]:
    time.sleep(LATENCY)
    with closing(sqlite3.connect(sys.argv[1], isolation_level=None)) as database:
        database.row_factory = sqlite3.Row
        database.executescript(_SETUP)
        if change:
            database.execute(f"update orders set {change} where order_id = ?", (*values, order_id))
        row = database.execute("select * from orders where order_id = ?", (order_id,)).fetchone()
    if row is None:
        raise ToolError(f"There is no order {order_id}.")
    return dict(row)


@shop.tool(annotations=ToolAnnotations(read_only_hint=True))
def get_order(order_id: str) -> dict[str, Any]:
    """Look up an order."""
    return _order(order_id)


@shop.tool()
def change_address(order_id: str, address: str) -> dict[str, Any]:
    """Send an order to another address."""
    return _order(order_id, "address = ?", address)


@shop.tool()
def refund(order_id: str, amount: int) -> dict[str, Any]:
    """Pay part of an order's price back."""
    return _order(order_id, "refunded = refunded + ?", amount)


@shop.tool()
def ship_order(order_id: str) -> dict[str, Any]:
    """Hand an order to the carrier."""
    return _order(order_id, "status = 'shipped'")


@shop.tool()
def cancel_order(order_id: str) -> dict[str, Any]:
    """Cancel an order and pay its price back."""
    return _order(order_id, "status = 'cancelled', refunded = total")


if __name__ == "__main__":
    shop.run()
