"""The framing of messages, and the child processes at the other end."""

import asyncio
import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from freshcall.gateway.config import UpstreamConfig
from freshcall.mcp import channel, child, remote
from freshcall.mcp.errors import UpstreamUnreachable
from freshcall.mcp.peer import Peer
from freshcall.mcp.upstream import Upstream
from tests.mcp.support import UPSTREAM


async def echo(message):
    return message.params


@given(st.lists(st.text(), max_size=5), st.integers(1, 50), st.binary(), st.sampled_from([b"\n", b"\r\n"]))
def test_each_request_is_answered_however_the_bytes_arrive(texts, chunk, noise, ending):
    requests = [
        {"jsonrpc": "2.0", "id": n, "method": "echo", "params": {"text": text}}
        for n, text in enumerate(texts)
    ]
    data = ending.join([noise, *(json.dumps(request, ensure_ascii=False).encode() for request in requests)])
    written = []

    async def converse():
        peer = Peer(written.append, echo)
        for start in range(0, len(data), chunk):
            peer.receive(data[start : start + chunk])
        peer.end()
        await asyncio.gather(*peer.handling)

    asyncio.run(converse())
    assert [json.loads(reply)["result"]["text"] for reply in written] == texts


@pytest.mark.anyio
@pytest.mark.parametrize("result", [b'{"number": NaN}', b"[]"])
async def test_a_malformed_answer_fails_its_request_at_once(result):
    peer = Peer(len, echo)
    request = asyncio.create_task(peer.send_raw_request("ask", {}))
    await asyncio.sleep(0)
    peer.receive(b'{"jsonrpc": "2.0", "id": 1, "result": %b}\n' % result)
    with pytest.raises(MCPError, match="malformed"):
        await request


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("start", "sent", "text"),
    [
        (b"", rb"\ud83d\ude00 \ud83d", "😀 \ufffd"),
        (b"", b"caf\xe9", "caf\ufffd"),
        (b"\xef\xbb\xbf", b"a", "a"),
    ],
)
async def test_broken_text_is_mended(start, sent, text):
    peer = Peer(len, echo)
    request = asyncio.create_task(peer.send_raw_request("ask", {}))
    await asyncio.sleep(0)
    peer.receive(start + b'{"jsonrpc": "2.0", "id": 1, "result": {"text": "%b"}}\n' % sent)
    assert await request == {"text": text}


@pytest.mark.anyio
async def test_a_child_that_ignores_the_end_of_input_and_sigterm_is_killed(monkeypatch):
    monkeypatch.setattr(child, "_TIME_TO_EXIT", 0.2)
    code = (
        "import json, os, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); input(); "
        "print(json.dumps({'jsonrpc': '2.0', 'id': '1', 'result': {'pid': os.getpid()}}), flush=True); "
        "time.sleep(99)"
    )
    async with child.run_child(UpstreamConfig(command=(sys.executable, "-c", code)), echo) as peer:
        pid = (await peer.send_raw_request("pid", {}))["pid"]
        unanswered = asyncio.create_task(peer.send_raw_request("more", {}))
    with pytest.raises(ConnectionClosedError):
        await unanswered
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.anyio
async def test_the_way_that_windows_takes_to_a_child(project, monkeypatch):
    monkeypatch.setattr(channel, "OWN_PIPES", False)
    settings = UpstreamConfig(command=(sys.executable, UPSTREAM, "2026"), env=project.env)
    assert "read_note" in (await remote.look_at(Upstream("notes", settings))).tools
    with pytest.raises(UpstreamUnreachable, match="could not be started"):
        await remote.look_at(Upstream("gone", UpstreamConfig(command=("no-such-program",))))
