"""Several upstreams, upstreams at a URL, and upstreams that fail."""

import json
import sys

import pytest

from freshcall import Caller, Gateway
from freshcall.gateway.config import UpstreamConfig
from freshcall.gateway.config_file import load_config
from freshcall.mcp.catalog import Catalog
from freshcall.mcp.errors import UpstreamError
from freshcall.mcp.remote import look_at
from freshcall.mcp.upstream import Upstream
from tests.mcp.support import POLICIES, Person, free_port, operation, reads, refusal, said, status

pytestmark = pytest.mark.anyio


async def test_a_crash_is_a_clear_error_and_the_upstream_restarts(project):
    project.configure(project.upstream(), POLICIES)
    async with project.client() as client:
        arguments = {"key": "a", "text": "written", "then": "crash"}
        await client.call_tool("read_note", {"key": "a"})
        crashed = await client.call_tool("write_note", arguments, meta=operation("op"))
        assert (
            crashed.is_error and "'notes' stopped" in said(crashed) and "outcome is unknown" in said(crashed)
        )
        assert (await client.call_tool("read_note", {"key": "a"})).structured_content["text"] == "written"
        assert (
            refusal(await client.call_tool("write_note", arguments, meta=operation("op")))
            == "outcome_unknown"
        )
    assert len(project.events("write_note")) == 1


async def test_upstreams_are_told_apart_and_one_that_is_missing_hides_no_other(project):
    missing = '[upstreams.gone]\ncommand = ["no-such-program"]'
    project.configure(project.upstream(), project.upstream("2026", "files"), 'prefix = "f_"', missing)
    async with project.client("2026") as client:
        for tool, label in (("surroundings", "notes"), ("f_surroundings", "files")):
            assert json.loads(said(await client.call_tool(tool)))["env"]["LABEL"] == label
        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["plan", "f_plan"]
        assert (await client.get_prompt("f_plan")).messages[0].content.text == "files plan"
        uris, cursor = [], None
        while not uris or cursor:
            page = await client.list_resources(cursor=cursor)
            uris, cursor = uris + [resource.uri for resource in page.resources], page.next_cursor
        assert uris == [f"{label}://{n}" for label in ("notes", "files") for n in range(6)]
        for uri in ("files://5", "files://77", "files-elsewhere://1"):
            assert (await client.read_resource(uri)).contents[0].text == f"files has {uri}"


@pytest.mark.parametrize(("ours", "theirs"), [("2026", "2025"), ("2025", "2026")])
async def test_an_upstream_at_a_url(project, ours, theirs):
    port, write = free_port(), {"key": "a", "text": "b"}
    upstream = f'[upstreams.notes]\nurl = "http://127.0.0.1:{port}/mcp"\nheaders = {{ X-Token = "secret" }}'
    project.configure(upstream, POLICIES, reads("surroundings"))
    outage = project.folder / "status"
    with project.http_upstream(theirs, port):
        async with project.client(ours, **Person().callbacks()) as client:
            miss, hit = [await client.call_tool("surroundings", {"region": "eu"}) for _ in range(2)]
            headers = json.loads(said(miss))["headers"]
            assert (headers["x-token"], headers["mcp-param-region"], status(hit)) == ("secret", "eu", "hit")
            assert said(await client.call_tool("greet")) == "Hello Ann"

            # In 2025, 404 says that the session has ended.
            for rejection in ["429", "400", "404"] if theirs == "2026" else ["429", "400"]:
                outage.write_text(rejection)
                rejected = await client.call_tool("write_note", write, meta=operation(rejection))
                outage.unlink()
                again = await client.call_tool("write_note", write, meta=operation(rejection))
                assert f"status {rejection}" in said(rejected) and status(again) == "executed"

            outage.write_text("503")
            await client.call_tool("write_note", write, meta=operation("unsure"))
            outage.unlink()
            assert (
                refusal(await client.call_tool("write_note", write, meta=operation("unsure")))
                == "outcome_unknown"
            )


@pytest.mark.parametrize("stray_status", ["404", "400"])
async def test_a_write_that_was_never_sent_can_be_sent_to_the_restarted_server(project, stray_status):
    project.env["STRAY_STATUS"] = stray_status
    port, write = free_port(), {"key": "a", "text": "b"}
    project.configure(f'[upstreams.notes]\nurl = "http://127.0.0.1:{port}/mcp"', POLICIES)
    client = project.client()
    with project.http_upstream("2025", port):
        await client.__aenter__()
        await client.list_tools()
    try:
        assert "Nothing was sent" in said(await client.call_tool("write_note", write, meta=operation("op")))
        with project.http_upstream("2025", port):
            assert status(await client.call_tool("write_note", write, meta=operation("op"))) == "executed"
    finally:
        await client.__aexit__(None, None, None)


async def test_a_url_and_its_headers_need_no_file(project):
    with project.http_upstream("2026") as url:
        arguments = ("--ttl", "5", "--header", "X-Token: ${TOKEN}", "--", url)
        async with project.client("2025", *arguments, env={"TOKEN": "secret\n"}) as client:
            assert json.loads(said(await client.call_tool("surroundings")))["headers"]["x-token"] == "secret"


async def test_a_server_that_exits_on_an_unknown_first_message_still_works(project):
    (project.folder / "strict.py").write_text(
        "import json, sys\n"
        "answers = {'initialize': {'protocolVersion': '2024-11-05', 'capabilities': {'tools': {}}},\n"
        "           'tools/list': {'tools': [{'name': 'old', 'inputSchema': {'type': 'object'}}]}}\n"
        "for request in map(json.loads, sys.stdin):\n"
        "    if 'id' in request:\n"
        "        result = answers[request['method']]\n"
        "        print(json.dumps({'jsonrpc': '2.0', 'id': request['id'], 'result': result}), flush=True)\n"
    )
    async with project.client("2026", "--ttl", "5", "--", sys.executable, "strict.py") as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["old"]
        assert client.server_capabilities.resources is None


async def test_a_failed_handshake_is_known_to_have_run_nothing(project):
    with project.http_upstream("2025") as url:
        for answer, outcome, message in [
            (503, "unreachable", "503"),
            (401, "denied", "401"),
            (404, "unreachable", "404; its URL must be"),
            (405, "unreachable", "405; its URL must be"),
        ]:
            (project.folder / "status").write_text(str(answer))
            with pytest.raises(UpstreamError, match=message) as raised:
                await look_at(Upstream("notes", UpstreamConfig(url=url)))
            assert raised.value.outcome == outcome


async def test_a_new_version_of_the_server_gets_no_old_results(project, monkeypatch):
    monkeypatch.setenv("JOURNAL", str(project.journal))
    config = load_config(project.configure(project.upstream(), POLICIES).config)
    statuses = []
    for version in ("1", "1", "2"):
        (project.folder / "version").write_text(version)
        with Gateway.from_config(config, caller=Caller("acme", "ann")) as gateway:
            async with Catalog(gateway).running():
                statuses.append((await gateway.acall("read_note", {"key": "a"})).status)
    assert statuses == ["miss", "hit", "miss"]
