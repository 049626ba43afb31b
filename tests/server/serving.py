"""Real servers on loopback, for tests and benchmarks: an application on a thread, or a program."""

import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import httpx2
import jwt
import psutil
import uvicorn
from mcp.client.client import Client
from mcp.client.streamable_http import streamable_http_client

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
JWT = {"issuer": "https://id.example", "audience": "https://tools.example/mcp", "secret": "k" * 64}
MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
MODES = {MODERN: MODERN, HANDSHAKE: "legacy"}


def token(user="ann", tenant="acme", scope="", key=JWT["secret"], algorithm="HS256", kid=None, **claims):
    usual = {"iss": JWT["issuer"], "aud": JWT["audience"], "exp": int(time.time()) + 3600}
    claims = {**usual, "sub": user, "tenant": tenant, "scope": scope, **claims}
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(present, key and jwt.Key.load(key, algorithm), algorithm, {"kid": kid} if kid else None)


def bearer(*identity, **claims):
    return {"Authorization": f"Bearer {token(*identity, **claims)}"}


def api_key(key, **fields):
    return {"sha256": hashlib.sha256(key.encode()).hexdigest(), **fields}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if found := condition():
                return found
        time.sleep(0.02)
    raise TimeoutError(f"still false after {seconds} s")


def http_client(url, headers=None):
    return httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False)


@contextmanager
def on_thread(app):
    """Gives an HTTP client for the application, whose `url` is the server's."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = {"log_config": None, "ws": "none", "timeout_graceful_shutdown": 5, "proxy_headers": False}
        server = uvicorn.Server(uvicorn.Config(app, **settings))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            assert eventually(lambda: server.started or not thread.is_alive()) and server.started
            with http_client(url) as http:
                http.url = url
                yield http
        finally:
            server.should_exit = True
            thread.join()


class Program:
    """A Python program that prints its URL. Leaving the block kills it and its children."""

    def __init__(self, *arguments, env=None, cwd=ROOT):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self.process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def __enter__(self):
        try:
            self.url = eventually(lambda: self._running() and re.search(r"http://[\d.]+:\d+", self.output))[0]
            self.http = http_client(self.url)
            eventually(lambda: self._running() and self.http.get("/readyz").status_code != 503)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _running(self):
        assert self.process.poll() is None, self.output
        return True

    def __exit__(self, *details):
        with suppress(psutil.NoSuchProcess):
            for process in [*self.process.children(recursive=True), self.process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()
        self._log.close()


def serve(*options, **settings):
    return Program("-m", "freshcall", "serve", "--port", "0", *options, **settings)


def jwt_table():
    return "[server.jwt]\n" + "".join(f'{name} = "{value}"\n' for name, value in JWT.items())


@asynccontextmanager
async def mcp_client(url, headers=None, version=MODERN, **options):
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        transport = streamable_http_client(f"{url}/mcp", http_client=http)
        async with Client(transport, mode=MODES[version], cache=None, **options) as client:
            yield client


def mcp_request(method, params=None, version=MODERN, request_id=1):
    """The headers and the body of one request, for where the SDK's client would hide what is sent."""
    params = dict(params or {})
    headers = {
        "accept": "application/json, text/event-stream",
        "content-type": "application/json",
        "mcp-protocol-version": version,
    }
    if version == MODERN:
        envelope = {"protocolVersion": version, "clientCapabilities": {}}
        params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in envelope.items()}
        headers |= {"mcp-method": method} | ({"mcp-name": params["name"]} if "name" in params else {})
    return headers, {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def open_session(http, credentials, capabilities=None):
    """The headers of a 2025 session's requests."""
    offer = {"protocolVersion": HANDSHAKE, "capabilities": capabilities or {}}
    offer["clientInfo"] = {"name": "test", "version": "1"}
    headers, body = mcp_request("initialize", offer, HANDSHAKE)
    response = http.post("/mcp", headers=headers | credentials, json=body).raise_for_status()
    headers |= credentials | {"mcp-session-id": response.headers["mcp-session-id"]}
    http.post("/mcp", headers=headers, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
    return headers


def message_in(response):
    """The last JSON-RPC message of a response, be it JSON or a stream of events."""
    if response.headers["content-type"].startswith("text/event-stream"):
        return json.loads(re.findall(r"^data: (.+)$", response.text, re.MULTILINE)[-1])
    return response.json()
