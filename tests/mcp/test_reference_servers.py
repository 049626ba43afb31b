"""The proxy in front of the protocol's own reference servers."""

import shutil
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.mcp.support import Person, said, status

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning"),
]

INSTALLED = Path(__file__).parents[2] / ".servers/mcp/node_modules/.bin"


def server(name):
    program = shutil.which(name, path=INSTALLED) or shutil.which(name)
    return program or pytest.skip(f"{name} is not installed; run .ci/install/mcp-servers")


@pytest.mark.parametrize("revision", ["2025", "2026"])
async def test_filesystem(project, revision):
    for name in ("one", "two"):
        (project.folder / name).mkdir()
    file, person = str(project.folder / "one/note.txt"), Person()
    person.root = (project.folder / "one").as_uri()
    arguments = ("--ttl", "60", "--tool", "read_*", "--tool", "list_*", "--", server("mcp-server-filesystem"))
    async with project.client(revision, *arguments, **person.callbacks(roots=True)) as client:
        for content in ("old", "new"):
            await client.call_tool("write_file", {"path": file, "content": content})
            miss, hit = [await client.call_tool("read_text_file", {"path": file}) for _ in range(2)]
            assert (status(miss), said(miss), status(hit), said(hit)) == ("miss", content, "hit", content)

        person.root = (project.folder / "two").as_uri()
        if revision == "2025":
            await client.send_roots_list_changed()
        assert "Access denied" in said(await client.call_tool("read_text_file", {"path": file}))


@pytest.mark.parametrize("revision", ["2025", "2026"])
async def test_everything_looks_as_it_does_without_the_proxy(project, revision):
    program, person = server("mcp-server-everything"), Person()
    direct = Client(StdioServerParameters(command=program), mode="legacy", **person.callbacks())
    proxied = project.client(
        revision, "--ttl", "60", "--tool", "get-sum", "--", program, **person.callbacks()
    )
    async with direct, proxied:
        listed = [{tool.name for tool in (await client.list_tools()).tools} for client in (direct, proxied)]
        assert listed[0] == listed[1] and "trigger-elicitation-request" in listed[1]
        for tool, arguments in [
            ("get-sum", {"a": 1, "b": 2}),
            ("get-sum", {"a": "one"}),
            ("get-tiny-image", {}),
            ("get-structured-content", {"location": "Chicago"}),
            ("get-annotated-message", {"messageType": "error", "includeImage": True}),
            ("get-resource-links", {"count": 2}),
            ("trigger-sampling-request", {"prompt": "Say it."}),
            ("trigger-elicitation-request", {}),
        ]:
            theirs, ours = [await client.call_tool(tool, arguments) for client in (direct, proxied)]
            assert ours.model_dump(exclude={"meta"}) == theirs.model_dump(exclude={"meta"})
        assert [status(await proxied.call_tool("get-sum", {"a": 5, "b": 2})) for _ in range(2)] == [
            "miss",
            "hit",
        ]

        assert "Research Report" in said(
            await proxied.call_tool("simulate-research-query", {"topic": "tasks"})
        )

        resources = (await proxied.list_resources()).resources
        assert resources == (await direct.list_resources()).resources
        theirs, ours = [await client.read_resource(resources[0].uri) for client in (direct, proxied)]
        assert ours.contents == theirs.contents
        assert (await proxied.list_prompts()).prompts == (await direct.list_prompts()).prompts
        assert proxied.instructions == direct.instructions
