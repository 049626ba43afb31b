import pydantic
import pytest

from tests.server.serving import JWT, bearer, eventually, mcp_request
from tests.server.shop import served

ANN, BOB, ZOE = bearer("ann"), bearer("bob"), bearer("zoe", "globex")
ADMIN, OTHER_ADMIN = bearer("root", scope="freshcall:admin"), bearer("root", "globex", "freshcall:admin")
A1 = {"order_id": "A1"}


def call(http, tool, arguments=None, who=ANN, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return http.post(f"/v1/tools/{tool}", json=arguments, headers=who | headers)


def problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def test_a_hit_has_the_value_of_the_miss_and_says_how_old_it_is(clock):
    with served(clock=clock) as http:
        miss = call(http, "get_order", A1)
        clock.advance(12)
        hit = call(http, "get_order", A1)
        clock.advance(3)
        later = call(http, "get_order", A1)
    assert (miss.headers["cache-status"], "age" in miss.headers) == ("freshcall; fwd=miss", False)
    assert (hit.headers["cache-status"], hit.headers["age"]) == ("freshcall; hit; ttl=48", "12")
    assert (later.headers["cache-status"], later.headers["age"]) == ("freshcall; hit; ttl=45", "15")
    assert hit.json()["value"] == miss.json()["value"] == {"state": "open", "run": 1}
    assert hit.headers["cache-control"] == "no-store"


def test_users_do_not_share_and_a_write_outdates_only_its_tenant(http):
    assert [call(http, "get_order", A1, who).json()["status"] for who in (ANN, BOB, ZOE)] == ["miss"] * 3
    assert call(http, "cancel_order", A1).headers["cache-status"] == "freshcall; fwd=method"
    assert call(http, "get_order", A1, BOB).json()["value"]["state"] == "cancelled"
    assert call(http, "get_order", A1, ZOE).json()["status"] == "hit"


@pytest.mark.parametrize("directive", ["no-cache", "max-age=0", "No-Cache, no-store"])
def test_no_cache_asks_the_origin(http, directive):
    call(http, "get_order", A1)
    fresh = call(http, "get_order", A1, cache_control=directive)
    assert (fresh.headers["cache-status"], fresh.json()["value"]["run"]) == ("freshcall; fwd=request", 2)


def test_one_callers_tool_list_is_not_served_to_another(http):
    both, reader = bearer(scope="read write"), bearer("bob", scope="read")

    def listed(who):
        return {tool["name"] for tool in http.get("/v1/tools", headers=who).json()["tools"]}

    assert {"catalogue", "margins"} <= listed(both)
    assert [call(http, "margins", who=both).json()["status"] for _ in range(2)] == ["miss", "hit"]
    assert listed(both) - listed(reader) == {"margins"}
    assert "/v1/tools/margins" not in http.get("/openapi.json", headers=reader).json()["paths"]
    assert "margins" not in http.get("/openapi.json").text
    assert problem(call(http, "margins", who=reader)) == (403, "not_allowed")
    assert problem(call(http, "margins", who=bearer(scope="read"))) == (403, "not_allowed")


def test_an_idempotency_key_runs_a_write_once_for_each_user(http):
    first = call(http, "cancel_order", A1, idempotency_key='"op/7"')
    again = call(http, "cancel_order", A1, idempotency_key="op/7")
    assert (again.json()["status"], again.json()["value"]) == ("replayed", first.json()["value"])
    other = call(http, "cancel_order", {"order_id": "B2"}, idempotency_key="op/7")
    assert problem(other) == (422, "operation_conflict")
    assert http.get("/v1/operations/op/7", headers=ADMIN).json()["state"] == "succeeded"
    assert call(http, "cancel_order", A1, BOB, idempotency_key="op/7").json()["value"] == {"run": 2}
    assert problem(http.get("/v1/operations/op/7", headers=ADMIN)) == (409, "operation_conflict")
    assert http.get("/v1/operations/op/7?user=bob", headers=ADMIN).json()["user"] == "bob"


@pytest.mark.parametrize("key", ["", '""', "x" * 2000])
def test_an_unusable_idempotency_key_runs_nothing(http, key):
    assert problem(call(http, "cancel_order", A1, idempotency_key=key)) == (400, "bad_header")
    assert not http.gateway.runs


def test_a_write_on_an_outdated_read_is_refused_with_the_current_state(http):
    receipt = call(http, "quote", A1).json()["receipt"]
    assert problem(call(http, "ship", A1)) == (428, "receipt_missing")
    call(http, "cancel_order", A1, BOB)
    refused = call(http, "ship", A1 | {"receipt": receipt})
    assert problem(refused) == (412, "receipt_outdated")
    assert refused.json()["current"] == {"quote": {"state": "cancelled"}}
    assert call(http, "ship", A1 | {"receipt": call(http, "quote", A1).json()["receipt"]}).status_code == 200


@pytest.mark.parametrize(
    ("how", "status", "outcome"),
    [
        ("text", 424, "failed"),
        ("raise", 424, "failed"),
        ("404", 424, "rejected"),
        ("429", 429, "rate_limited"),
    ],
)
def test_a_tools_failure_is_a_problem_that_names_its_outcome(http, how, status, outcome):
    for _ in range(2):
        failed = call(http, "fail", {"how": how}, idempotency_key="k")
        assert (problem(failed), failed.json()["outcome"]) == ((status, "tool_failed"), outcome)
    assert http.gateway.runs["fail"] == (1 if outcome == "failed" else 2)


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/v1/tools/nothing", b"{}", (404, "unknown_tool")),
        ("/v1/tools/get_order", b"{}", (422, "bad_arguments")),
        ("/v1/tools/get_order", b'{"order_id": "A1", "user": "bob"}', (422, "bad_arguments")),
        ("/v1/tools/get_order", b"[]", (422, "bad_body")),
        ("/v1/tools/get_order", b"order_id=A1", (400, "bad_body")),
        ("/v1/tools/get_order", b'{"order_id": "\xe9"}', (400, "bad_body")),
        ("/v1/tools", b"", (405, "method_not_allowed")),
        ("/elsewhere", b"", (404, "not_found")),
    ],
)
def test_a_bad_request_names_its_cause(http, path, body, expected):
    assert problem(http.post(path, content=body, headers=ANN)) == expected


def test_a_body_saved_on_windows_is_the_same_call(http):
    call(http, "get_order", A1)
    saved = '\ufeff{\r\n "order_id": "A1"\r\n}\r\n'.encode()
    assert http.post("/v1/tools/get_order", content=saved, headers=ANN).json()["status"] == "hit"


def test_invalidation_needs_an_admin_and_stays_in_the_tenant(http):
    for selectors in (
        {},
        {"tag": "order:A1"},
        {"user": "ann"},
        {"tool": "get_order"},
        {"upstream": "python"},
    ):
        twin = bearer("ann", "globex")
        for who in (ANN, twin):
            call(http, "get_order", A1, who)
        assert problem(http.post("/v1/invalidate", json=selectors, headers=ANN)) == (403, "not_allowed")
        assert http.post("/v1/invalidate", json=selectors, headers=ADMIN).status_code == 204
        assert [call(http, "get_order", A1, who).json()["status"] for who in (ANN, twin)] == ["miss", "hit"]


@pytest.mark.parametrize("body", [{"tenant": "globex"}, {"tags": ["a"]}, {"user": None}, {"erase": True}])
def test_a_mistyped_invalidation_outdates_nothing(http, body):
    call(http, "get_order", A1)
    assert problem(http.post("/v1/invalidate", json=body, headers=ADMIN)) == (422, "bad_body")
    assert call(http, "get_order", A1).json()["status"] == "hit"


def test_operations_are_paged_and_hidden_from_other_tenants(http):
    for number in range(5):
        call(http, "cancel_order", A1, idempotency_key=f"op-{number}")
    seen, query = [], {"limit": 2}
    while query:
        page = http.get("/v1/operations", params=query, headers=ADMIN).json()
        seen += [operation["id"] for operation in page["operations"]]
        query = "next_cursor" in page and query | {"cursor": page["next_cursor"]}
    assert seen == [f"op-{number}" for number in reversed(range(5))]
    assert problem(http.get("/v1/operations", headers=ANN)) == (403, "not_allowed")
    for query in ("", "user=ann", "tool=cancel_order", "state=succeeded"):
        assert http.get(f"/v1/operations?{query}", headers=OTHER_ADMIN).json() == {"operations": []}
    for action in ("approve", "deny", "reconcile", "undo"):
        assert problem(http.post(f"/v1/operations/op-1/{action}", headers=OTHER_ADMIN))[0] == 404


def test_an_admin_approves_settles_and_undoes(http):
    assert problem(call(http, "refund", {"amount": 5}, idempotency_key="r")) == (409, "approval_pending")
    assert http.post("/v1/operations/r/approve", headers=ADMIN).json()["state"] == "approved"
    assert call(http, "refund", {"amount": 5}, idempotency_key="r").json()["status"] == "executed"
    assert http.get("/v1/operations/r", headers=ADMIN).json()["approval"]["by"] == "root"

    assert call(http, "stall", idempotency_key="s").json()["outcome"] == "timeout"
    assert problem(call(http, "stall", idempotency_key="s")) == (409, "outcome_unknown")
    settled = http.post("/v1/operations/s/settle", json={"state": "failed"}, headers=ADMIN)
    assert settled.json()["state"] == "failed"

    call(http, "cancel_order", A1, idempotency_key="c")
    undone = [http.post("/v1/operations/c/undo", headers=ADMIN).json()["status"] for _ in range(2)]
    assert (undone, http.gateway.runs["reopen_order"]) == (["executed", "replayed"], 1)
    assert problem(http.post("/v1/operations/r/undo", headers=ADMIN)) == (409, "operation_conflict")


def test_cancelling_a_session_stops_only_its_writes():
    with served({"jwt": JWT, "headers": {"session": "X-Session"}}) as http:
        assert http.post("/v1/session/cancel", headers=ANN | {"X-Session": "1"}).status_code == 204
        assert problem(call(http, "cancel_order", A1, x_session="1")) == (409, "session_cancelled")
        assert call(http, "cancel_order", A1, x_session="2").status_code == 200
        assert call(http, "cancel_order", A1, BOB, x_session="1").status_code == 200


def test_metrics_cover_all_tenants_so_they_need_their_own_permission(http):
    call(http, "get_order", A1)
    assert [http.get("/metrics", headers=who).status_code for who in ({}, ANN, ADMIN)] == [401, 403, 403]
    eventually(lambda: "get_order" in http.get("/metrics", headers=bearer(scope="freshcall:metrics")).text)


def test_a_fault_of_the_gateway_is_a_problem_whose_log_holds_no_data(http, monkeypatch, caplog):
    monkeypatch.setattr(http.gateway.toolbox, "visible_to", lambda caller: {}[caller.user])
    response = http.get("/v1/tools", headers=bearer("hunter2"))
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert "KeyError at " in caplog.text and "hunter2" not in caplog.text + response.text


def test_a_write_whose_result_is_not_json_says_that_it_ran(http):
    @http.gateway.write(changes=[])
    def move():
        return pydantic.RootModel[object](object())

    http.gateway.write(changes=[], name="board")(lambda: [{(1, 2): "rook"}])
    assert http.post("/v1/tools/board", headers=bearer()).json()["value"] == [{"(1, 2)": "rook"}]
    response = http.post("/v1/tools/move", headers=bearer())
    assert (response.status_code, response.json()["code"]) == (424, "unsendable_result")


def test_half_a_character_is_sent_escaped(http):
    @http.gateway.read(ttl=60)
    def file_name():
        return "\udcff.txt"

    headers, body = mcp_request("tools/call", {"name": "file_name"})
    for _ in range(2):
        reply = http.post("/mcp", headers=headers | bearer(), json=body).json()
        assert reply["result"]["content"][0]["text"] == "\udcff.txt"
        assert http.post("/v1/tools/file_name", headers=bearer()).json()["value"] == "\udcff.txt"
