"""Who shares entries with whom."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from freshcall.gateway.config import Config, UpstreamConfig
from freshcall.mcp.upstream import Upstream, local_caller
from tests.mcp.support import UPSTREAM, Person, reads, said, status

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning"),
]

WITHOUT_A_FILE = ("--ttl", "10m", "--", sys.executable, UPSTREAM, "2025")


async def test_two_tokens_share_no_entries_yet_see_each_others_writes(project):
    def proxy(token):
        return project.client("2025", *WITHOUT_A_FILE, env={"TOKEN": token, "FRESHCALL_MODE": "on"})

    async def read(client):
        result = await client.call_tool("read_note", {"key": "a"})
        return status(result), result.structured_content["text"]

    async with proxy("one") as one, proxy("two") as two, proxy("one") as one_again:
        assert [await read(client) for client in (one, two, one_again)] == [
            ("miss", None),
            ("miss", None),
            ("hit", None),
        ]
        await two.call_tool("write_note", {"key": "a", "text": "new"})
        assert await read(one) == ("miss", "new")

        env = json.loads(said(await two.call_tool("surroundings")))["env"]
        assert env["TOKEN"] == "two" and "FRESHCALL_MODE" not in env
        # Local data is not reused, and reading it outdates nothing.
        assert [status(await one.call_tool("read_local")) == "hit" for _ in range(2)] == [False, False]
        assert await read(one) == ("hit", "new")


@pytest.mark.parametrize(
    ("ours", "theirs"), [("2025", "2025"), ("2025", "2026"), ("2026", "2025"), ("2026", "2026")]
)
async def test_a_result_is_never_reused_under_other_roots(project, ours, theirs):
    project.configure(project.upstream(theirs), reads("roots"))
    person = Person()
    async with project.client(ours, **person.callbacks(roots=True)) as client:
        assert said(await client.call_tool("roots")) == '["file:///one"]'
        # A 2026 upstream asks in each call, and what it then answers is not stored.
        while theirs == "2025" and status(await client.call_tool("roots")) != "hit":
            await asyncio.sleep(0.05)
        person.root = "file:///two"
        if ours == "2025":
            await client.send_roots_list_changed()
        assert said(await client.call_tool("roots")) == '["file:///two"]'


def test_the_fingerprint_covers_all_that_an_upstream_is_given(monkeypatch):
    child = UpstreamConfig(command=("server", "a"), env={"TOKEN": "1"}, cwd=Path("/project"))
    remote = UpstreamConfig(url="http://127.0.0.1/a", headers={"Authorization": "1"})
    variations = [
        child,
        replace(child, command=("server", "b")),
        replace(child, command=("server a",)),
        replace(child, env={"TOKEN": "2"}),
        replace(child, cwd=Path("/other")),
        remote,
        replace(remote, url="http://127.0.0.1/b"),
        replace(remote, headers={"Authorization": "2"}),
    ]
    fingerprints = [Upstream("name", each).fingerprint for each in variations]
    assert fingerprints[0] == Upstream("name", replace(child, timeout=5)).fingerprint
    monkeypatch.setenv("HOME", "/someone/else")
    fingerprints.append(Upstream("name", child).fingerprint)
    assert len(set(fingerprints)) == len(fingerprints)


def test_an_edited_script_is_a_new_upstream_in_the_same_place(tmp_path):
    settings = UpstreamConfig(command=("python", "server.py", "orders.db"), cwd=tmp_path)
    seen = []
    for code, data in (("old", "a"), ("old", "b"), ("new", "b")):
        (tmp_path / "server.py").write_text(code)
        (tmp_path / "orders.db").write_text(data)
        upstream = Upstream("name", settings)
        seen.append((upstream.place, upstream.fingerprint))
    assert seen[0] == seen[1] and seen[1][0] == seen[2][0] and seen[1][1] != seen[2][1]


@pytest.mark.parametrize(
    ("store", "shares"), [(None, True), ("sqlite:///a.db", True), ("redis://cache", False)]
)
def test_on_a_network_store_equal_logins_of_two_machines_share_only_operations(monkeypatch, store, shares):
    callers = []
    for host in ("one", "two"):
        monkeypatch.setattr("platform.node", lambda host=host: host)
        callers.append(local_caller(Config(name="shop", store=store)))
    assert (callers[0].context == callers[1].context) is shares and callers[0].user == callers[1].user
