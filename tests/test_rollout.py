import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Gateway, acting_as, current_caller
from freshcall.testing import FakeClock
from tests.telemetry.support import HttpError, Origin, counts, eventually, user

pytestmark = pytest.mark.usefixtures("ann")


def scored(gateway, kind="shadow"):
    names = ("shadow_hit", "shadow_wrong") if kind == "shadow" else ("verified", "verify_mismatch")
    return tuple(counts(gateway).get(name, 0) for name in names)


def verified_hit(gateway, get_order):
    before = scored(gateway, "verify")[0]
    result = get_order.call("A1")
    assert result.status == "hit"
    eventually(lambda: scored(gateway, "verify")[0] > before)
    return result.value


def mismatch(gateway, origin, get_order, times):
    for _ in range(times):
        origin.answer += "!"
        verified_hit(gateway, get_order)


class TestShadow:
    def test_always_calls_the_origin_and_scores_what_a_hit_would_have_said(self, place):
        gateway, origin = place.gateway(), Origin()
        get_order = origin.read_on(gateway, mode="shadow", cost=0.5)
        assert [get_order("A1"), get_order("A1")] == ["open", "open"]
        origin.answer = "shipped"
        assert get_order.call("A1").reason == "shadow mode"
        assert get_order("A1") == "shipped"
        assert (origin.calls, scored(gateway)) == (4, (3, 2))
        assert counts(gateway)["shadow_dollars_saved"] == 0.5
        assert "hit" not in counts(gateway)

    def test_the_environment_puts_every_tool_in_it(self, monkeypatch):
        monkeypatch.setenv("FRESHCALL_MODE", "shadow")
        gateway, origin = Gateway("shop", "memory://"), Origin()
        get_order = origin.read_on(gateway)
        get_order("A1"), get_order("A1")
        assert gateway.cached(gateway.begin("get_order", {"order_id": "A1"})) is None
        assert (origin.calls, scored(gateway)) == (2, (1, 0))

    def test_a_write_that_races_the_origin_is_no_wrong_hit(self, place):
        gateway, elsewhere, origin = place.gateway(), place.gateway(), Origin()
        get_order = origin.read_on(gateway, mode="shadow")
        get_order("A1")
        origin.answer = lambda: elsewhere.invalidate(tag="order:A1") or "cancelled"
        assert get_order("A1") == "cancelled"
        assert scored(gateway) == (0, 0)

    @pytest.mark.parametrize(
        ("answer", "score"),
        [
            (HttpError(403), (1, 1)),
            (HttpError(404), (1, 1)),
            ("Error: no such order", (1, 1)),
            (HttpError(503), (0, 0)),
            (HttpError(429), (0, 0)),
            (RuntimeError("a bug"), (0, 0)),
        ],
    )
    def test_a_hit_is_wrong_where_the_origin_says_no_but_not_where_it_is_down(self, gateway, answer, score):
        origin = Origin()
        get_order = origin.read_on(gateway, mode="shadow", stale_if_error=60, error_ttl=60)
        get_order("A1")
        origin.answer = answer
        try:
            got = get_order("A1")
        except Exception as error:
            got = error
        assert got is answer
        assert scored(gateway) == score

    def test_shows_sharing_that_would_leak_under_the_scope_of_the_caller(self, gateway):
        gateway.observe(scopes=["support"])
        origin = Origin(lambda: "open" if current_caller().user == "cy" else HttpError(403))
        get_order = origin.read_on(gateway, mode="shadow", share="tenant")
        for name in ("cy", "di"):
            with acting_as(user(name, "support")), suppress(HttpError):
                get_order("A1")
        assert counts(gateway)["scope:shadow_wrong:support"] == 1

    def test_serves_nothing_stale(self, gateway, clock):
        origin = Origin()
        get_order = origin.read_on(gateway, mode="shadow", stale_if_error=600, error_ttl=60)
        get_order("A1")
        clock.advance(61)
        origin.answer = HttpError(503)
        for _ in range(2):
            with pytest.raises(HttpError):
                get_order("A1")
        assert origin.calls == 3

    def test_key_order_and_redacted_fields_are_no_difference(self, gateway):
        origin = Origin({"a": 1, "b": 2, "trace": 1})
        get_order = origin.read_on(gateway, mode="shadow", redact=["trace"])
        get_order("A1")["a"] = "changed by the caller"
        origin.answer = {"trace": 2, "b": 2, "a": 1}
        get_order("A1")
        assert scored(gateway) == (1, 0)

    @given(
        st.lists(st.tuples(st.sampled_from(["read", "read", "write", "drift", "wait"]), st.integers(0, 2)))
    )
    def test_predicts_exactly_what_switching_on_does(self, steps):
        def run(mode):
            clock, orders, wrong = FakeClock(), [0, 0, 0], 0
            with Gateway("shop", "memory://", clock=clock, caller=user("ann")) as gateway:
                read = gateway.read(name="get_order", ttl=60, depends_on=["order:{n}"], mode=mode)
                get_order = read(lambda n: orders[n])
                for step, n in steps:
                    orders[n] += step in ("write", "drift")
                    if step == "read":
                        wrong += get_order(n) != orders[n]
                    elif step == "write":
                        gateway.invalidate(tag=f"order:{n}")
                    elif step == "wait":
                        clock.advance(25)
                return scored(gateway), (counts(gateway).get("hit", 0), wrong)

        (predicted, served_in_shadow), (_, served) = run("shadow"), run("on")
        assert (predicted, served_in_shadow) == (served, (0, 0))


class TestRollout:
    @staticmethod
    def users_with_hits(share):
        with Gateway("shop", "memory://") as gateway:
            Origin().read_on(gateway, rollout=share)

            def status(number):
                return gateway.call("get_order", {"order_id": "A1"}, caller=user(f"user-{number}")).status

            return {number for number in range(1000) if status(number) and status(number) == "hit"}

    def test_takes_that_share_of_users_and_a_larger_share_only_adds_to_them(self):
        none, few, half, everyone = map(self.users_with_hits, (0, 0.1, 0.5, 1))
        assert set() == none < few < half < everyone == set(range(1000))
        assert len(few) == pytest.approx(100, abs=30)
        assert len(half) == pytest.approx(500, abs=50)
        assert few == self.users_with_hits(0.1)

    def test_the_others_get_no_shared_entry_and_are_told_why(self, gateway):
        Origin().read_on(gateway, rollout=0.5, share="public")
        results = [gateway.call("get_order", {"order_id": "A1"}, caller=user(n)) for n in range(40)]
        assert {(each.status, each.reason) for each in results} == {
            ("miss", "first seen"),
            ("hit", None),
            ("bypass", "not rolled out to this user"),
        }


class TestVerify:
    def test_asks_again_behind_the_hit_as_the_same_caller(self, gateway, ann):
        origin, release, callers = Origin(), threading.Event(), []
        get_order = origin.read_on(gateway, verify=1)
        get_order("A1")
        origin.answer = lambda: (callers.append(current_caller()), release.wait(20), "open")[-1]
        assert [get_order.call("A1").status for _ in range(5)] == ["hit"] * 5
        release.set()
        eventually(lambda: scored(gateway, "verify") == (1, 0))
        assert callers == [ann]
        assert [counts(gateway)[name] for name in ("hit", "miss", "recheck")] == [5, 1, 1]

    @pytest.mark.anyio
    async def test_works_on_an_event_loop(self, gateway):
        import asyncio

        answers = iter(["open", "shipped", "shipped"])

        @gateway.read(ttl=60, verify=1)
        async def get_order():
            return next(answers)

        assert [await get_order(), await get_order()] == ["open", "open"]
        async with asyncio.timeout(20):
            while scored(gateway, "verify") != (1, 1):
                await asyncio.sleep(0.002)
        assert await get_order() == "shipped"

    def test_samples_that_share_of_hits(self, gateway):
        origin = Origin()
        get_order = origin.read_on(gateway, verify=0.2)
        for number in range(2000):
            get_order(number // 2)
        eventually(lambda: not gateway.engine.reader.rechecking)
        assert 120 < origin.calls - 1000 < 280

    @pytest.mark.parametrize("answer", ["shipped", "Error: no such order", HttpError(403), HttpError(404)])
    def test_a_mismatch_outdates_the_entry_in_every_process(self, place, answer):
        gateway, origin = place.gateway(), Origin()
        get_order, elsewhere = origin.read_on(gateway, verify=1), origin.read_on(place.gateway())
        get_order("A1")
        assert elsewhere.call("A1").status == "hit"
        origin.answer = answer
        assert verified_hit(gateway, get_order) == "open"
        origin.answer = "shipped"
        eventually(lambda: elsewhere("A1") == "shipped")
        assert (scored(gateway, "verify"), counts(gateway)["freshness_violation"]) == ((1, 1), 1)

    @pytest.mark.parametrize("cause", ["outage", "write"])
    def test_an_outage_or_a_racing_write_is_no_mismatch(self, place, cause):
        gateway, elsewhere, origin = place.gateway(), place.gateway(), Origin()
        get_order = origin.read_on(gateway, verify=1)
        get_order("A1")
        origin.answer = HttpError(503) if cause == "outage" else lambda: elsewhere.invalidate(tag="order:A1")
        get_order("A1")
        eventually(lambda: not gateway.engine.reader.rechecking)
        assert origin.calls == 2
        assert not {"verified", "verify_mismatch", "freshness_violation"} & set(counts(gateway))

    def test_arguments_changed_after_the_hit_do_not_reach_its_entry(self, gateway):
        changed, asked = threading.Event(), []

        @gateway.read(ttl=60, verify=1, name="get_order")
        def total(numbers):
            asked.append(1)
            return (len(asked) == 1 or changed.wait(20)) and sum(numbers)

        numbers = [1, 2]
        total(numbers), total(numbers)
        numbers.append(100)
        changed.set()
        eventually(lambda: scored(gateway, "verify")[0])
        assert total([1, 2]) == 3

    def test_repeated_mismatches_put_the_tool_in_shadow_mode_everywhere_and_say_so(self, place, caplog):
        gateway, origin = place.gateway(), Origin()
        get_order = origin.read_on(gateway, verify=1)
        running = origin.read_on(place.gateway(), verify=1e-12)
        get_order("A1")
        mismatch(gateway, origin, get_order, 2)
        assert running.call("A1").status == "hit"
        mismatch(gateway, origin, get_order, 1)
        reason = "shadow mode, because verified hits kept differing"
        assert get_order.call("A1").reason == reason
        assert "get_order is back in shadow mode" in caplog.text
        assert counts(gateway)["demoted"] == 1
        assert origin.read_on(place.gateway(), verify=1).call("A1").reason == reason
        eventually(lambda: running.call("A1").reason == reason)
        mended = origin.read_on(place.gateway(), verify=1e-12, ttl=5)
        assert [mended.call("A1").status for _ in range(2)] == ["miss", "hit"]

    def test_rare_mismatches_do_not(self, gateway):
        origin = Origin()
        get_order = origin.read_on(gateway, verify=1)
        get_order("A1")
        for _ in range(5):
            mismatch(gateway, origin, get_order, 1)
            for _ in range(10):
                verified_hit(gateway, get_order)
        assert scored(gateway, "verify") == (55, 5)


class TestSignsOfWrongAnswers:
    def test_a_violation_is_a_live_entry_that_the_origin_contradicts(self, gateway, clock):
        origin = Origin()
        get_order = origin.read_on(gateway)
        get_order("A1"), get_order.using(fresh=True)("A1")
        clock.advance(61)
        origin.answer = "packed"
        get_order("A1")
        assert "freshness_violation" not in counts(gateway)
        origin.answer = "shipped"
        get_order.using(fresh=True)("A1")
        assert counts(gateway)["freshness_violation"] == 1

    def test_a_correction_is_counted_and_outdates_that_entry_alone_in_every_process(self, place):
        gateway, origin = place.gateway(), Origin()
        origin.read_on(gateway)
        elsewhere = origin.read_on(place.gateway())
        elsewhere("A1"), elsewhere("B2")
        gateway.report_correction("get_order")
        gateway.report_correction("get_order", {"order_id": "A1"}, caller=user("bob"))
        assert elsewhere.call("A1").status == "hit"
        gateway.report_correction("get_order", {"order_id": "A1"})
        assert elsewhere.call("A1").reason == "outdated by a correction"
        assert [elsewhere.call(order).status for order in ("A1", "B2")] == ["hit", "hit"]
        assert counts(gateway)["correction"] == 3

    def test_a_correction_needs_no_handles(self, gateway):
        get_order = gateway.read(name="get_order", ttl=60, inject=["db"])(lambda order_id, db: "open")
        get_order("A1", object())
        gateway.report_correction("get_order", {"order_id": "A1"})
        assert get_order.call("A1", object()).status == "miss"
