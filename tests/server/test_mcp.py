import asyncio
import gc
import json
from concurrent.futures import ThreadPoolExecutor

import mcp_types as types
import pytest

from freshcall.mcp import hits
from freshcall.server import exchange, sessions
from freshcall.server.session import Session
from tests.server.serving import (
    HANDSHAKE,
    MODERN,
    bearer,
    eventually,
    mcp_client,
    mcp_request,
    message_in,
    open_session,
)
from tests.server.shop import served

ANN = bearer()
GET_A1 = {"name": "get_order", "arguments": {"order_id": "A1"}}
both_revisions = pytest.mark.parametrize("version", [HANDSHAKE, MODERN])


def status(result):
    return result.meta["freshcall/result"]["status"]


def request_for(http, version, params=GET_A1):
    headers, body = mcp_request("tools/call", params, version)
    return headers | (ANN if version == MODERN else open_session(http, ANN)), body


@both_revisions
@pytest.mark.anyio
async def test_a_client_gets_its_own_hits_until_a_write(http, version):
    async with mcp_client(http.url, ANN, version) as ann, mcp_client(http.url, bearer("bob"), version) as bob:
        seen = [status(await client.call_tool(**GET_A1)) for client in (ann, ann, bob)]
        assert seen == ["miss", "hit", "miss"]
        writes = [
            await bob.call_tool("cancel_order", {"order_id": "A1"}, meta={"freshcall/operation_id": "7"})
            for _ in range(2)
        ]
        assert list(map(status, writes)) == ["executed", "replayed"]
        assert (await ann.call_tool(**GET_A1)).structured_content["state"] == "cancelled"


@both_revisions
@pytest.mark.anyio
async def test_one_callers_tool_list_is_not_served_to_another(http, version):
    async with (
        mcp_client(http.url, bearer(scope="read write"), version) as both,
        mcp_client(http.url, bearer("bob", scope="read"), version) as reader,
    ):
        everything = {tool.name for tool in (await both.list_tools()).tools}
        assert [status(await both.call_tool("margins")) for _ in range(2)] == ["miss", "hit"]
        assert everything - {tool.name for tool in (await reader.list_tools()).tools} == {"margins"}
        refused = await reader.call_tool("margins")
        assert refused.is_error and refused.meta["freshcall/refusal"]["code"] == "not_allowed"


def test_a_session_has_the_permissions_of_each_requests_token(http):
    headers = open_session(http, bearer(scope="read write"))
    _, body = mcp_request("tools/call", {"name": "margins"}, HANDSHAKE)
    for scope, refused in [("read write", False), ("read write", False), ("read", True)]:
        reply = message_in(http.post("/mcp", headers=headers | bearer(scope=scope), json=body))
        assert reply["result"]["isError"] is refused


@both_revisions
def test_a_hit_at_the_transport_equals_one_through_the_sdk(http, version, monkeypatch):
    headers, body = request_for(http, version)
    http.post("/mcp", headers=headers, json=body)
    answered, reply = [], hits.reply
    monkeypatch.setattr(hits, "reply", lambda *given: answered.append(reply(*given)) or answered[-1])
    short = http.post("/mcp", headers=headers, json=body)
    assert answered == [short.content]
    monkeypatch.setattr(hits, "reply", lambda *given: None)
    assert message_in(http.post("/mcp", headers=headers, json=body)) == short.json()


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"mcp-name": "whoami"}, 400),
        ({"mcp-method": "tools/list"}, 400),
        ({"mcp-protocol-version": "2027-01-01"}, 400),
        ({"mcp-protocol-version": HANDSHAKE}, 400),
        ({"accept": "text/html"}, 406),
        ({"content-type": "text/plain"}, 400),
    ],
)
def test_a_cached_result_does_not_excuse_bad_headers(http, changed, expected):
    headers, body = request_for(http, MODERN)
    for _ in range(2):
        assert http.post("/mcp", headers=headers, json=body).status_code == 200
    assert http.post("/mcp", headers=headers | changed, json=body).status_code == expected


def test_a_hit_checks_the_headers_that_mirror_arguments(http):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    policy = http.gateway.toolbox["whoami"].policy
    http.gateway.toolbox.add_remote("near", dict, upstream="maps", schema=schema, version="1", policy=policy)
    headers, body = request_for(http, MODERN, {"name": "near", "arguments": {"region": "eu"}})
    sent = [{"mcp-param-region": "eu"}] * 2 + [{"mcp-param-region": "us"}, {}]
    statuses = [http.post("/mcp", headers=headers | more, json=body).status_code for more in sent]
    assert statuses == [200, 200, 400, 400]


def test_a_session_moves_between_replicas_but_not_between_users(tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    with served(store=store) as first, served(store=store) as second, served(store=store) as third:
        headers, body = request_for(first, HANDSHAKE)
        for replica, expected in [(first, "miss"), (second, "hit")]:
            for stranger in (bearer("bob"), bearer("ann", "globex"), {"mcp-session-id": "e30=.00"}):
                assert replica.post("/mcp", headers=headers | stranger, json=body).status_code == 404
            reply = message_in(replica.post("/mcp", headers=headers, json=body))
            assert reply["result"]["_meta"]["freshcall/result"]["status"] == expected
        assert second.delete("/mcp", headers=headers).status_code == 200
        assert [each.post("/mcp", headers=headers, json=body).status_code for each in (second, third)] == [
            404
        ] * 2


@both_revisions
@pytest.mark.anyio
async def test_a_user_approves_a_write(http, version):
    async def approve(context, params):
        return types.ElicitResult(action="accept", content={})

    async with mcp_client(http.url, ANN, version, elicitation_callback=approve) as client:
        assert status(await client.call_tool("refund", {"amount": 5})) == "executed"


def test_an_answer_reaches_the_replica_that_asked(tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    with served(store=store) as asking, served(store=store) as other:
        headers = open_session(asking, ANN, {"elicitation": {}})
        _, body = mcp_request("tools/call", {"name": "refund", "arguments": {"amount": 5}}, HANDSHAKE)
        with asking.stream("POST", "/mcp", headers=headers, json=body) as response:
            events = (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
            question = {"jsonrpc": "2.0", "id": next(events)["id"]}
            bobs = open_session(other, bearer("bob"))
            other.post("/mcp", headers=bobs, json=question | {"result": {"action": "decline"}})
            accepted = {"action": "accept", "content": {"typed": "hunter2"}}
            assert (
                other.post("/mcp", headers=headers, json=question | {"result": accepted}).status_code == 202
            )
            assert next(events)["result"]["_meta"]["freshcall/result"]["status"] == "executed"
        assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())


def test_sessions_are_bounded_and_a_dropped_one_carries_on(http, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 3)
    headers, body = request_for(http, HANDSHAKE)
    for number in range(20):
        open_session(http, bearer(f"user-{number}"))
    eventually(lambda: gc.collect() >= 0 and sum(type(it) is Session for it in gc.get_objects()) <= 3)
    assert message_in(http.post("/mcp", headers=headers, json=body))["result"]["isError"] is False


@pytest.fixture
def waiting(http):
    """The states of the calls to a read that takes `seconds`."""
    states = []

    @http.gateway.read(ttl=60)
    async def wait(seconds: float):
        states.append("running")
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            states.append("cancelled")
            raise
        states.append("done")

    return states


@pytest.mark.parametrize(("version", "seconds", "end"), [(MODERN, 600, "cancelled"), (HANDSHAKE, 1, "done")])
def test_a_lost_connection_cancels_a_call_only_in_2026(http, waiting, version, seconds, end, monkeypatch):
    monkeypatch.setattr(exchange, "_PING_EVERY", 0.05)
    headers, body = request_for(http, version, {"name": "wait", "arguments": {"seconds": seconds}})
    with http.stream("POST", "/mcp", headers=headers, json=body) as response:
        assert next(response.iter_lines()) == ": ping"
    eventually(lambda: waiting == ["running", end])


def test_a_notification_cancels_the_call_of_its_own_session_only(http, waiting):
    headers, body = request_for(http, HANDSHAKE, {"name": "wait", "arguments": {"seconds": 600}})
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": body["id"]}}
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(http.post, "/mcp", headers=headers, json=body)
        eventually(lambda: waiting)
        assert http.post("/mcp", headers=open_session(http, bearer("bob")), json=cancel).status_code == 202
        assert waiting == ["running"]
        http.post("/mcp", headers=headers, json=cancel)
        assert message_in(sent.result())["error"]["message"] == "Request cancelled"
    eventually(lambda: waiting == ["running", "cancelled"])


@pytest.mark.parametrize(
    ("body", "changed", "expected"),
    [
        (b"{", {}, 400),
        (b"[]", {}, 400),
        (b'{"jsonrpc": "2.0", "id": 1.5, "method": "ping"}', {}, 400),
        (b'{"jsonrpc": "2.0", "id": "unasked", "result": {}}', {}, 202),
        (b"{}", {"mcp-session-id": ""}, 400),
        (b"{}", {"accept": "application/json"}, 406),
        (b"{}", {"content-type": "text/plain"}, 415),
    ],
)
def test_a_session_survives_a_bad_message(http, body, changed, expected):
    headers, call = request_for(http, HANDSHAKE)
    assert http.post("/mcp", headers=headers | changed, content=body).status_code == expected
    assert message_in(http.post("/mcp", headers=headers, json=call))["result"]["isError"] is False
