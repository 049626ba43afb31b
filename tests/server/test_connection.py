"""What `freshcall serve` does with the bytes of a connection, and with faults that nobody planned for."""

import json
import re
import socket
from http.client import HTTPResponse

import pytest

from tests.server.serving import bearer, jwt_table, mcp_request, serve

TOOLS = """
from freshcall import Gateway

def authorize(caller, tool, arguments):
    if arguments.get("only") == "hunter2":
        raise RuntimeError("no record of hunter2")
    return True

gateway = Gateway("shop", "memory://", authorize=authorize)

@gateway.write(changes=[])
async def purge(only: str = "everything") -> str:
    return only

@gateway.read(ttl=60)
async def look(only: str) -> str:
    return only
"""
CREDENTIAL = f"Authorization: {bearer()['Authorization']}"
JAVA = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQAAP__"]
BODY = b'{"only": "tmp"}'
FRAMINGS = [
    (f"Content-Length: {len(BODY)}", BODY),
    ("Transfer-Encoding: chunked", b"f\r\n%b\r\n0\r\n\r\n" % BODY),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connection")
    (folder / "tools.py").write_text(TOOLS)
    (folder / "server.toml").write_text(jwt_table())
    with serve("--app", "tools:gateway", "--config", "server.toml", cwd=folder) as running:
        yield running


def request(line, *headers, body=b""):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", CREDENTIAL, *headers, "", ""]).encode() + body


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=60)


def answers(server, *requests):
    with connect(server) as connection:
        connection.sendall(b"".join(requests))
        return connection.makefile("rb").read()


@pytest.mark.parametrize(("framing", "body"), FRAMINGS)
def test_an_offer_of_http2_does_not_cost_a_write_its_arguments(server, framing, body):
    offer = request("POST /v1/tools/purge", *JAVA, framing, body=body)
    answered = answers(server, offer, offer, request("GET /healthz", "Connection: close"))
    assert re.findall(rb'"value":"(\w+)"', answered) == [b"tmp", b"tmp"]


@pytest.mark.parametrize(("framing", "body"), FRAMINGS)
def test_a_body_that_was_lost_is_not_taken_for_an_empty_one(server, framing, body):
    offer = request("POST /v1/tools/purge", "Connection: Upgrade", "Upgrade: other", framing, body=body)
    with connect(server) as connection, HTTPResponse(connection) as response:
        connection.sendall(offer)
        response.begin()
        assert json.load(response)["code"] == "bad_body"


def test_a_response_without_a_body_is_not_held_back(server):
    assert server.http.head("/v1/tools", headers=bearer()).status_code == 200
    with connect(server) as connection:
        connection.sendall(request("POST /v1/tools/purge", "Expect: 100-continue", FRAMINGS[0][0]))
        assert connection.recv(100).startswith(b"HTTP/1.1 100")


def test_headers_that_never_end_are_refused_and_a_long_body_is_not(server):
    with connect(server) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: ".ljust((64 << 10) + 1, b"x"))
        assert b"over the limit" in connection.makefile("rb").read()
    long = "x" * (1 << 20)
    assert server.http.post("/v1/tools/purge", json={"only": long}, headers=bearer()).json()["value"] == long


def test_a_hook_that_raises_is_a_problem_and_its_text_stays_out_of_the_log(server):
    response = server.http.post("/v1/tools/look", json={"only": "hunter2"}, headers=bearer())
    assert (response.status_code, response.json()["code"]) == (424, "tool_failed")
    headers, body = mcp_request("tools/call", {"name": "look", "arguments": {"only": "hunter2"}})
    assert server.http.post("/mcp", headers=headers | bearer(), json=body).json()["result"]["isError"]
    assert "hunter2" not in server.output
