"""The proxy's standard streams, byte for byte, and how it starts."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.mcp.support import FRESHCALL, HANDSHAKE, HELLO, POLICIES, SCRIPTED, UPSTREAM, line

ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
APP = """
from freshcall import Gateway
print("loading")
gateway = Gateway("app", "memory://")

@gateway.read(ttl=60)
def stock(sku: str, boxes: int = 1) -> dict:
    "How many are left."
    print("looking")
    return {"sku": sku, "left": 3 * boxes}

@gateway.write(permissions=["admin"])
def wipe(): ...
"""


@pytest.fixture
def start(project):
    processes = []

    def start(*arguments):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command = [*FRESHCALL, "proxy", *arguments]
        processes.append(
            subprocess.Popen(command, cwd=project.folder, env=os.environ | project.env, **streams)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.terminate()
        process.communicate()


def exchange(process, text):
    process.stdin.write(text)
    return json.loads(process.stdout.readline())


@pytest.mark.parametrize("meta", [{}, ENVELOPE], ids=["2025", "2026"])
def test_the_transport_and_the_sdk_give_the_same_replies(project, start, meta):
    project.configure(project.upstream(), POLICIES)
    proxy = start()
    exchange(proxy, line("server/discover", {"_meta": meta}, id=0) if meta else HANDSHAKE)
    call = {"name": "read_note", "arguments": {"key": "é"}, "_meta": meta}
    exchange(proxy, line("tools/call", call, id=1))

    other_revision = {} if meta else ENVELOPE
    changes = [
        {},
        {"_meta": {**meta, "progressToken": 5}},
        {"_meta": {**meta, "progressToken": []}},
        {"_meta": {**meta, "io.modelcontextprotocol/protocolVersion": "2099-01-01"}},
        {"_meta": {**meta, "io.modelcontextprotocol/clientCapabilities": 7}},
        {"_meta": other_revision},
        {"_meta": None},
        {"arguments": []},
        {"name": "missing"},
    ]
    for change in changes:
        for identifier in (7, 'a"b'):
            direct = exchange(proxy, line("tools/call", call | change, id=identifier))
            # Only the SDK takes a request with a field that it does not know.
            by_sdk = exchange(proxy, line("tools/call", call | change | {"unknown": 1}, id=identifier))
            assert direct == by_sdk and direct["id"] == identifier
            assert change or direct["result"]["_meta"]["freshcall/result"]["status"] == "hit"

    # Hits overtake what waits for the SDK, which shows that they do take the short way.
    first = exchange(
        proxy, line("tools/list", {"_meta": meta}, id="slow") + line("tools/call", call, id="quick")
    )
    assert first["id"] == "quick"


def test_a_late_client_still_gets_its_questions_and_cannot_switch_revisions(project, start):
    project.configure(project.upstream())
    proxy = start()
    while not project.events("start"):
        assert exchange(proxy, line("ping", id=1))["result"] == {}
    hello = HELLO | {"capabilities": {"elicitation": {}}}
    exchange(proxy, line("initialize", hello, id=2) + line("notifications/initialized"))
    question = exchange(proxy, line("tools/call", {"name": "greet"}, id=3))
    answer = {
        "jsonrpc": "2.0",
        "id": question["id"],
        "result": {"action": "accept", "content": {"name": "Ann"}},
    }
    assert exchange(proxy, json.dumps(answer) + "\n")["result"]["content"][0]["text"] == "Hello Ann"
    assert exchange(proxy, line("tools/list", {"_meta": ENVELOPE}, id=4))["error"]["code"] == -32600


def test_bad_lines_and_large_ones_do_not_end_the_session(project, start):
    project.configure(project.upstream(), POLICIES)
    proxy = start()
    exchange(proxy, "\r\nnot json\n" + HANDSHAKE.replace("\n", "\r\n"))
    assert exchange(proxy, '{"jsonrpc": "2.0", "id": 1, "method": 5}\n')["error"]["code"] == -32600
    deep = line("tools/call", {"name": "echo", "arguments": {"tags": "DEEP"}}, id=2)
    assert "error" in exchange(proxy, deep.replace('"DEEP"', "[" * 5000 + "]" * 5000))
    arguments = {"key": "large", "text": "é" * 3_000_000}
    exchange(proxy, line("tools/call", {"name": "write_note", "arguments": arguments}, id=3))
    for _ in range(2):
        read = exchange(proxy, line("tools/call", {"name": "read_note", "arguments": {"key": "large"}}, id=4))
        assert read["result"]["structuredContent"] == arguments


def test_a_terminated_proxy_records_its_write_and_leaves_no_upstream(project, start):
    project.configure(project.upstream(), POLICIES)
    proxy = start()
    exchange(proxy, HANDSHAKE)
    write = {"name": "write_note", "arguments": {"key": "a", "text": "b", "then": "hang"}}
    proxy.stdin.write(line("tools/call", write | {"_meta": {"freshcall/operation_id": "op"}}, id=1))
    while not project.events("write_note"):
        exchange(proxy, line("ping", id=2))
    proxy.terminate()
    assert proxy.wait(30) == 128 + signal.SIGTERM
    for started in project.events("start"):
        with pytest.raises(ProcessLookupError):
            os.kill(started["pid"], 0)
    again = project.run(
        "call", "write_note", "--args", json.dumps(write["arguments"]), "--operation-id", "op"
    )
    assert (again.returncode, json.loads(again.stdout)["error"]["code"]) == (4, "outcome_unknown")


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_python_tools_are_served_and_their_prints_miss_the_protocol(project, source):
    (project.folder / "tools.py").write_text(APP)
    requests = project.folder / "requests"
    call = {"name": "stock", "arguments": {"sku": "k", "boxes": 2}}
    requests.write_text(HANDSHAKE + line("tools/list", id=1) + line("tools/call", call, id=2))
    with requests.open() as file:
        given = {"stdin": file} if source == "file" else {"input": file.read()}
        command = [*FRESHCALL, "proxy", "--app", "tools:gateway"]
        done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, **given)
    replies = {reply["id"]: reply["result"] for reply in map(json.loads, done.stdout.splitlines())}
    assert [(tool["name"], tool["description"]) for tool in replies[1]["tools"]] == [
        ("stock", "How many are left.")
    ]
    assert replies[2]["structuredContent"] == {"sku": "k", "left": 6}
    assert done.stderr.split() == ["loading", "looking"]


def test_without_a_file_it_says_which_tools_it_reuses(project):
    done = project.run("proxy", "--ttl", "1m", "--tool", "write_*", "--", sys.executable, UPSTREAM, "2026")
    reused, local, unmatched = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (0, "")
    assert "for 60 s" in reused and "read_note" in reused and "write_note" not in reused
    assert "read_local" in local and "read_local" not in reused
    assert "'write_*' names no tool" in unmatched


def test_without_a_file_a_call_can_be_given_a_timeout(project):
    project.scripted(["silent"])
    command = ("proxy", "--ttl", "5", "--timeout", "0.1s", "--", sys.executable, SCRIPTED, "notes.json")
    done = project.run(*command, stdin=HANDSHAKE + line("tools/call", {"name": "silent"}, id=1))
    result = json.loads(done.stdout.splitlines()[-1])["result"]
    assert result["isError"] and "0.1 s" in result["content"][0]["text"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (
            POLICIES.replace("{key}", "{kee}"),
            "read_note: depends_on: in 'note:{kee}': the tool has no argument 'kee'",
        ),
        (
            POLICIES.replace("write_note", "write_notes"),
            "write_notes: the upstream has no such tool; did you mean",
        ),
        (None, "also has a tool 'echo'; give one of them a prefix"),
    ],
)
def test_a_mistake_that_only_the_tools_reveal_fails_at_start(project, more, message):
    project.configure(project.upstream(), more or project.upstream(name="files"))
    done = project.run("proxy")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and str(project.config) in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (
            ["--ttl", "5", "--", "no-such-program"],
            1,
            "'no-such-program' could not be started",
        ),
        (["--ttl", "5", "--", sys.executable, "-c", "pass"], 1, "closed the connection before it answered"),
        (["--ttl", "soon", "--", "server"], 2, "--ttl: 'soon' is not a duration"),
        (["--", "server"], 2, "--ttl 60 -- COMMAND"),
    ],
)
def test_a_proxy_that_cannot_start_says_why_in_one_line(project, arguments, code, message):
    done = project.run("proxy", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (code, "", 1)
    assert message in done.stderr
