"""The promises, on every kind of store. Each `place.gateway()` stands for another process."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from freshcall import Caller, Refused
from tests.faults import eventually, unpluggable
from tests.shop import ANN, BOB, ZOE, Shop, once, raising

A1 = {"order_id": "A1"}


@dataclass
class Line:
    price: Decimal
    notes: list


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def here(place, shop):
    return shop.on(place.gateway(caller=ANN))


@pytest.fixture
def there(place, shop):
    return shop.on(place.gateway(caller=ANN))


class TestPromise1NoLeak:
    def test_every_dimension_of_the_caller_is_in_the_key(self, here, there):
        changes = [
            {"tenant": "zenith"},
            {"user": "bob"},
            {"tenant": "acmea", "user": "nn"},
            {"permissions": {"admin"}},
            {"permission_version": 2},
            {"data_version": "b"},
            {"locale": "de"},
            {"context": {"region": "eu"}},
        ]
        here.get_order("A1")
        for change in changes:
            assert there.gateway.call("get_order", A1, caller=replace(ANN, **change)).status == "miss", change
        assert there.gateway.call("get_order", A1, caller=replace(ANN, session="s2")).status == "hit"

    def test_every_dimension_of_the_tool_is_in_the_key(self, place, shop, here):
        here.get_order("A1")
        for change in [{"version": "2"}, {"schema_version": 2}, {"upstream": "b"}, {"name": "b"}, {"ttl": 9}]:
            assert shop.on(place.gateway(caller=ANN), change).get_order.call("A1").status == "miss", change
        assert shop.on(place.gateway(f"{place.name}2", caller=ANN)).get_order.call("A1").status == "miss"
        assert shop.on(place.gateway(caller=ANN)).get_order.call("A1").status == "hit"

    @pytest.mark.parametrize("caller", [None, Caller("acme", ""), Caller("", "ann"), Caller(" ", " ")])
    def test_a_missing_caller_is_an_error(self, place, shop, caller):
        tools = shop.on(place.gateway(caller=caller))
        for tool in (tools.get_order, tools.set_status):
            with pytest.raises(Refused, match=r"acting_as\(freshcall.Caller\(tenant="):
                tool("A1")
        assert not shop.calls

    def test_authorization_runs_on_hits_and_replays(self, place, shop):
        allowed = [True]
        tools = shop.on(place.gateway(caller=ANN, authorize=lambda caller, tool, arguments: allowed[0]))
        cancel = tools.set_status.using(operation_id="op")
        cancel("A1"), tools.get_order("A1")
        assert tools.get_order.call("A1").status == "hit"
        allowed[0] = False
        for tool in (tools.get_order, tools.get_order.call, cancel):
            with pytest.raises(Refused, match="may not call"):
                tool("A1")


class TestPromise2NoOutdatedHit:
    def test_a_write_is_seen_by_the_very_next_read_elsewhere(self, here, there):
        for round_ in range(15):
            there.get_order("A1"), there.get_order("A1")
            here.set_status("A1", round_)
            assert there.get_order("A1")["status"] == round_

    @pytest.mark.parametrize(
        "selector",
        [
            {},
            {"tenant": "acme"},
            {"user": "ann"},
            {"tool": "get_order"},
            {"tag": "ORDER:a1 "},
            {"tag": "order:*"},
        ],
    )
    def test_so_is_an_invalidation(self, here, there, selector):
        there.get_order("A1"), there.get_order("A1")
        here.gateway.invalidate(**selector)
        assert there.get_order.call("A1").reason == "outdated by invalidate"

    def test_a_fill_that_raced_a_write_is_not_served(self, shop, here, there):
        shop.during_read = once(lambda: threading_call(there.set_status, "A1"))
        assert here.get_order("A1")["status"] == "open"
        assert here.get_order("A1")["status"] == there.get_order("A1")["status"] == "cancelled"

    def test_nothing_is_reused_while_a_write_runs(self, shop, here, there):
        there.get_order("A1")
        during = []
        shop.during_write = lambda: (
            time.sleep(0.02),
            during.append(threading_call(there.get_order.call, "A1")),
        )
        here.set_status("A1")
        assert during[0].reason == "held by set_status"
        assert there.get_order("A1")["status"] == "cancelled"

    def test_a_write_that_fails_outdates_too(self, shop, here, there):
        there.get_order("A1")
        shop.during_write = raising(ValueError())
        with pytest.raises(ValueError):
            here.set_status("A1")
        assert there.get_order.call("A1").status == "miss"

    def test_a_process_that_starts_later_learns_of_earlier_writes(self, place, shop, here):
        here.get_order("A1"), here.get_order("A2")
        here.set_status("A1")
        late = shop.on(place.gateway(caller=ANN))
        assert [late.get_order.call(order).status for order in ("A1", "A2")] == ["miss", "hit"]

    def test_what_a_write_does_not_touch_stays(self, here):
        here.get_order("A2"), here.gateway.call("get_order", A1, caller=ZOE)
        here.gateway.call("get_order", A1, caller=BOB)
        here.set_status("A1")
        assert here.get_order.call("A2").status == "hit"
        assert here.gateway.call("get_order", A1, caller=ZOE).status == "hit"
        assert here.gateway.call("get_order", A1, caller=BOB).status == "miss"


def test_promise_3_a_hit_equals_a_miss(place):
    value = {
        "lines": [Line(Decimal("1.10"), [b"x", (1, 2.0)])],
        "at": datetime(2027, 1, 2, tzinfo=UTC),
        1: {True},
    }
    expected = repr(value)

    def reader():
        return place.gateway(caller=ANN).read(ttl=60, name="read", version="1")(lambda: value)

    first, second = reader(), reader()
    first()
    for read in [first, second] * 4:
        hit = read.call()
        assert (hit.status, repr(hit.value)) == ("hit", expected)
        hit.value["lines"][0].notes.clear()
        hit.value[1].add(5)
        value["lines"].clear()


class TestPromise4NothingIsCachedUnlessDeclared:
    def test_an_undeclared_tool_runs_each_time_and_outdates_its_upstream(self, here):
        runs = []
        add_item = here.gateway.add(lambda: runs.append(1), name="add_item")
        here.get_order("A1")
        assert [add_item.call().status for _ in range(2)] == ["executed"] * 2
        assert len(runs) == 2
        assert here.get_order.call("A1").reason == "outdated by add_item"
        assert list(here.gateway.operations.find()) == []

    @pytest.mark.parametrize("error", ["Error: no such order", {"error": "busy"}, '{"error": {"code": 5}}'])
    def test_errors_are_not_results(self, place, error):
        answers = iter([error, "fine"])
        read = place.gateway(caller=ANN).read(ttl=60, name="read")(lambda: next(answers))
        assert [read(), read(), read()] == [error, "fine", "fine"]


class TestPromise5AWriteRunsAtMostOnce:
    def test_across_processes(self, shop, here, there):
        first = here.set_status.using(operation_id="op").call("A1")
        again = there.set_status.using(operation_id="op").call("A1", status="cancelled")
        assert (first.status, again.status, again.value) == ("executed", "replayed", first.value)
        assert shop.calls["set_status"] == 1

    def test_in_a_race(self, shop, here, there):
        shop.during_write = lambda: time.sleep(0.05)
        with ThreadPoolExecutor(8) as pool:
            racing = [
                pool.submit(p.set_status.using(operation_id="op").call, "A1") for p in [here, there] * 4
            ]
        assert sorted(each.result().status for each in racing) == ["executed"] + ["replayed"] * 7
        assert shop.calls["set_status"] == 1

    def test_when_the_outcome_is_unknown(self, shop, here, there):
        shop.during_write = raising(TimeoutError())
        with pytest.raises(TimeoutError):
            here.set_status.using(operation_id="op")("A1")
        for operation_id in ("op", "another", None):
            with pytest.raises(Refused, match="operations settle --as succeeded op"):
                there.set_status.using(operation_id=operation_id)("A1")
        assert shop.calls["set_status"] == 1


class TestPromise6NoActionOnAnOutdatedRead:
    @pytest.fixture
    def guarded(self, place, shop):
        return shop.on(place.gateway(caller=ANN), write={"receipt_from": "get_order"})

    def test_a_change_and_a_change_back_void_the_receipt(self, shop, guarded, there):
        receipt = guarded.get_order.call("A1").receipt
        there.set_status("A1", "shipped"), there.set_status("A1", "open")
        with pytest.raises(Refused, match="changed by set_status") as refused:
            guarded.set_status.using(receipt=receipt)("A1")
        assert refused.value.current["get_order"]["status"] == "open"
        assert shop.calls["set_status"] == 2

    def test_of_two_writes_on_the_same_state_one_runs(self, shop, guarded):
        receipts = [guarded.get_order.call("A1").receipt for _ in range(6)]
        with ThreadPoolExecutor(6) as pool:
            racing = [pool.submit(guarded.set_status.using(receipt=receipt), "A1") for receipt in receipts]
        codes = [each.exception() and each.exception().code for each in racing]
        assert sorted(codes, key=str) == [None] + ["receipt_outdated"] * 5
        assert shop.calls["set_status"] == 1


class TestPromise7TheCacheIsNeverTheOutage:
    def test_reads_go_to_the_origin_and_leave_the_store_alone(self, here):
        plug = unpluggable(here.gateway)
        plug.is_down = True
        results = [here.get_order.call("A1") for _ in range(200)]
        assert {(result.status, result.reason) for result in results} == {("bypass", "store down")}
        assert plug.asked < 100
        plug.is_down = False
        eventually(lambda: here.get_order.call("A1").status == "hit")

    def test_only_what_needs_the_store_is_refused(self, shop, here):
        unpluggable(here.gateway).is_down = True
        for needs_it in (here.gateway.invalidate, lambda: here.set_status.using(operation_id="op")("A1")):
            with pytest.raises(Refused, match="down"):
                needs_it()
        assert not shop.calls
        assert "store down" in here.set_status.call("A1").reason

    def test_stamps_are_delivered_before_the_next_hit(self, here, there):
        plug = unpluggable(here.gateway)
        here.get_order("A1"), there.get_order("A1"), here.get_order("A2")
        plug.is_down = True
        here.set_status("A1")
        plug.is_down = False
        eventually(lambda: here.get_order.call("A2").status == "hit")
        time.sleep(0.02)
        assert here.get_order("A1")["status"] == there.get_order("A1")["status"] == "cancelled"


def test_promise_8_nothing_personal_in_keys_counters_or_logs(place, caplog):
    gateway = place.gateway(
        caller=Caller("secret-tenant", "secret-user", context={"secret-key": "secret-value"})
    )
    sent, store = [], gateway.engine.link.store

    class Tapped:
        def __getattr__(self, name):
            found = getattr(store, name)
            return (lambda *parts: sent.append(parts) or found(*parts)) if callable(found) else found

    gateway.connect(Tapped(), gateway.engine.link.clock)
    read = gateway.read(
        ttl=60, depends_on="mail:{address}", name="read", classify=raising(ValueError("secret"))
    )
    write = gateway.add(lambda address: None, name="write")
    kept = gateway.read(ttl=60, depends_on="mail:{address}", name="kept")(lambda address: 1)
    with caplog.at_level(logging.DEBUG):
        read(lambda address: 1)("secret@example.com"), kept("secret@example.com"), write("secret@example.com")
        gateway.invalidate(tenant="secret-tenant", user="secret-user", tag="mail:secret@example.com")
    stats = gateway.stats()
    assert stats["kept"]["miss"] == 1
    assert caplog.text
    assert "secret" not in repr([part for part in sent if part[:1] != ("secret",)]) + caplog.text + repr(
        stats
    )


def threading_call(function, *arguments):
    """From another thread, so that it is not taken for a call that the running tool makes."""
    outcome = []
    thread = threading.Thread(target=lambda: outcome.append(function(*arguments)))
    thread.start()
    thread.join()
    return outcome[0]
