import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import mcp_types as types
from mcp import Client, StdioServerParameters

UPSTREAM = str(Path(__file__).with_name("upstream.py"))
SCRIPTED = str(Path(__file__).with_name("scripted.py"))
FRESHCALL = [sys.executable, "-m", "freshcall"]
MODES = {"2025": "legacy", "2026": "auto"}

POLICIES = """
[upstreams.notes.tools.read_note]
kind = "read"
ttl = "10m"
depends_on = ["note:{key}"]

[upstreams.notes.tools.write_note]
kind = "write"
changes = ["note:{key}"]
"""


def line(method, params=None, **identifier):
    return json.dumps({"jsonrpc": "2.0", **identifier, "method": method, "params": params or {}}) + "\n"


HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
HANDSHAKE = line("initialize", HELLO, id=0) + line("notifications/initialized")


def reads(*names):
    return "".join(f'[upstreams.notes.tools.{name}]\nkind = "read"\nttl = "10m"\n' for name in names)


class Project:
    """A folder with a config, a store and the journal of the test upstream."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "freshcall.toml"
        self.journal = folder / "journal"
        self.journal.touch()
        self.env = {"XDG_DATA_HOME": str(folder / "data"), "JOURNAL": str(self.journal)}

    def upstream(self, revision="2025", name="notes"):
        return (
            f"[upstreams.{name}]\ncommand = {json.dumps([sys.executable, UPSTREAM, revision])}\n"
            f'env = {{ JOURNAL = "${{JOURNAL}}", LABEL = "{name}", TOKEN = "${{TOKEN:-}}" }}\n'
        )

    def scripted(self, tools, results=None, name="notes"):
        """Also changes what a running one says."""
        script, draft = self.folder / f"{name}.json", self.folder / "draft"
        tools = [{"name": tool} if isinstance(tool, str) else tool for tool in tools]
        draft.write_text(json.dumps({"tools": tools, "results": results or {}}))
        draft.replace(script)
        return f"[upstreams.{name}]\ncommand = {json.dumps([sys.executable, SCRIPTED, str(script)])}\n"

    def configure(self, *parts):
        self.config.write_text('name = "test"\nstore = "sqlite:///state.db"\n' + "\n".join(parts))
        return self

    def client(self, revision="2025", *arguments, env=None, **options):
        program, *rest = [*FRESHCALL, "proxy", *arguments]
        proxy = StdioServerParameters(command=program, args=rest, env=self.env | (env or {}), cwd=self.folder)
        return Client(proxy, mode=MODES[revision], cache=None, read_timeout_seconds=60, **options)

    def run(self, *arguments, env=None, stdin="", program=FRESHCALL):
        env = {**os.environ, **self.env, **(env or {})}
        return subprocess.run(
            [*program, *arguments],
            cwd=self.folder,
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=90,
        )

    def events(self, name):
        every = map(json.loads, self.journal.read_text().splitlines())
        return [event for event in every if event["event"] == name]

    @contextmanager
    def http_upstream(self, revision, port=None):
        port = port or free_port()
        process = subprocess.Popen([sys.executable, UPSTREAM, revision, str(port)], env=os.environ | self.env)
        try:
            deadline = time.monotonic() + 60
            while not _is_listening(port):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()
            process.wait()


class Person:
    """The client's side: answers what the proxy asks, and notes what it says."""

    def __init__(self):
        self.action, self.name, self.root = "accept", "Ann", "file:///one"
        self.asked, self.notices, self.logs = [], [], []

    def callbacks(self, *, roots=False):
        return {
            "elicitation_callback": self._elicit,
            "sampling_callback": self._sample,
            "list_roots_callback": self._roots if roots else None,
            "logging_callback": self._log,
            "message_handler": self._hear,
        }

    async def _elicit(self, context, params):
        self.asked.append(params.message)
        return types.ElicitResult(
            action=self.action, content={"name": self.name} if self.action == "accept" else None
        )

    async def _sample(self, context, params):
        return types.CreateMessageResult(
            role="assistant", model="scripted", content=types.TextContent(text="Short.")
        )

    async def _roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri=self.root)])

    async def _log(self, params):
        self.logs.append(params.data)

    async def _hear(self, message):
        self.notices.append(getattr(message, "method", message))


def status(result):
    return result.meta["freshcall/result"]["status"]


def refusal(result):
    assert result.is_error
    return result.meta["freshcall/refusal"]["code"]


def said(result):
    return result.content[0].text


def operation(identifier):
    return {"freshcall/operation_id": identifier}


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
