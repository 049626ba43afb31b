"""What an upstream learns of its callers, and whom its sessions serve."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from freshcall import Gateway
from freshcall.core.errors import ConfigError
from freshcall.gateway.config_file import parse_config
from freshcall.server import App
from tests.server.registers import call, config_in, over_http, value
from tests.server.serving import (
    HANDSHAKE,
    MODERN,
    Program,
    bearer,
    mcp_client,
    mcp_request,
    message_in,
    on_thread,
)

ANN, BOB, ZOE = bearer("ann", scope="b a"), bearer("bob", scope="a b"), bearer("zoe", "globex")
HEADERS = (
    'headers = { X-User = "user", X-Tenant = "tenant", X-May = "permissions", X-Region = "context.region" }\n'
)
REGION = '[server.headers]\ncontext = { region = "X-Where" }'


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with over_http(tmp_path_factory.mktemp("registers"), ONLY_2025="1") as program:
        yield program.url


@contextmanager
def gateway(*place, **settings):
    with on_thread(App(Gateway.from_config(config_in(*place, **settings)))) as http:
        yield http


def test_the_upstream_learns_the_caller_and_never_sees_the_token(tmp_path, upstream):
    with gateway(tmp_path, upstream, identity=HEADERS, server=REGION) as http:
        seen = value(call(http, ANN | {"X-Where": "eu", "X-User": "root", "Cookie": "private=1"}, "who"))
        odd = value(call(http, bearer("zoë\r\nX-Tenant: globex"), "who"))
    assert {name: seen["claims"][name] for name in ("sub", "tenant", "permissions", "context")} == {
        "sub": "ann",
        "tenant": "acme",
        "permissions": ["a", "b"],
        "context": {"region": "eu"},
    }
    assert [seen["headers"][f"x-{name}"] for name in ("user", "may", "region")] == ["ann", "a,b", "eu"]
    assert ANN["Authorization"].split()[1] not in json.dumps(seen)
    assert "private" not in seen["headers"].get("cookie", "")
    assert (odd["headers"]["x-user"], odd["headers"]["x-tenant"]) == (
        "zo%C3%AB%0D%0AX-Tenant:%20globex",
        "acme",
    )


def test_a_shared_read_forwards_only_what_is_in_its_key(tmp_path, upstream):
    with gateway(tmp_path, upstream, identity=HEADERS, server=REGION) as http:
        call(http, ANN, "who")
        shared, public = (
            value(call(http, ANN | {"X-Where": "eu"}, f"who_{s}")) for s in ("shared", "public")
        )
        assert call(http, BOB, "who_shared").json()["status"] == "hit"
    assert shared["claims"].keys() == {"iss", "aud", "exp", "tenant", "permissions"}
    assert public["claims"].keys() == {"iss", "aud", "exp", "context"}
    assert {name for name in shared["headers"] if name.startswith("x-")} == {"x-tenant", "x-may"}
    assert "cookie" not in shared["headers"]


@pytest.mark.parametrize(("sessions", "expected"), [("", 3), ("tenant", 2), ("shared", 1)])
def test_each_user_has_a_session_unless_the_config_widens_it(tmp_path, upstream, sessions, expected):
    identity = HEADERS + (sessions and f'sessions = "{sessions}"')
    with gateway(tmp_path, upstream, identity=identity) as http, ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(lambda who: value(call(http, who, "who")), [ANN, BOB, ZOE] * 6))
    assert len({each["headers"]["mcp-session-id"] for each in seen}) == expected
    for user, each in zip(["ann", "bob", "zoe"] * 6, seen, strict=True):
        assert each["claims"]["sub"] == each["headers"]["x-user"] == user
        assert each["headers"].get("cookie") in (None, f"last={user}")


def test_the_least_recently_used_session_makes_room(tmp_path, upstream):
    with gateway(tmp_path, upstream, identity="max_sessions = 2", limits="max_concurrency = 2") as http:
        used = [
            value(call(http, who, "who"))["headers"]["mcp-session-id"]
            for who in (ANN, BOB, ANN, ZOE, ANN, BOB)
        ]
    assert used[0] == used[2] == used[4]
    assert used[1] != used[5]


def test_a_command_runs_once_for_each_user_and_a_client_cannot_forge_its_assertion(tmp_path):
    with gateway(tmp_path) as http:
        headers, body = mcp_request("tools/call", {"name": "who"})
        body["params"]["_meta"]["freshcall/caller"] = "forged"
        body["params"]["_meta"][types.CLIENT_CAPABILITIES_META_KEY] = {"roots": {}, "sampling": {}}
        reply = message_in(http.post("/mcp", headers=headers | BOB, json=body))
        bob = json.loads(reply["result"]["content"][0]["text"])["is"]
        ann, again = value(call(http, ANN, "who")), value(call(http, ANN, "who"))
    assert ann["pid"] == again["pid"] != bob["pid"]
    assert (ann["claims"]["sub"], bob["claims"]["sub"]) == ("ann", "bob")
    assert bob["able"].keys() == {"sampling"}, "a remote client's roots would name folders on this machine"


@pytest.mark.anyio
@pytest.mark.parametrize("version", [HANDSHAKE, MODERN])
async def test_a_question_reaches_the_caller_only_on_a_session_of_their_own(tmp_path, upstream, version):
    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ann"})

    async def ask(identity):
        with gateway(tmp_path, upstream, identity=identity) as http:
            async with mcp_client(http.url, ANN, version, elicitation_callback=answer) as client:
                try:
                    return (await client.call_tool("ask")).content[0].text
                except MCPError as error:
                    return str(error)

    assert "Ann" in await ask("")
    assert "Ann" not in await ask('sessions = "shared"')


@pytest.mark.parametrize(
    ("url", "identity", "message"),
    [
        ("http://127.0.0.1", 'headers = { X-Session = "session" }', "not a choice"),
        ("http://127.0.0.1", 'sessions = "users"', "did you mean 'user'"),
        ("http://127.0.0.1", "max_sessions = 3", "below max_concurrency"),
        (None, 'headers = { X-User = "user" }', "a command gets no headers"),
    ],
)
def test_a_mistake_in_the_identity_stops_the_start(tmp_path, url, identity, message):
    with pytest.raises(ConfigError, match=f"upstreams.registers.*identity.*{message}"):
        App(Gateway.from_config(config_in(tmp_path, url, identity=identity)))


@pytest.mark.anyio
async def test_a_local_session_gives_its_roots_and_hears_of_new_tools(tmp_path):
    heard = asyncio.Event()

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            heard.set()

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///project")])

    with Program("-m", "tests.server.conformance_upstream", "http") as fixtures:
        config = parse_config({"store": "memory://", "upstreams": {"a": {"url": f"{fixtures.url}/mcp"}}})
        with on_thread(App(Gateway.from_config(config), no_auth=True)) as http:
            callbacks = {"message_handler": on_message, "list_roots_callback": roots}
            async with mcp_client(http.url, None, HANDSHAKE, **callbacks) as client, asyncio.timeout(30):
                await client.call_tool("test_trigger_tool_change")
                await heard.wait()
                assert "file:///project" in (await client.call_tool("roots_in_2025")).content[0].text
