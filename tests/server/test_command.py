"""`freshcall serve` as a user runs it."""

import os
import re
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshcall import Gateway
from freshcall.core.errors import ConfigError
from freshcall.server.hosts import check_loopback
from freshcall.server.settings import parse_settings
from tests.server.registers import call, config_in, journal, over_http
from tests.server.serving import (
    HANDSHAKE,
    MODERN,
    ROOT,
    bearer,
    eventually,
    http_client,
    mcp_request,
    message_in,
    open_session,
    serve,
)

ANN = bearer()
TOOLS = """
import os
from freshcall import Gateway

gateway = Gateway("shop", "sqlite:///state.db")

@gateway.write(changes=[])
def worker() -> int:
    return os.getpid()
"""


def run(*options, cwd=None):
    command = [sys.executable, "-m", "freshcall", "serve", *map(str, options)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=cwd)


def test_python_tools_on_two_workers_with_a_new_key(tmp_path):
    printed = run("--new-key").stdout
    key = {"Authorization": "Bearer " + re.search(r"fck_\S+", printed)[0]}
    (tmp_path / "server.toml").write_text(printed[printed.index("[server") :])
    (tmp_path / "tools.py").write_text(TOOLS)
    with serve("--app", "tools:gateway", "--config", "server.toml", "--workers", 2, cwd=tmp_path) as server:
        assert server.url.startswith("http://127.0.0.1:")
        session, workers = open_session(server.http, key), set()
        _, body = mcp_request("tools/call", {"name": "worker"}, HANDSHAKE)

        def both_served_the_session():
            with http_client(server.url) as http:
                reply = message_in(http.post("/mcp", headers=session, json=body))
            workers.add(reply["result"]["content"][0]["text"])
            return len(workers) == 2

        eventually(both_served_the_session)
        server.process.terminate()
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(
    ("config", "options", "status", "message"),
    [
        ("", [], 2, "--no-auth"),
        ("", ["--no-auth", "--workers", "2"], 2, "memory://"),
        (
            "[upstreams.a]\ncommand = ['no-such-program']",
            ["--no-auth", "--port", "0"],
            1,
            "could not be started",
        ),
    ],
)
def test_a_start_that_cannot_work_says_why(tmp_path, config, options, status, message):
    (tmp_path / "freshcall.toml").write_text(f'store = "memory://"\n{config}')
    ended = run(*options, cwd=tmp_path)
    assert (ended.returncode, message in ended.stderr, "Traceback" in ended.stderr) == (status, True, False)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_without_authentication_it_listens_only_on_loopback(host):
    check_loopback("127.0.0.1")
    with pytest.raises(ConfigError, match="only this machine"):
        check_loopback(host)


def test_a_port_in_use_says_so(tmp_path):
    (tmp_path / "freshcall.toml").write_text('store = "memory://"')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in run("--no-auth", "--port", taken.getsockname()[1], cwd=tmp_path).stderr


def test_shutdown_answers_running_writes_and_does_not_wait_for_streams(tmp_path):
    def put(name):
        return {"name": "put", "arguments": {"key": name, "value": name, "seconds": 2}}

    with over_http(tmp_path) as upstream, ThreadPoolExecutor(8) as pool:
        config = config_in(tmp_path, upstream.url, server='[server]\nshutdown_timeout = "10m"')
        with serve("--config", config) as server:
            http, session = server.http, open_session(server.http, ANN)
            listen = mcp_request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            modern, old = (
                mcp_request("tools/call", put(version), version) for version in (MODERN, HANDSHAKE)
            )
            with (
                http.stream("GET", "/mcp", headers=session) as stream,
                http.stream("POST", "/mcp", headers=listen[0] | ANN, json=listen[1]) as listening,
            ):
                rest = pool.submit(call, http, ANN, "put", **put("rest")["arguments"])
                writes = [
                    pool.submit(http.post, "/mcp", headers=modern[0] | ANN, json=modern[1]),
                    pool.submit(http.post, "/mcp", headers=session, json=old[1]),
                ]
                eventually(lambda: len(journal(tmp_path)) == 3)
                server.process.terminate()
                server.process.wait(60)
                stream.read(), listening.read()
            assert rest.result().json()["status"] == "executed"
            for write in writes:
                assert (
                    message_in(write.result())["result"]["_meta"]["freshcall/result"]["status"] == "executed"
                )
            assert server.output.count("\n") == 1, server.output


def test_a_write_that_outlasts_the_shutdown_is_recorded_as_unknown(tmp_path):
    config = config_in(tmp_path, store="sqlite:///state.db", server='[server]\nshutdown_timeout = "1s"')
    with serve("--config", config) as server, ThreadPoolExecutor() as pool:
        pool.submit(call, server.http, ANN, "put", "op-1", key="k", value="v", seconds=600)
        eventually(lambda: journal(tmp_path))
        upstreams = server.process.children()
        server.process.terminate()
        server.process.wait(60)
        assert upstreams and not any(each.is_running() for each in upstreams)
    with Gateway.from_config(config) as gateway:
        operation = gateway.operations.get("op-1")
    assert (operation.state, operation.outcome) == ("unknown", "cancelled")


def test_the_settings_in_the_docs_are_valid(monkeypatch):
    monkeypatch.setenv("REPORTS_KEY_HASH", "0" * 64)
    pages = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("server.md", "deployment.md"))
    tables = [tomllib.loads(os.path.expandvars(it)) for it in re.findall(r"(?s)```toml\n(.*?)```", pages)]
    settings = [parse_settings(table["server"]) for table in tables if "server" in table]
    assert [bool(each.jwt) for each in settings] == [True, True]
