"""The stdio proxy against FastMCP's caching proxy, and `freshcall call` against a bare interpreter.

Both proxies front the same server on the official SDK. The client writes raw JSON-RPC, one call at a time.
"""

import itertools
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.timing import apart, hot, print_table

FRESHCALL = str(Path(sysconfig.get_path("scripts")) / "freshcall")
SIZES = {"1 KB": 1_000, "50 KB": 50_000}
CLIENT = {"name": "benchmark", "version": "1"}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT,
}

UPSTREAM = """
import itertools
from mcp.server import MCPServer

server, runs = MCPServer("orders", log_level="ERROR"), itertools.count()

@server.tool(structured_output=False)
async def get_order(order_id: str, size: int) -> str:
    return f"run {next(runs)} of {order_id}: ".ljust(size, "x")

server.run()
"""
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.middleware.caching import ResponseCachingMiddleware

proxy = create_proxy(StdioTransport(sys.executable, ["upstream.py"]))
proxy.add_middleware(ResponseCachingMiddleware())
proxy.run(show_banner=False, log_level="ERROR")
"""
CONFIG = f"""
store = "sqlite:///state.db"

[upstreams.orders]
command = {json.dumps([sys.executable, "upstream.py"])}

[upstreams.orders.tools.get_order]
kind = "read"
ttl = "1h"
depends_on = ["order:{{order_id}}"]
"""
SERVERS = {
    "freshcall": [FRESHCALL, "proxy"],
    "FastMCP": [sys.executable, "-c", FASTMCP],
    "no proxy": [sys.executable, "upstream.py"],
}

_new_orders = map(str, itertools.count())


class Session:
    def __init__(self, process, revision):
        self._process = process
        self._identifiers = itertools.count()
        self._meta = {"_meta": ENVELOPE} if revision == "2026-07-28" else {}
        if not self._meta:
            self._request(
                "initialize", {"protocolVersion": revision, "capabilities": {}, "clientInfo": CLIENT}
            )
            process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        self._request("tools/list", {})

    def get_order(self, order_id, size):
        reply = self._request(
            "tools/call", {"name": "get_order", "arguments": {"order_id": order_id, "size": size}}
        )
        assert len(reply) > size, reply
        return reply

    def reuses(self, size):
        first, second = (json.loads(self.get_order("A1", size))["result"]["content"][0] for _ in range(2))
        return first == second

    def hits(self, size, count):
        for _ in range(count):
            self.get_order("A1", size)

    def misses(self, size, count):
        for _ in range(count):
            self.get_order(next(_new_orders), size)

    def _request(self, method, params):
        request = {
            "jsonrpc": "2.0",
            "id": next(self._identifiers),
            "method": method,
            "params": params | self._meta,
        }
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        return self._process.stdout.readline()


def proxy_rows(folder, revision):
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": folder, "bufsize": 1 << 16}
        sessions = {
            name: Session(stack.enter_context(subprocess.Popen(command, **pipes)), revision)
            for name, command in SERVERS.items()
        }
        for label, size in SIZES.items():
            assert [session.reuses(size) for session in sessions.values()] == [True, True, False]
            hits = {name: partial(session.hits, size) for name, session in sessions.items()}
            misses = {name: partial(session.misses, size) for name, session in sessions.items()}
            for case, times in (("hit", hot(hits)), ("hit, 50 ms apart", apart(hits)), ("miss", hot(misses))):
                ours, theirs, direct = times.values()
                yield [
                    revision,
                    f"{label} {case}",
                    ours,
                    1e6 / ours,
                    theirs,
                    1e6 / theirs,
                    theirs / ours,
                    direct,
                ]


def call_row(folder):
    # Installed programs start from bytecode, which the first run writes.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def start(command, count):
        for _ in range(count):
            output = subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True).stdout
        return output

    call = [FRESHCALL, "call", "get_order", "--arg", "order_id=A1", "--arg", "size=1000"]
    assert json.loads(start(call, 2))["status"] == "hit"
    contenders = {"call": partial(start, call), "bare": partial(start, [sys.executable, "-c", "pass"])}
    ours, bare = apart(contenders, gap=0).values()
    return ["freshcall call, 1 KB hit", ours / 1000, bare / 1000, ours / bare]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "upstream.py").write_text(UPSTREAM)
        (folder / "freshcall.toml").write_text(CONFIG)
        header = [
            "Revision",
            "Call",
            "freshcall µs",
            "calls/s",
            "FastMCP µs",
            "calls/s",
            "Times faster",
            "No proxy µs",
        ]
        print_table(
            header, [row for revision in ("2025-11-25", "2026-07-28") for row in proxy_rows(folder, revision)]
        )
        print_table(["Command", "ms", "`python -c pass` ms", "Times as long"], [call_row(folder)])


if __name__ == "__main__":
    main()
