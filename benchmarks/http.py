"""`freshcall serve` against FastMCP's caching proxy and a bare uvicorn application. One worker each.

Both proxies front the same MCP server on stdio, whose result is 1 KB. freshcall checks a JWT on every call;
FastMCP runs without authentication, and answers in JSON, its faster mode.
"""

import itertools
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop

from benchmarks.http_load import load, raw_request
from benchmarks.proxy import CONFIG, UPSTREAM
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

SIZE = 1000
ROUNDS, SLICE = 7, 0.4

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
async def app(scope, receive, send):
    if scope["type"] == "http":
        await receive()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"{SIZE}")]
        await send({{"type": "http.response.start", "status": 200, "headers": headers}})
        await send({{"type": "http.response.body", "body": b"x" * {SIZE}}})
"""

_numbers = itertools.count()


def requests_for(server, protocol, case):
    """A function that gives each next request. IDs differ, since calls in one session overlap."""
    arguments = {"order_id": "@order", "size": SIZE}
    if protocol == "REST":
        template = raw_request("/v1/tools/get_order", bearer(), arguments | {"order_id": "@order@@@"})
    else:
        params = {"name": "get_order", "arguments": arguments | {"order_id": "@order@@@"}}
        headers, body = mcp_request("tools/call", params, protocol, "@id@@@@@@")
        headers |= open_session(server.http, bearer()) if protocol == HANDSHAKE else bearer()
        template = raw_request("/mcp", headers, body)

    def next_request():
        number = b"%09d" % next(_numbers)
        request = template.replace(b"@id@@@@@@", number)
        return request.replace(b"@order@@@", number) if case == "miss" else request

    return next_request


def is_result(body):
    return len(body) >= SIZE and b'"isError":true' not in body


def is_hit(body):
    return b'"status":"hit"' in body


async def measure(servers, protocol, case, in_flight):
    """For each server, the median rate of the rounds and the p99 of all calls, in milliseconds."""
    requests = {name: requests_for(server, protocol, case) for name, server in servers.items()}
    rates, latencies = {name: [] for name in servers}, {name: [] for name in servers}
    for name, server in servers.items():
        await load(server.url, requests[name], is_result, 1, SLICE)
    for _ in range(ROUNDS):
        for name, server in servers.items():
            check = is_hit if case == "hit" and name in ("SQLite", "Redis") else is_result
            rate, times = await load(server.url, requests[name], check, in_flight, SLICE)
            rates[name].append(rate)
            latencies[name] += times
    return {
        name: (statistics.median(rates[name]), statistics.quantiles(latencies[name], n=100)[-1] * 1000)
        for name in servers
    }


async def rows(ours, fastmcp, bare):
    cases = [("REST", "hit"), *itertools.product((MODERN, HANDSHAKE), ("hit", "miss"))]
    for (protocol, case), in_flight in itertools.product(cases, (1, 16)):
        peer, server = ("bare uvicorn", bare) if protocol == "REST" else ("FastMCP", fastmcp)
        measured = await measure(ours | {peer: server}, protocol, case, in_flight)
        for store in ours:
            ratio = measured[store][0] / measured[peer][0]
            yield [f"{protocol} {case}", in_flight, store, *measured[store], peer, *measured[peer], ratio]


async def collected(each):
    return [row async for row in each]


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "upstream.py").write_text(UPSTREAM)
        redis = stack.enter_context(Server())
        ours = {}
        for name, store in {"SQLite": "sqlite:///state.db", "Redis": redis.url}.items():
            (folder / f"{name}.toml").write_text(CONFIG.replace("sqlite:///state.db", store) + jwt_table())
            ours[name] = stack.enter_context(
                serve("-c", folder / f"{name}.toml", env={"FRESHCALL_SECRET": SECRET})
            )
        peers = [stack.enter_context(Program("-c", source + _RUN, cwd=folder)) for source in (FASTMCP, BARE)]
        header = ["Call", "In flight", "Store", "calls/s", "p99 ms", "Beside", "calls/s", "p99 ms", "Ratio"]
        print_table(header, uvloop.run(collected(rows(ours, *peers))))


if __name__ == "__main__":
    main()
