"""The stdio proxy against FastMCP's caching proxy, and `freshcall call` against a bare interpreter.

Both proxies front the same server on the official SDK. The client writes raw JSON-RPC, one call at a time.
The floor of a hit is a process that answers with fixed bytes; that of a miss is the server with no proxy.
"""

import itertools
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import freshcall
from benchmarks.shapes import value_of
from benchmarks.timing import apart, hot, print_table

FRESHCALL = str(Path(sysconfig.get_path("scripts")) / "freshcall")
SIZES = {"100 B": 100, "1 KB": 1_000, "50 KB": 50_000, "1 MB": 1_000_000}
CLIENT = {"name": "benchmark", "version": "1"}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT,
}

UPSTREAM = """
import functools, itertools, json
from mcp.server import MCPServer
from mcp_types import CallToolResult, TextContent

server, runs = MCPServer("orders", log_level="ERROR"), itertools.count()

@functools.cache
def load(name):
    with open(name + ".json") as file:
        return json.load(file)

@server.tool()
async def get_order(order_id: str, result: str) -> CallToolResult:
    text, structured = load(result)
    content = [TextContent(text=f"run {next(runs)}: {text}")]
    return CallToolResult(content=content, structured_content=structured)

server.run()
"""
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.middleware.caching import ResponseCachingMiddleware

proxy = create_proxy(StdioTransport(sys.executable, ["upstream.py"]))
proxy.add_middleware(ResponseCachingMiddleware(max_item_size=16 << 20))
proxy.run(show_banner=False, log_level="ERROR")
"""
FIXED_BYTES = """
import functools, json, sys

@functools.cache
def reply(name):
    return open(name + ".json", "rb").read() + b"\\n" if name else b"\\n"

for request in map(json.loads, sys.stdin.buffer):
    if "id" in request:
        sys.stdout.buffer.write(reply(request["params"].get("arguments", {}).get("result")))
        sys.stdout.buffer.flush()
"""
CONFIG = f"""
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
    "fixed bytes": [sys.executable, "-c", FIXED_BYTES],
    "no proxy": [sys.executable, "upstream.py"],
}


class Case(NamedTuple):
    size: str
    shape: str = "long text"
    with_progress: bool = False
    """A new progress token with each call, as most hosts send."""

    def __str__(self):
        return f"{self.size} {self.shape}" + ", progress token" * self.with_progress

    @property
    def result(self):
        return f"{self.size} {self.shape}"

    def write(self, folder):
        value = value_of(self.shape, SIZES[self.size])
        parts = (value, None) if isinstance(value, str) else (json.dumps(value), value)
        (folder / f"{self.result}.json").write_text(json.dumps(parts))


CASES = {
    "2025-11-25": [*map(Case, SIZES), Case("50 KB", "records"), Case("1 KB", with_progress=True)],
    "2026-07-28": [Case("1 KB")],
}

_new_orders = map(str, itertools.count())


class Session:
    def __init__(self, process, revision):
        self._process = process
        self._identifiers = itertools.count()
        self._meta = ENVELOPE if revision == "2026-07-28" else {}
        if not self._meta:
            self._request(
                "initialize", {"protocolVersion": revision, "capabilities": {}, "clientInfo": CLIENT}
            )
            process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        self._request("tools/list", {})

    def get_order(self, order_id, case):
        params = {"name": "get_order", "arguments": {"order_id": order_id, "result": case.result}}
        reply = self._request("tools/call", params, case.with_progress)
        assert len(reply) > SIZES[case.size], reply
        return reply

    def reuses(self, case):
        first, second = (json.loads(self.get_order("A1", case))["result"]["content"][0] for _ in range(2))
        assert first["text"].startswith("run "), first
        return first == second

    def hits(self, case, count):
        for _ in range(count):
            self.get_order("A1", case)

    def misses(self, case, count):
        for _ in range(count):
            self.get_order(next(_new_orders), case)

    def _request(self, method, params, with_progress=False):
        identifier = next(self._identifiers)
        if meta := self._meta | ({"progressToken": identifier} if with_progress else {}):
            params = params | {"_meta": meta}
        request = {"jsonrpc": "2.0", "id": identifier, "method": method, "params": params}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        return self._process.stdout.readline()


def proxy_rows(folder, env, revision):
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1 << 20}
        processes = [
            stack.enter_context(subprocess.Popen(command, cwd=folder, env=env, **pipes))
            for command in SERVERS.values()
        ]
        ours, theirs, fixed, direct = (Session(process, revision) for process in processes)
        for case in CASES[revision]:
            assert [session.reuses(case) for session in (ours, theirs, direct)] == [True, True, False]
            hits = dict(enumerate(partial(session.hits, case) for session in (ours, theirs, fixed)))
            misses = dict(enumerate(partial(session.misses, case) for session in (ours, theirs, direct)))
            timed = {"hit": hot(hits), "hit, 50 ms apart": apart(hits, rounds=15), "miss": hot(misses)}
            for call, times in timed.items():
                yield [revision, str(case), call, *times.values(), times[1] / times[0], times[0] / times[2]]


def call_rows(folder, env):
    """In an environment of its own, since the start-up hooks of developers' tools slow `python -c pass`."""
    builder = venv.EnvBuilder(symlinks=os.name != "nt")
    builder.create(folder / "venv")
    python = builder.ensure_directories(folder / "venv").env_exe
    places = [Path(freshcall.__file__).parents[1], sysconfig.get_path("purelib")]
    env = env | {"PYTHONPATH": os.pathsep.join(map(str, places))}

    def start(command, count):
        for _ in range(count):
            output = subprocess.run([python, *command], cwd=folder, env=env, check=True, capture_output=True)
        return output.stdout

    for size in SIZES:
        arguments = ["--arg", "order_id=A1", "--arg", f"result={Case(size).result}"]
        call = ["-c", "from freshcall.cli.main import main; main()", "call", "get_order", *arguments]
        assert json.loads(start(call, 2))["status"] == "hit"
        contenders = {"call": partial(start, call), "bare": partial(start, ["-c", "pass"])}
        ours, bare = apart(contenders, gap=0, rounds=15).values()
        yield [size, ours / 1000, bare / 1000, ours / bare]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "upstream.py").write_text(UPSTREAM)
        (folder / "freshcall.toml").write_text(CONFIG)
        for case in itertools.chain(*CASES.values()):
            case.write(folder)
        # Installed programs start from bytecode, which the first run writes.
        env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        env["XDG_DATA_HOME"] = name
        header = ["Revision", "Result", "Call", "freshcall µs", "FastMCP µs", "Floor µs"]
        rows = [row for revision in CASES for row in proxy_rows(folder, env, revision)]
        print_table([*header, "Times faster", "Times the floor"], rows)
        print_table(
            ["`freshcall call`, a hit", "ms", "`python -c pass` ms", "Times as long"], call_rows(folder, env)
        )


if __name__ == "__main__":
    main()
