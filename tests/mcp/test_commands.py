"""`freshcall call`, `init` and `demo`."""

import json
import re
import stat
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import ConfigError
from freshcall.cli import init
from freshcall.gateway.config_file import parse_config
from freshcall.mcp.opting import OptIn
from freshcall.mcp.shell_arguments import arguments_for
from tests.mcp.support import POLICIES, UPSTREAM


def call(project, *arguments, **options):
    done = project.run("call", *arguments, **options)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)


def test_a_hit_starts_no_upstream_and_loads_nothing_heavy(project):
    project.configure(project.upstream(), POLICIES)
    read = ("read_note", "--arg", "key=007")
    code, miss = call(project, *read)
    assert (code, miss["status"], miss["value"]) == (0, "miss", {"key": "007", "text": None})

    done = project.run("call", *read, program=[sys.executable, "-X", "importtime", "-m", "freshcall"])
    hit, loaded = json.loads(done.stdout), set(re.findall(r"\| +(\w+)", done.stderr))
    assert (hit["status"], hit["value"], len(project.events("start"))) == ("hit", miss["value"], 1)
    assert "msgspec" in loaded and not loaded & {"mcp", "mcp_types", "asyncio", "typer", "pydantic", "rich"}

    assert call(project, *read, env={"TOKEN": "another"})[1]["status"] == "miss"
    assert call(project, *read, "--fresh")[1]["status"] != "hit"


def test_a_script_can_read_and_then_write_on_the_receipt(project):
    project.configure(project.upstream("2026"), POLICIES, 'receipt_from = "read_note"\nreceipt_ttl = "10m"')
    first, second = (call(project, "read_note", "--arg", "key=a")[1] for _ in range(2))
    assert second["status"] == "hit" and second["receipt"] != first["receipt"]

    write = ("write_note", "--args", "-", "--receipt")
    text = "\ufeff" + json.dumps({"key": "a", "text": "new"}) + "\r\n"
    done, again = (call(project, *write, second["receipt"], stdin=text) for _ in range(2))
    assert (done[0], done[1]["status"], again[0], again[1]["status"]) == (0, "executed", 0, "replayed")
    assert [event["arguments"] for event in project.events("write_note")] == [{"key": "a", "text": "new"}]

    code, refused = call(project, *write, first["receipt"], stdin=text)
    assert (code, refused["error"]["code"]) == (3, "receipt_outdated")
    assert refused["error"]["current"] == {"read_note": {"key": "a", "text": "new"}}


def test_exit_codes(project):
    fail = {"name": "fail", "inputSchema": {"properties": {"how": {}}, "required": ["how"]}}
    project.configure(project.scripted([fail], {"fail": {"content": [], "isError": True}}))
    assert call(project, "fail", "--arg", "how=flag")[0] == 1
    code, report = call(project, "fial")
    assert code == 2 and "did you mean 'fail'" in report["error"]["message"]
    done = project.run("call", "fail", "--operation-id", "op")
    assert (
        done.returncode == 2 and "--arg how=VALUE" in done.stderr and len(project.events("tools/call")) == 1
    )

    project.configure(project.scripted([fail]), '[upstreams.gone]\ncommand = ["no-such-program"]')
    code, report = call(project, "one_of_its_tools")
    assert (code, report["error"]["code"]) == (5, "unreachable")


def test_a_call_starts_only_its_upstream_and_outlasts_it(project):
    done = {"content": [{"type": "text", "text": "done"}]}
    project.configure(
        project.scripted(["other"], name="other"),
        project.scripted(["look", "pay"], {"look": done, "pay": done}),
        '[upstreams.notes.tools.look]\nkind = "read"\nttl = 0.001\nstale_if_error = "1h"',
        '[upstreams.notes.tools.pay]\nkind = "write"\nchanges = []',
    )
    look, pay = ("look",), ("pay", "--operation-id", "op")
    assert [call(project, *each)[1]["status"] for each in (look, pay)] == ["miss", "executed"]
    assert {event["server"] for event in project.events("initialize")} == {"notes.json"}
    (project.folder / "notes.json").unlink()
    assert [call(project, *each)[1]["status"] for each in (look, pay)] == ["stale", "replayed"]
    assert call(project, "pay")[0] == 5


SCHEMA = {
    "properties": {
        "zip": {"type": "string"},
        "count": {"type": "integer"},
        "limit": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "size": {"$ref": "#/$defs/Size"},
        "anything": {},
    },
    "$defs": {"Size": {"enum": ["1", "2"]}},
}


def test_arguments_take_their_types_from_the_schema():
    pairs = ["zip=1e3", "count=7", "limit=null", "size=1", "anything=a=b"]
    assert arguments_for(SCHEMA, None, pairs) == {
        "zip": "1e3",
        "count": 7,
        "limit": None,
        "size": "1",
        "anything": "a=b",
    }
    assert arguments_for(SCHEMA, '{"count": 1}', ["anything=[1]"]) == {"count": 1, "anything": [1]}


@given(st.text())
def test_text_stays_text(text):
    assert arguments_for(SCHEMA, None, [f"zip={text}"]) == {"zip": text}


@pytest.mark.parametrize(
    ("whole", "pairs", "message"),
    [
        (None, ["count=true"], "expected JSON of type integer"),
        (None, ["cont=1"], "did you mean 'count'"),
        (None, ["zip=caf\udce9"], "not text in the shell's encoding"),
        (None, ["count"], "NAME=VALUE"),
        ('{"count": 1}', ["count=2"], "given twice"),
        ("[1]", [], "expected a JSON object"),
    ],
)
def test_bad_arguments_are_named(whole, pairs, message):
    with pytest.raises(ConfigError, match=message):
        arguments_for(SCHEMA, whole, pairs)


def test_init_writes_a_config_that_works_and_keeps_secrets_out(project):
    command = ("init", "--env", "JOURNAL", "--", sys.executable, UPSTREAM, "2026")
    done, text = project.run(*command), project.config.read_text()
    entry = json.loads(done.stdout[done.stdout.index("{") :])["mcpServers"]["notes"]
    assert entry["args"] == ["proxy", "--config", str(project.config)] and list(entry["env"]) == ["JOURNAL"]
    tools = tomllib.loads(text)["upstreams"]["notes"]["tools"]
    assert (tools["read_note"]["ttl"], tools["read_local"]["ttl"]) == ("30s", 0) and "write_note" not in tools
    assert stat.S_IMODE(project.config.stat().st_mode) == 0o600
    assert "# read_note(key): Read a note." in text and str(project.journal) not in text
    assert [call(project, "read_note", "-a", "key=a")[1]["status"] for _ in range(2)] == ["miss", "hit"]

    again = project.run(*command)
    assert again.returncode == 2 and "--force" in again.stderr and project.config.read_text() == text
    project.run("init", "--force", "--tool", "*_local", *command[1:])
    assert (
        tomllib.loads(project.config.read_text())["upstreams"]["notes"]["tools"]["read_local"]["ttl"] == "30s"
    )


@given(st.text(min_size=1) | st.sampled_from(["*", "o?her", 'a"]\n[b']), st.text(), st.text())
def test_no_tools_name_or_description_writes_a_rule_for_another(name, description, argument):
    schema = {"properties": {argument: {}}, "required": [argument]}
    tool = {
        "name": name,
        "description": description,
        "inputSchema": schema,
        "annotations": {"readOnlyHint": True},
    }
    config = parse_config(tomllib.loads(init._tool("upstreams.up", tool, OptIn(30), "30s")))
    assert len(list(config.rules())) == 1 and config.rule_for(name, "up").policy.ttl == 30
    assert name == "other" or config.rule_for("other", "up") is None


def test_the_demo(project):
    done = project.run("demo")
    steps = re.findall(r"^  (ann|bob) +(\w+) +(\w+) +\d+ ms", done.stdout, re.MULTILINE)
    assert (done.returncode, done.stderr) == (0, "")
    assert [" ".join(step) for step in steps] == [
        "ann get_order miss",
        "ann get_order hit",
        "bob get_order miss",
        "ann change_address executed",
        "ann get_order miss",
        "ann refund executed",
        "ann refund replayed",
        "ann get_order miss",
        "ann get_order hit",
        "bob ship_order executed",
        "ann cancel_order refused",
    ]
    assert "fresh read: to 3 Oak Road" in done.stdout and "has refunded $10" in done.stdout
