import json

import anyio
import pytest

from freshcall import Gateway
from tests.mcp.support import Project, reads
from tests.telemetry.support import counts


@pytest.mark.anyio
@pytest.mark.parametrize("revision", ["2025", "2026"])
async def test_the_proxy_verifies_and_records(tmp_path, monkeypatch, revision):
    project = Project(tmp_path)
    project.configure(
        project.upstream(revision), reads("read_note"), 'verify = 1\n[telemetry]\nrecord = "calls"'
    )
    monkeypatch.setenv("JOURNAL", str(project.journal))
    async with project.client(revision) as client:

        async def text():
            return (await client.call_tool("read_note", {"key": "a"})).structured_content["text"]

        assert await text() is None
        (tmp_path / "note-a").write_text("edited by hand")
        assert await text() is None
        with Gateway.from_config(project.config) as gateway, anyio.fail_after(30):
            while "verify_mismatch" not in counts(gateway, "read_note"):
                await anyio.sleep(0.05)
        assert await text() == "edited by hand"
    recorded = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    assert [(line["status"], line["result"]["text"]) for line in recorded] == [
        ("miss", None),
        ("hit", None),
        ("hit", "edited by hand"),
    ]
