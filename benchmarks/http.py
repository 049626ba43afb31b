"""`freshcall serve` against FastMCP's caching proxy and a bare uvicorn application. One worker each.

Both proxies front the same MCP server on stdio. Every call to freshcall carries a JWT; FastMCP runs without
authentication, and answers in JSON, its faster mode. CPU time is the server's own, without its upstream's,
and is the steadier figure on a busy machine.
"""

import itertools
import json
import re
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop

from benchmarks.http_load import load, raw_request
from benchmarks.timing import print_table
from tests.redis_servers import SECRET, Server
from tests.server.serving import (
    HANDSHAKE,
    MODERN,
    Program,
    bearer,
    jwt_table,
    mcp_request,
    open_session,
    serve,
)

ROUNDS, SLICE = 5, 0.3
SIZES = {"1 KB": 1_000, "50 KB": 50_000}
LOADS = [("1 KB", 1), ("1 KB", 16), ("50 KB", 16)]

UPSTREAM = """
import itertools
from mcp.server import MCPServer

server, runs = MCPServer("orders", log_level="ERROR"), itertools.count()

@server.tool(structured_output=False)
async def get_order(order_id: str, size: int) -> str:
    return f"run {next(runs)} of {order_id}: ".ljust(size, "x")

server.run()
"""
CONFIG = f"""
[upstreams.orders]
command = {json.dumps([sys.executable, "upstream.py"])}
tools.get_order = {{ kind = "read", ttl = "1h", depends_on = ["order:{{order_id}}"] }}
"""
_RUN = """
import socket, uvicorn
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, proxy_headers=False)).run([listener])
"""
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.middleware.caching import ResponseCachingMiddleware

proxy = create_proxy(StdioTransport(sys.executable, ["upstream.py"]))
proxy.add_middleware(ResponseCachingMiddleware())
app = proxy.http_app(json_response=True)
"""
BARE = f"""
bodies = {{f"/{{size}}": (b"%d" % size, b"run 0 of".ljust(size)) for size in {list(SIZES.values())}}}

async def app(scope, receive, send):
    if scope["type"] == "http":
        await receive()
        length, body = bodies.get(scope["path"], (b"0", b""))
        headers = [(b"content-type", b"application/json"), (b"content-length", length)]
        await send({{"type": "http.response.start", "status": 200, "headers": headers}})
        await send({{"type": "http.response.body", "body": body}})
"""

_numbers = itertools.count()


class Contender:
    """One server under one kind of call."""

    def __init__(self, name, server, protocol, case, size):
        self._server, self._is_miss, self._size = server, case == "miss", size
        self._last_run = None
        self.rates, self.latencies, self.cpu_seconds = [], [], 0.0
        arguments = {"order_id": "@order@@@", "size": size}
        if protocol == "REST":
            path = f"/{size}" if name == "bare uvicorn" else "/v1/tools/get_order"
            self._template = raw_request(path, bearer(), arguments)
        else:
            params = {"name": "get_order", "arguments": arguments}
            headers, body = mcp_request("tools/call", params, protocol, "@id@@@@@@")
            headers |= open_session(server.http, bearer()) if protocol == HANDSHAKE else bearer()
            self._template = raw_request("/mcp", headers, body)

    def _next_request(self):
        """IDs differ, since calls in one session overlap."""
        number = b"%09d" % next(_numbers)
        request = self._template.replace(b"@id@@@@@@", number)
        return request.replace(b"@order@@@", number) if self._is_miss else request

    def _check(self, body):
        """The upstream numbers its runs, so a hit repeats the last number and a miss does not."""
        last, self._last_run = self._last_run, re.search(rb"run \d+ of", body)[0]
        return len(body) >= self._size and (last is None or (last != self._last_run) == self._is_miss)

    async def warm_up(self):
        await load(self._server.url, self._next_request, self._check, 1, SLICE)

    async def run(self, in_flight):
        before = sum(self._server.process.cpu_times()[:2])
        rate, latencies = await load(self._server.url, self._next_request, self._check, in_flight, SLICE)
        self.cpu_seconds += sum(self._server.process.cpu_times()[:2]) - before
        self.rates.append(rate)
        self.latencies += latencies

    def figures(self):
        p99 = statistics.quantiles(self.latencies, n=100, method="inclusive")[-1]
        return statistics.median(self.rates), p99 * 1000, self.cpu_seconds / len(self.latencies) * 1e6


async def measure(servers, protocol, case, size, in_flight):
    contenders = {name: Contender(name, server, protocol, case, size) for name, server in servers.items()}
    for contender in contenders.values():
        await contender.warm_up()
    for _, contender in itertools.product(range(ROUNDS), contenders.values()):
        await contender.run(in_flight)
    return {name: contender.figures() for name, contender in contenders.items()}


async def rows(ours, fastmcp, bare):
    cases, table = [("REST", "hit"), *itertools.product((MODERN, HANDSHAKE), ("hit", "miss"))], []
    for (protocol, case), (size, in_flight) in itertools.product(cases, LOADS):
        peer, server = ("bare uvicorn", bare) if protocol == "REST" else ("FastMCP", fastmcp)
        measured = await measure(ours | {peer: server}, protocol, case, SIZES[size], in_flight)
        for store in ours:
            beside = [peer, *measured[peer], measured[store][0] / measured[peer][0]]
            table.append([f"{protocol} {case}", size, in_flight, store, *measured[store], *beside])
    return table


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "upstream.py").write_text(UPSTREAM)
        redis = stack.enter_context(Server())
        ours = {}
        for name, store in {"SQLite": "sqlite:///state.db", "Redis": redis.url}.items():
            (folder / f"{name}.toml").write_text(f'store = "{store}"{CONFIG}{jwt_table()}')
            ours[name] = stack.enter_context(
                serve("-c", folder / f"{name}.toml", env={"FRESHCALL_SECRET": SECRET})
            )
        peers = [stack.enter_context(Program("-c", source + _RUN, cwd=folder)) for source in (FASTMCP, BARE)]
        figures = ["calls/s", "p99 ms", "CPU µs"]
        header = ["Call", "Result", "In flight", "Store", *figures, "Beside", *figures, "Ratio of calls/s"]
        print_table(header, uvloop.run(rows(ours, *peers)))


if __name__ == "__main__":
    main()
