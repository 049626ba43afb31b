"""Everything a client can do, for each revision of the client against each revision of the upstream."""

import asyncio
import json
from types import SimpleNamespace

import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from tests.mcp.support import POLICIES, Person, Project, eventually, operation, reads, refusal, said, status

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning"),
]

MORE_POLICIES = """
[upstreams.notes.tools.summarize]
kind = "write"
approve = true

[upstreams.notes.tools.touch]
kind = "read"
ttl = 0

[upstreams.notes.tools.read_customer]
kind = "read"
ttl = 60
redact = ["card"]
"""


@pytest.fixture(scope="module", params=["2025-2025", "2025-2026", "2026-2025", "2026-2026"])
async def shared(request, tmp_path_factory):
    ours, theirs = request.param.split("-")
    project, person = Project(tmp_path_factory.mktemp("proxy")), Person()
    project.configure(
        project.upstream(theirs), POLICIES, MORE_POLICIES, reads("echo", "picture", "fail", "greet")
    )
    async with project.client(ours, log_level="warning", **person.callbacks()) as client:
        assert client.protocol_version.startswith(ours)
        yield SimpleNamespace(client=client, project=project, person=person, modern=ours == "2026")


@pytest.fixture
def client(shared):
    shared.person.__init__()
    return shared.client


async def test_a_repeated_read_is_a_hit_that_says_so(shared, client):
    miss, hit = [await client.call_tool("read_note", {"key": "repeat"}) for _ in range(2)]
    assert (status(miss), status(hit)) == ("miss", "hit")
    assert hit.structured_content == miss.structured_content == {"key": "repeat", "text": None}
    assert hit.content[:-1] == miss.content
    assert hit.content[-1].text.startswith("[freshcall] Reused result from notes: observed 20")
    assert hit.meta["example.com/shelf"] == miss.meta["example.com/shelf"] == 3
    assert [event["arguments"] for event in shared.project.events("read_note")].count({"key": "repeat"}) == 1


async def test_a_write_outdates_only_what_it_changes(client):
    for key in ("mine", "other"):
        await client.call_tool("read_note", {"key": key})
    await client.call_tool("write_note", {"key": "mine", "text": "né 😀"})
    after = await client.call_tool("read_note", {"key": "mine"})
    assert (status(after), after.structured_content["text"]) == ("miss", "né 😀")
    assert status(await client.call_tool("read_note", {"key": "other"})) == "hit"


async def test_fresh_asks_the_origin_which_never_sees_it(shared, client):
    await client.call_tool("read_note", {"key": "fresh"})
    assert status(await client.call_tool("read_note", {"key": "fresh", "fresh": True})) != "hit"
    assert shared.project.events("read_note")[-1]["arguments"] == {"key": "fresh"}


async def test_a_tools_own_fresh_parameter_reaches_it(client):
    assert json.loads(said(await client.call_tool("echo", {"fresh": "fish"}))) == {"fresh": "fish"}


async def test_annotations_alone_cache_nothing(shared, client):
    before = len(shared.project.events("surroundings"))
    for _ in range(2):
        await client.call_tool("surroundings")
    assert len(shared.project.events("surroundings")) == before + 2


async def test_every_page_of_tools_is_listed_in_order(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert list(tools) == sorted(tools) and len(tools) == 14
    assert list(tools["read_note"].input_schema["properties"]) == ["fresh", "key"]
    assert list(tools["write_note"].input_schema["properties"]) == ["key", "text", "then"]
    assert tools["read_note"].output_schema["additionalProperties"] is False
    assert tools["read_note"].annotations.read_only_hint
    assert client.instructions == "Use the notes."


async def test_images_are_the_same_on_a_hit(client):
    miss, hit = [await client.call_tool("picture") for _ in range(2)]
    assert (
        status(hit) == "hit" and hit.content[0] == miss.content[0] and hit.content[0].mime_type == "image/png"
    )


async def test_errors_pass_through_and_are_not_results(shared, client):
    for _ in range(2):
        assert (await client.call_tool("fail", {"how": "flag"})).is_error
        assert said(await client.call_tool("fail", {"how": "text"})) == "Error: no shelf"
        with pytest.raises(MCPError) as raised:
            await client.call_tool("fail", {"how": "protocol"})
        assert (raised.value.code, raised.value.data) == (-32050, {"shelf": 3})
    assert len(shared.project.events("fail")) == 6
    with pytest.raises(MCPError, match="no tool named 'missing'"):
        await client.call_tool("missing")


async def test_redaction_reaches_the_prose_too(client):
    for _ in range(2):
        result = await client.call_tool("read_customer")
        assert result.structured_content == {"name": "Ann"} and "4111" not in result.model_dump_json()


async def test_meta_reaches_writes_but_not_cached_reads(shared, client):
    meta = {"example.com/user": "ann", **operation("meta")}
    await client.call_tool("write_note", {"key": "meta", "text": ""}, meta=meta)
    await client.call_tool("read_note", {"key": "meta"}, meta={"example.com/user": "ann"})
    assert shared.project.events("write_note")[-1]["meta"].keys() & meta.keys() == {"example.com/user"}
    assert "example.com/user" not in shared.project.events("read_note")[-1]["meta"]


async def test_an_operation_runs_once(shared, client):
    arguments = {"key": "once", "text": "a"}
    results = await asyncio.gather(
        *(client.call_tool("write_note", arguments, meta=operation("op")) for _ in "123")
    )
    assert sorted(map(status, results)) == ["executed", "replayed", "replayed"]
    assert {said(result) for result in results} == {"saved"}
    assert [event["arguments"] for event in shared.project.events("write_note")].count(arguments) == 1
    other = await client.call_tool("write_note", {"key": "once", "text": "b"}, meta=operation("op"))
    assert refusal(other) == "operation_conflict"


async def test_progress_and_logs_pass_through(shared, client):
    steps = []

    async def on_progress(*step):
        steps.append(step)

    if not shared.modern:
        await client.set_logging_level("warning")
    await client.call_tool("work", progress_callback=on_progress)
    await eventually(lambda: len(steps) == 3 and shared.person.logs)
    assert steps == [(n, 3, f"step {n}") for n in (1, 2, 3)]
    assert shared.person.logs == ["a warning"]


async def test_a_cancelled_write_is_cancelled_upstream_and_not_sent_again(shared, client):
    arguments = {"key": "cancelled", "text": "a", "then": "hang"}
    call = asyncio.create_task(client.call_tool("write_note", arguments, meta=operation("cancelled")))
    await eventually((shared.project.folder / "note-cancelled").exists)
    call.cancel()
    await eventually(lambda: shared.project.events("cancelled"))
    assert (
        refusal(await client.call_tool("write_note", arguments, meta=operation("cancelled")))
        == "outcome_unknown"
    )
    assert refusal(await client.call_tool("write_note", arguments)) == "outcome_unknown"


async def test_a_read_that_asked_the_user_is_not_reused(shared, client):
    assert said(await client.call_tool("greet")) == "Hello Ann"
    shared.person.name = "Bob"
    assert said(await client.call_tool("greet")) == "Hello Bob"
    assert shared.person.asked == ["Who?", "Who?"]


async def test_an_approved_write_may_ask_more_and_is_one_operation(shared, client):
    first, again = [await client.call_tool("summarize", meta=operation("approved")) for _ in range(2)]
    assert (status(first), status(again), said(first), said(again)) == (
        "executed",
        "replayed",
        "Short.",
        "Short.",
    )
    assert shared.person.asked == ["Allow summarize to run with these arguments?\n{}"]


@pytest.mark.parametrize(("action", "code"), [("decline", "approval_denied"), ("cancel", "approval_pending")])
async def test_a_write_that_is_not_approved_does_not_run(shared, client, action, code):
    shared.person.action, before = action, shared.project.events("summarize")
    assert refusal(await client.call_tool("summarize", meta=operation(action))) == code
    assert shared.project.events("summarize") == before


async def test_resources_prompts_and_completions_pass_through(client):
    first = await client.list_resources()
    second = await client.list_resources(cursor=first.next_cursor)
    assert [resource.uri for resource in first.resources + second.resources] == [
        f"notes://{n}" for n in range(6)
    ]
    assert second.next_cursor is None
    assert (await client.list_resource_templates()).resource_templates[0].uri_template == "notes://{number}"
    assert (await client.read_resource("notes://9")).contents[0].text == "notes has notes://9"
    assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["plan"]
    assert (await client.get_prompt("plan")).messages[0].content.text == "notes plan"
    completed = await client.complete(types.PromptReference(name="plan"), {"name": "topic", "value": ""})
    assert completed.completion.values == ["notes"]
    with pytest.raises(MCPError, match="No resource other://1"):
        await client.read_resource("other://1")
    with pytest.raises(MCPError, match="cursor"):
        await client.list_resources(cursor="made up")


async def test_an_updated_resource_is_announced_and_outdates_reads(shared, client):
    async def touch():
        await client.call_tool("read_note", {"key": "watched"})
        await client.call_tool("touch")
        await eventually(lambda: "notifications/resources/updated" in shared.person.notices)
        assert status(await client.call_tool("read_note", {"key": "watched"})) == "miss"

    if shared.modern:
        async with client.listen(resource_subscriptions=["notes://0"]):
            await touch()
    else:
        await client.subscribe_resource("notes://0")
        await touch()
        await client.unsubscribe_resource("notes://0")


async def test_a_changed_list_is_announced(shared, client):
    async def grow():
        await client.call_tool("grow")
        await eventually(lambda: "notifications/tools/list_changed" in shared.person.notices)

    if shared.modern:
        async with client.listen(tools_list_changed=True):
            await grow()
    else:
        await grow()
    names = {tool.name for tool in (await client.list_tools()).tools}
    assert "grown" in names and "read_local" not in names
    assert (await client.call_tool("grown")).content[0].type == "image"
