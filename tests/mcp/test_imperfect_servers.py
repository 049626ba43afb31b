"""Servers that bend the protocol, start late, or run their tools as tasks."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from mcp.shared.exceptions import MCPError

from freshcall import Caller, Gateway, Refused
from freshcall.mcp import catalog
from freshcall.mcp.errors import UpstreamLost
from tests.mcp.support import HANDSHAKE, eventually, line, reads

pytestmark = pytest.mark.anyio

DONE = {"content": [{"type": "text", "text": "done"}]}


@asynccontextmanager
async def running(project, patience=None):
    with Gateway.from_config(project.config, caller=Caller("acme", "ann")) as gateway:
        tools = catalog.Catalog(gateway)
        tools.patience = patience
        async with tools.running():
            yield gateway, tools


def test_a_client_gets_what_it_would_without_the_proxy_and_the_log_holds_no_result(project):
    novel = {"content": [{"type": "chart", "points": [1, None]}], "vendor": {"big": 2**80}}
    results = {
        "novel": novel,
        "cut": {"content": [{"type": "text", "text": "half \ud83d"}]},
        "nil": {"content": None, "isError": None, "_meta": None},
        "broken": {"content": [{"type": "text", "text": ["4111"]}]},
        "prompts/get": {"messages": "4111"},
    }
    tools = ["novel", "cut", "nil", "broken"]
    project.configure(project.scripted(tools, results), reads(*tools))
    requests = [line("tools/call", {"name": name}, id=name) for name in tools]
    done = project.run(
        "proxy", stdin=HANDSHAKE + "".join(requests) + line("prompts/get", {"name": "p"}, id=1)
    )
    replies = {reply["id"]: reply for reply in map(json.loads, done.stdout.splitlines())}
    assert replies["novel"]["result"].pop("_meta") and replies["novel"]["result"] == novel
    assert replies["cut"]["result"]["content"][0]["text"] == "half \ufffd"
    assert replies["nil"]["result"]["_meta"]["freshcall/result"]["outcome"] == "empty"
    assert "may have been carried out" in replies["broken"]["error"]["message"]
    assert "error" in replies[1] and "prompts/get" in done.stderr and "4111" not in done.stderr


def test_shuffled_tools_and_keys_are_listed_as_the_same_bytes(project):
    lists = set()
    for order in (list, reversed):
        properties = {name: dict(order([("type", "string"), ("title", name)])) for name in order("abcde")}
        schema = dict(order([("type", "object"), ("properties", properties)]))
        tools = [dict(order([("name", name), ("inputSchema", schema)])) for name in order(["get", "set"])]
        project.configure(project.scripted(tools), reads("get"))
        lists.add(project.run("proxy", stdin=HANDSHAKE + line("tools/list", id=1)).stdout.splitlines()[-1])
    assert len(lists) == 1 and '"title":"e"' in lists.pop()


async def test_a_malformed_result_is_not_stored(project):
    project.configure(project.scripted(["look"], {"look": {"content": "text"}}), reads("look"))
    async with running(project) as (gateway, _):
        with pytest.raises(MCPError, match="malformed"):
            await gateway.acall("look")
        project.scripted(["look"], {"look": DONE})
        assert (await gateway.acall("look")).value == DONE


async def test_redaction_drops_the_fields_that_it_cannot_read(project):
    block = {"type": "text", "text": '{"card": 4111}', "raw": 4111, "_meta": {"card": 4111}}
    result = {"content": [block, {"type": "json", "json": {"card": 4111}}], "toolResult": {"card": 4111}}
    project.configure(project.scripted(["look"], {"look": result}), reads("look"), 'redact = ["card"]')
    async with running(project) as (gateway, _):
        cut = (await gateway.acall("look")).value
    assert cut == {"content": [{"type": "text", "text": "{}"}, {"type": "json"}]}


async def test_an_invalid_tool_is_left_out_and_hides_no_other(project, caplog):
    bad = [{"name": "hints", "annotations": "yes"}, {"name": "schema", "inputSchema": {"properties": []}}, {}]
    good = ["bare", {"name": "anything", "inputSchema": {"properties": {"value": True}}}]
    project.configure(project.scripted([*good, *bad]))
    async with running(project) as (gateway, _):
        assert set(gateway.toolbox.tools) == {"bare", "anything"}
    assert "'hints' is left out: its annotations" in caplog.text


@pytest.mark.parametrize("trouble", ["exits", "hangs"])
async def test_a_late_upstream_holds_up_no_other_and_is_announced_unasked(project, monkeypatch, trouble):
    monkeypatch.setattr(catalog, "_FIRST_RETRY", 0.01)
    misspelt = '[upstreams.late.tools.refunds]\nkind = "write"\napprove = true'
    project.configure(project.scripted(["early"]), project.scripted([], name="late"), misspelt)
    script = project.folder / "late.json"
    script.unlink() if trouble == "exits" else script.write_text("")
    async with running(project, patience=0.1) as (gateway, tools):
        assert list(gateway.toolbox.tools) == ["early"]
        announced = []
        tools.changes.subscribe(announced.append)
        project.scripted(["order", "refund"], name="late")
        await eventually(lambda: announced)
        assert set(gateway.toolbox.tools) == {"early", "order"}  # not the write that lost its guard

        monkeypatch.setattr(catalog, "_REFRESH_AT_MOST_EVERY", 0)
        await tools.refresh()
        assert len(announced) == 1


async def test_a_tool_that_needs_a_task_is_an_ordinary_call(project):
    tool = {"name": "research", "execution": {"taskSupport": "required"}}

    def answer_with(result):
        return project.scripted([tool], {"research": {"task": {"taskId": "t1"}}, "tasks/result": result})

    project.configure(answer_with(DONE))
    async with running(project) as (gateway, _):
        assert (await gateway.acall("research")).value == DONE
        assert project.events("tools/call")[0]["params"]["task"] == {}

        answer_with(None)
        call = asyncio.create_task(gateway.acall("research"))
        await eventually(lambda: len(project.events("tasks/result")) == 2)
        call.cancel()
        await asyncio.wait([call])
        await eventually(lambda: project.events("tasks/cancel"))
        assert project.events("tasks/cancel")[0]["params"] == {"taskId": "t1"}

        answer_with("exit")
        with pytest.raises(UpstreamLost):
            await gateway.acall("research", operation_id="op")
        with pytest.raises(Refused) as refused:
            await gateway.acall("research", operation_id="op")
        assert refused.value.code == "outcome_unknown"
