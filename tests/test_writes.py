"""The ledger: replays, unknown outcomes, approval, confirmation, undo, audit and erasure."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from freshcall import Acknowledgement, ConfigError, Gateway, Refused, ReplayedFailure, acting_as
from freshcall.gateway.operations import described
from tests.faults import eventually, unpluggable
from tests.shop import ANN, BOB, HttpError, Shop, once, raising

pytestmark = pytest.mark.usefixtures("ann")


@pytest.fixture
def shop():
    return Shop()


def refusal(function, *arguments):
    with pytest.raises(Refused) as refused:
        function(*arguments)
    return refused.value


def leave_unknown(shop, write, *, took_effect=False):
    shop.during_write = once(
        lambda: (took_effect and shop.status.update(A1="cancelled"), raising(TimeoutError())())
    )
    with pytest.raises(TimeoutError):
        write("A1")


class TestOperationIds:
    def test_a_write_is_never_a_cache_hit(self, shop, gateway):
        write = shop.on(gateway).set_status
        assert [write.using(operation_id=each)("A1")["run"] for each in (None, None, "a", "b")] == [
            1,
            2,
            3,
            4,
        ]

    def test_an_id_belongs_to_one_user_and_one_request(self, shop, gateway):
        write = shop.on(gateway).set_status.using(operation_id="op")
        other = gateway.write(name="other")(lambda order_id: None).using(operation_id="op")
        write("A1")
        assert refusal(write, "A2").code == refusal(other, "A1").code == "operation_conflict"
        with acting_as(BOB):
            assert write.call("A1").status == "executed"

    @pytest.mark.parametrize("operation_id", ["", " ", "x" * 513, "\ud800"])
    def test_a_bad_id_is_refused(self, shop, gateway, operation_id):
        assert (
            refusal(shop.on(gateway).set_status.using(operation_id=operation_id), "A1").code
            == "bad_arguments"
        )

    @pytest.mark.parametrize("error", [ValueError("no stock"), HttpError(409), PermissionError(13, "no")])
    def test_a_failure_is_replayed(self, shop, gateway, error):
        write = shop.on(gateway).set_status.using(operation_id="op")
        shop.during_write = raising(error)
        with pytest.raises(type(error)):
            write("A1")
        with pytest.raises(ReplayedFailure, match=re.escape(str(error))):
            write("A1")
        assert shop.calls["set_status"] == 1

    @pytest.mark.parametrize(
        "error", [HttpError(400), HttpError(403), HttpError(429), ConnectionRefusedError()]
    )
    def test_a_rejection_frees_the_id_and_the_receipt(self, shop, gateway, error):
        tools = shop.on(gateway, write={"receipt_from": "get_order"})
        write = tools.set_status.using(operation_id="op", receipt=tools.get_order.call("A1").receipt)
        shop.during_write = once(raising(error))
        with pytest.raises(type(error)):
            write("A1")
        assert write.call("A1").status == "executed"
        assert sorted(operation.state for operation in gateway.operations.find()) == ["rejected", "succeeded"]

    def test_what_the_caller_is_handling_says_nothing_about_the_write(self, shop, gateway):
        shop.during_write = raising(HttpError(400))
        try:
            raise TimeoutError
        except TimeoutError:
            with pytest.raises(HttpError):
                shop.on(gateway).set_status.using(operation_id="op")("A1")
        assert gateway.operations.get("op").state == "rejected"

    @pytest.mark.parametrize("is_async", [False, True])
    def test_nor_does_it_hide_what_a_tool_on_another_thread_was_handling(self, gateway, is_async):
        def send():
            try:
                raise TimeoutError
            except TimeoutError:
                raise HttpError(400)  # noqa: B904

        async def send_async():
            send()

        gateway.write(name="send", timeout=30)(send_async if is_async else send)
        try:
            raise KeyError
        except KeyError:
            with pytest.raises(HttpError):
                gateway.call("send", operation_id="op")
        assert gateway.operations.get("op").state == "unknown"

    def test_a_refusal_is_not_replayed_once_its_cause_is_gone(self, gateway):
        file = {"text": "old", "was_read": False}
        read = gateway.read(ttl=9, name="read")(lambda: file.update(was_read=True) or file["text"])
        write = gateway.write(name="write")(
            lambda text: file.update(text=text) if file["was_read"] else "Error: unread"
        )
        assert [write("new"), read(), write("new"), read()] == ["Error: unread", "old", None, "new"]

    def test_a_tool_can_take_its_id(self, gateway):
        charge = gateway.write(pass_id_as="key", name="charge")(lambda cents, key: key)
        assert charge.using(operation_id="op")(5) == "op"
        assert charge.call(5, key="op").status == "replayed"
        assert charge(5) != charge(5)

    def test_new_code_replays_what_old_code_ran(self, gateway):
        gateway.write(name="pay")(lambda cents: "old").using(operation_id="op")(5)
        newer = gateway.write(name="pay", changes="a")(lambda cents, note=None: "new")
        assert newer.using(operation_id="op")(5) == "old"

    def test_records_go_after_the_retention_unless_unsettled(self, shop, clock):
        write = shop.on(Gateway("shop", "memory://", clock=clock, retention="1d")).set_status
        write.using(operation_id="done")("A2")
        leave_unknown(shop, write.using(operation_id="lost"))
        clock.advance("2d")
        assert write.using(operation_id="done").call("A2").status == "executed"
        assert refusal(write.using(operation_id="lost"), "A1").code == "outcome_unknown"

    def test_an_outcome_that_the_store_missed_is_recorded_later(self, shop):
        write = shop.on(gateway := Gateway("shop", "memory://")).set_status.using(operation_id="op")
        plug = unpluggable(gateway)
        shop.during_write = lambda: setattr(plug, "is_down", True)
        assert "store down" in write.call("A1").reason
        plug.is_down = False
        assert write.call("A1").status == "replayed"

    def test_a_generator_cannot_be_a_write(self, gateway):
        with pytest.raises(ConfigError, match="generator"):
            gateway.write(name="stream")(lambda: (yield))


class TestUnknownOutcomes:
    def test_the_same_write_is_refused_for_ten_minutes_and_its_tags_held_for_one(self, shop, gateway, clock):
        tools = shop.on(gateway)
        leave_unknown(shop, tools.set_status)
        assert [tools.get_order.call("A1").reason for _ in range(2)] == ["held by set_status"] * 2
        assert tools.set_status("A1", "other arguments")
        clock.advance("9m")
        assert [tools.get_order.call("A1").status for _ in range(2)] == ["miss", "hit"]
        assert refusal(tools.set_status, "A1").code == "outcome_unknown"
        clock.advance("2m")
        assert tools.set_status.call("A1").status == "executed"

    @pytest.mark.parametrize(("state", "status"), [("succeeded", "replayed"), ("rejected", "executed")])
    def test_a_person_settles_it_which_stamps_again(self, shop, gateway, clock, state, status):
        tools = shop.on(gateway)
        leave_unknown(shop, write := tools.set_status.using(operation_id="op"))
        clock.advance(61), tools.get_order("A1")
        assert [operation.id for operation in gateway.operations.find(state="unknown")] == ["op"]
        assert gateway.operations.settle("op", state, by="eve").settlement.by == "eve"
        assert tools.get_order.call("A1").status == "miss"
        assert write.call("A1").status == status

    def test_reconcile_is_asked_at_once(self, shop, gateway):
        write = shop.on(
            gateway, write={"reconcile": lambda attempt: {"found": attempt.arguments["order_id"]}}
        )
        shop.during_write = raising(HttpError(502))
        result = write.set_status.using(operation_id="op").call("A1")
        assert (result.value, result.confirmation) == ({"found": "A1"}, "reported")
        assert write.set_status.using(operation_id="op")("A1") == {"found": "A1"}

    @pytest.mark.parametrize(("verdict", "runs"), [(True, 1), (False, 2)])
    def test_and_again_on_a_repeat(self, shop, gateway, verdict, runs):
        verdicts = iter([None, None, verdict])
        write = shop.on(gateway, write={"reconcile": lambda attempt: next(verdicts)}).set_status.using(
            operation_id="op"
        )
        leave_unknown(shop, write)
        assert refusal(write, "A1").code == "outcome_unknown"
        write("A1")
        assert shop.calls["set_status"] == runs

    def test_reconcile_can_be_a_read_and_a_condition(self, shop, gateway):
        probe = {"read": "get_order", "when": "status == argument('status')"}
        leave_unknown(shop, shop.on(gateway, write={"reconcile": probe}).set_status.using(operation_id="op"))
        assert gateway.operations.reconcile("op").state == "unknown"
        shop.status["A1"] = "cancelled"
        assert gateway.operations.reconcile("op").state == "succeeded"

    def test_a_thread_that_outlives_its_timeout_is_seen_through(self, shop):
        release, gateway = threading.Event(), Gateway("shop", "memory://")
        shop.during_write = lambda: release.wait(30)
        tools = shop.on(gateway, write={"timeout": 0.02, "reconcile": lambda attempt: False})
        write = tools.set_status.using(operation_id="op")
        with pytest.raises(TimeoutError):
            write("A1")
        assert refusal(write, "A1").code == "outcome_unknown"
        assert "still running" in str(refusal(gateway.operations.settle, "op", "rejected"))
        release.set()
        eventually(lambda: gateway.operations.get("op").state == "succeeded")
        assert (write("A1")["run"], tools.get_order("A1")["status"]) == (1, "cancelled")
        assert refusal(tools.set_status, "A1").code == "already_done"
        assert shop.calls["set_status"] == 1
        assert shop.on(gateway).set_status("A1")["run"] == 2

    @pytest.mark.parametrize("verdict", [[], {}, "", 0, "Error: down", {"error": "down"}])
    def test_a_reconcile_that_finds_nothing_or_fails_settles_nothing(self, shop, gateway, verdict):
        write = shop.on(gateway, write={"reconcile": lambda attempt: verdict}).set_status
        leave_unknown(shop, write.using(operation_id="op"))
        assert gateway.operations.get("op").state == "unknown"

    def test_the_way_out_can_be_pasted_into_a_shell(self, shop, gateway):
        leave_unknown(shop, write := shop.on(gateway).set_status.using(operation_id="-a; rm b"))
        assert "settle --as succeeded -- '-a; rm b'`" in str(refusal(write, "A1"))


class TestApproval:
    @pytest.mark.parametrize("verdict", [False, "no"])
    def test_a_hook_decides(self, shop, gateway, verdict):
        approve = {"approve": lambda attempt: attempt.arguments["order_id"] == "A1" or verdict}
        write = shop.on(gateway, write=approve).set_status
        assert write("A1")
        assert refusal(write, "A2").code == "approval_denied"
        assert [(each.state, each.approval.by) for each in gateway.operations.find(state="succeeded")] == [
            ("succeeded", "hook")
        ]
        assert shop.status["A2"] == "open"

    def test_an_operator_approves_those_exact_arguments_once(self, shop, gateway):
        write = shop.on(gateway, write={"approve": True}).set_status
        pending = refusal(write, "A1").operation_id
        assert described(gateway.operations.get(pending))["arguments"] == {
            "order_id": "A1",
            "status": "cancelled",
        }
        gateway.operations.approve(pending)
        assert refusal(write, "A2").code == "approval_pending"
        assert write.call("A1").operation_id == pending
        assert refusal(write, "A1").code == "approval_pending"
        assert gateway.operations.get(pending).arguments is None

    def test_an_approval_can_be_withdrawn_until_it_is_used(self, shop, gateway):
        write = shop.on(gateway, write={"approve": True}).set_status
        gateway.operations.approve(pending := refusal(write, "A1").operation_id)
        gateway.operations.deny(pending)
        assert refusal(write, "A1").code == "approval_denied"

    @pytest.mark.anyio
    async def test_two_like_writes_at_once_are_both_asked_about(self, gateway):
        async def approve(attempt):
            await asyncio.sleep(0)
            return True

        @gateway.write(approve=approve)
        async def pay():
            return "paid"

        assert await asyncio.gather(pay(), pay()) == ["paid"] * 2

    def test_a_waiting_write_goes_on_when_approved_elsewhere(self, shop, place):
        write = shop.on(place.gateway(caller=ANN), write={"approve": True}).set_status
        operations = place.gateway().operations
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(write.using(operation_id="op").call, "A1")
            eventually(lambda: list(operations.find(state="awaiting")))
            assert not shop.calls
            operations.approve("op")
        assert waiting.result().status == "executed"

    @pytest.mark.parametrize("meanwhile", ["nothing", "a stamp", "an unannounced change"])
    def test_people_are_slower_than_receipts(self, shop, gateway, clock, meanwhile):
        tools = shop.on(gateway, write={"approve": True, "receipt_from": "get_order"})
        write = tools.set_status.using(receipt=tools.get_order.call("A1").receipt)
        pending = refusal(write, "A1").operation_id
        clock.advance("20m")
        if meanwhile == "a stamp":
            gateway.invalidate(tag="order:A1")
        if meanwhile == "an unannounced change":
            shop.status["A1"] = "shipped"
        gateway.operations.approve(pending)
        if meanwhile == "nothing":
            assert write.call("A1").status == "executed"
        else:
            assert (refusal(write, "A1").code, shop.calls["set_status"]) == ("receipt_outdated", 0)


@pytest.mark.parametrize(
    ("answers", "level"),
    [
        ([False, None, True], "reported"),
        (["physical"], "physical"),
        ([False] * 99, "accepted"),
        ([], "accepted"),
    ],
)
def test_confirmation_is_never_more_than_is_known(shop, gateway, answers, level):
    left = iter(answers)
    write = shop.on(gateway, write={"confirm": lambda attempt: next(left)}).set_status.using(
        operation_id="op"
    )
    assert [write.call("A1").confirmation for _ in range(2)] == [level] * 2


def test_undo_runs_the_compensating_write_once_as_the_same_caller(shop, gateway):
    undone = []
    gateway.write(name="reopen")(lambda order, run: undone.append((order, run)))
    undo = {"write": "reopen", "arguments": {"order": "order_id", "run": "result.run"}}
    with acting_as(BOB):
        operation_id = shop.on(gateway, write={"undo": undo}).set_status.call("A1").operation_id
    assert [gateway.operations.undo(operation_id).status for _ in range(2)] == ["executed", "replayed"]
    assert undone == [("A1", 1)]
    assert [operation.user for operation in gateway.operations.find(tool="reopen")] == ["bob"]


def test_a_cancelled_session_sends_no_new_writes_and_settles_those_sent(shop, place):
    caller = replace(ANN, session="s1")
    here, there = shop.on(place.gateway()), place.gateway()
    undeclared = here.gateway.add(lambda: None, name="undeclared")
    shop.during_write = once(lambda: there.cancel_session(caller))
    with acting_as(caller):
        assert [here.set_status.using(operation_id="op").call("A1").status for _ in range(2)] == [
            "executed",
            "replayed",
        ]
        assert refusal(here.set_status, "A2").code == refusal(undeclared).code == "session_cancelled"
    with acting_as(replace(ANN, session="s2")):
        assert here.set_status("A2")


class TestAudit:
    def test_writes_and_refusals_are_listed_and_filtered(self, shop, place):
        gateway = place.gateway()
        write = shop.on(gateway, write={"permissions": "write"}).set_status
        with acting_as(replace(ANN, permissions="write")):
            write("A1"), write("A2")
        with acting_as(BOB):
            refusal(write, "A1")
        found = list(gateway.operations.find())
        assert [(each.user, each.state, each.detail) for each in found] == [
            ("bob", "refused", "not_allowed"),
            *[("ann", "succeeded", None)] * 2,
        ]
        assert found[0].digest == found[2].digest != found[1].digest
        assert not any(each.arguments or each.result for each in found)
        assert list(gateway.operations.find(user="ann", tool="set_status", limit=1)) == found[1:2]
        assert list(gateway.operations.find(tenant="zenith")) == []

    def test_listing_pages_through_equal_times(self, gateway):
        write = gateway.write(name="write", changes=[])(lambda: None)
        made = {write.call().operation_id for _ in range(1100)}
        assert sorted(operation.id for operation in gateway.operations.find()) == sorted(made)

    def test_a_sensitive_write_keeps_only_an_acknowledgement(self, tmp_path):
        gateway = Gateway("shop", f"sqlite:///{tmp_path}/state.db")
        reset = gateway.write(sensitive=True, name="reset")(lambda old: "hunter2").using(operation_id="op")
        assert [reset("hunter1"), reset("hunter1")] == ["hunter2", Acknowledgement("op")]
        assert not any(b"hunter" in file.read_bytes() for file in tmp_path.iterdir())

    def test_erasing_a_user_keeps_only_bare_ids(self, shop, place):
        tools = shop.on(place.gateway(), write={"receipt_from": "get_order"})
        for caller in (replace(ANN, user="forget-me"), BOB):
            with acting_as(caller):
                tools.set_status.using(operation_id="op", receipt=tools.get_order.call("A1").receipt)("A1")
                refusal(tools.set_status, "A2")
        tools.gateway.invalidate(user="forget-me", erase=True)
        assert sorted(each.user for each in tools.gateway.operations.find()) == ["", "bob", "bob"]
        assert not any(b"forget-me" in file.read_bytes() for file in place.folder.iterdir() if file.is_file())
        with acting_as(replace(ANN, user="forget-me")):
            assert "erased" in str(refusal(tools.set_status.using(operation_id="op"), "A1"))
