"""The memory of one `freshcall serve` worker on Redis, under 10,000 users on 200 connections.

    python -m benchmarks.soak [MINUTES]

Of the calls, 80% repeat a user's read, 15% read something new, 4% write with an operation ID, and 1% open a
2025 session and abandon it. Reads and writes alternate between REST and MCP, and tokens keep being renewed.
Memory rises until the memory tier (64 MiB) and the tables of tokens and sessions are full.
"""

import itertools
import random
import statistics
import sys
import tempfile
import time
from functools import lru_cache
from pathlib import Path

import uvloop

from benchmarks.http_load import load, raw_request
from benchmarks.timing import print_table
from tests.redis_servers import PATIENT, SECRET, Server
from tests.server.serving import HANDSHAKE, bearer, jwt_table, mcp_request, serve

USERS, TENANTS, CONNECTIONS, ROWS = 10_000, 100, 200, 10
TOOLS = """
from freshcall import Gateway

gateway = Gateway.from_config("freshcall.toml")

@gateway.read(ttl="1h", depends_on=["order:{order_id}"])
async def get_order(order_id: str) -> dict:
    return {"id": order_id, "lines": [{"sku": f"item-{n}", "count": n, "price": 9.5} for n in range(22)]}

@gateway.write(changes=["order:{order_id}"])
async def change_order(order_id: str) -> str:
    return "changed"
"""
OFFER = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}}

_chance, _numbers = random.Random(1), itertools.count()


@lru_cache(maxsize=USERS)
def credentials(user, minute):
    return bearer(f"user-{user}", f"tenant-{user % TENANTS}")


def next_request():
    user, roll, number = _chance.randrange(USERS), _chance.random(), next(_numbers)
    who = credentials(user, int(time.monotonic() / 60 + user / USERS))
    if roll < 0.01:
        headers, body = mcp_request("initialize", OFFER, HANDSHAKE)
        return raw_request("/mcp", headers | who, body)
    tool = "change_order" if roll < 0.05 else "get_order"
    arguments = {"order_id": f"new-{number}" if roll > 0.85 else f"of-{user}"}
    if number % 2:
        return raw_request(
            f"/v1/tools/{tool}", who | {"idempotency-key": number} if roll < 0.05 else who, arguments
        )
    headers, body = mcp_request("tools/call", {"name": tool, "arguments": arguments})
    if roll < 0.05:
        body["params"]["_meta"]["freshcall/operation_id"] = str(number)
    return raw_request("/mcp", headers | who, body)


async def rows(server, minutes):
    table, process = [], server.process
    for row in range(1, ROWS + 1):
        seconds, cpu_before = minutes * 60 / ROWS, sum(process.cpu_times()[:2])
        rate, latencies = await load(server.url, next_request, is_success, CONNECTIONS, seconds)
        p99 = statistics.quantiles(latencies, n=100)[-1] * 1000
        cpu = (sum(process.cpu_times()[:2]) - cpu_before) / len(latencies) * 1e6
        memory = process.memory_info().rss / 2**20
        table.append([minutes * row / ROWS, rate, p99, cpu, memory, process.num_threads(), process.num_fds()])
    return table


def is_success(body):
    return b'"isError":true' not in body and b'"error"' not in body


def main(minutes=10.0):
    with tempfile.TemporaryDirectory() as name, Server() as redis:
        folder = Path(name)
        (folder / "tools.py").write_text(TOOLS)
        (folder / "freshcall.toml").write_text(
            f'store = "{redis.url}?{PATIENT}"\nsecret = "{SECRET}"\n{jwt_table()}'
        )
        with serve("--app", "tools:gateway", cwd=folder) as server:
            table = uvloop.run(rows(server, minutes))
    print_table(["Minute", "calls/s", "p99 ms", "CPU µs", "Resident MiB", "Threads", "Open files"], table)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
