"""Expiry, sharing, tags, outcomes, redaction and nested reads."""

import asyncio
import threading
from dataclasses import dataclass, replace

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Caller, ConfigError, Gateway, Refused, acting_as, current_caller
from freshcall.core import marks
from freshcall.core.tags import Template, normal
from freshcall.testing import MemoryStore, isolated
from tests.faults import eventually
from tests.shop import ANN, BOB, ZOE, HttpError, Shop, raising

pytestmark = pytest.mark.usefixtures("ann")


def scripted(gateway, *answers, **policy):
    """A read that gives, or raises, each answer in turn."""
    left = iter(answers)

    @gateway.read(**{"ttl": 10} | policy)
    def read():
        if isinstance(answer := next(left), Exception):
            raise answer
        return answer

    return read


def statuses(gateway, tool, *callers):
    return [gateway.call(tool, caller=caller).status for caller in callers]


def test_a_result_says_why_it_was_no_hit_and_when_it_expires(gateway, clock):
    read = scripted(gateway, 1, 2, 3)
    first = read.call()
    clock.advance(9.9)
    hit = read.call()
    assert (first.reason, hit.reason, hit.observed_at) == ("first seen", None, first.observed_at)
    assert (hit.expires_at - hit.observed_at).total_seconds() == 10
    clock.advance(0.2)
    assert read.call().reason == "expired"
    assert [read.using(fresh=True)(), read()] == [3, 3]


def test_a_fresh_result_that_differs_reaches_other_processes(clock):
    shop, store = Shop(), MemoryStore(clock)
    here, there = (shop.on(Gateway("shop", store, clock=clock)) for _ in range(2))
    there.get_order("A1")
    shop.status["A1"] = "shipped"
    here.get_order.using(fresh=True)("A1")
    clock.advance(0.02)
    assert there.get_order("A1")["status"] == "shipped"


def test_mode_off_stops_reuse_while_stamps_keep_working(clock, monkeypatch):
    shop, store = Shop(), MemoryStore(clock)
    on = shop.on(Gateway("shop", store, clock=clock))
    monkeypatch.setenv("FRESHCALL_MODE", "off")
    off = shop.on(Gateway("shop", store, clock=clock))
    on.get_order("A1")
    assert [off.get_order.call("A1").status for _ in range(2)] == ["bypass"] * 2
    off.set_status("A1")
    assert on.get_order("A1")["status"] == "cancelled"


def test_isolated_gives_an_existing_gateway_an_empty_store_and_a_fake_clock():
    tools = Shop().on(Gateway("shop"))
    tools.get_order("A1")
    with isolated() as clock:
        assert [tools.get_order.call("A1").status for _ in range(2)] == ["miss", "hit"]
        clock.advance("6m")
        assert tools.get_order.call("A1").reason == "expired"
        tools.set_status("A1")
    assert tools.get_order.call("A1").status == "hit"


def test_isolated_takes_gateways_of_one_name_with_different_secrets():
    gateways = [Gateway("shop", "memory://", secret=secret) for secret in (None, "a" * 32, "b" * 32)]
    with isolated():
        assert [Shop().on(gateway).get_order.call("A1").status for gateway in gateways] == ["miss"] * 3


class TestSharing:
    def test_a_tenant_shares_among_equal_permissions(self, gateway):
        scripted(gateway, *range(9), share="tenant")
        admin = replace(BOB, permissions={"admin"})
        assert statuses(gateway, "read", ANN, BOB, admin, ZOE) == ["miss", "hit", "miss", "miss"]

    def test_a_public_read_needs_no_caller_and_any_tenant_outdates_it(self, gateway):
        scripted(gateway, *range(9), share="public", depends_on="price:*")
        assert statuses(gateway, "read", ANN, ZOE, Caller()) == ["miss", "hit", "hit"]
        gateway.invalidate(tenant="other", tag="price:tea")
        assert statuses(gateway, "read", ANN) == ["miss"]

    def test_invalidating_a_user_covers_what_others_fetched(self, gateway):
        scripted(gateway, *range(9), share="tenant")
        statuses(gateway, "read", ANN)
        gateway.invalidate(user="bob")
        assert statuses(gateway, "read", ANN, BOB, BOB) == ["hit", "miss", "hit"]

    def test_permissions_are_checked_on_a_hit(self, gateway):
        scripted(gateway, 1, share="public", permissions="prices:read")
        statuses(gateway, "read", replace(ANN, permissions="prices:read"))
        with pytest.raises(Refused, match="prices:read"):
            statuses(gateway, "read", BOB)

    def test_vary_narrows_the_context(self, gateway):
        scripted(gateway, *range(9), vary="region")
        contexts = [{"region": "eu", "db": object()}, {"region": "eu"}, {"region": "us"}]
        assert statuses(gateway, "read", *(replace(ANN, context=c) for c in contexts)) == [
            "miss",
            "hit",
            "miss",
        ]

    def test_context_that_changes_in_place_changes_the_key(self, gateway):
        scripted(gateway, *range(9))
        caller = replace(ANN, context={"projects": ["a"]})
        statuses(gateway, "read", caller)
        caller.context["projects"].append("b")
        assert statuses(gateway, "read", caller) == ["miss"]

    def test_versions_can_be_invalidated(self, gateway):
        scripted(gateway, *range(9), version="v1")
        old, new = replace(ANN, data_version=1), replace(ANN, data_version=2)
        statuses(gateway, "read", old, new)
        gateway.invalidate(version=1), gateway.invalidate(tool="other", version="v1")
        assert statuses(gateway, "read", old, new) == ["miss", "hit"]
        gateway.invalidate(tool="read", version="v1")
        assert statuses(gateway, "read", new) == ["miss"]


class TestTags:
    @pytest.mark.parametrize(
        ("depends_on", "changes", "upstream", "outdated"),
        [
            (None, None, None, True),
            (None, ["a:1"], None, True),
            (["a:1"], None, None, True),
            (None, None, "other", False),
            (["a:1"], ["a:1"], "other", True),
            (None, [], None, False),
            ([], None, None, False),
            (["a:1"], ["a:2"], None, False),
            (["a:*"], ["a:2"], None, True),
            (["a:1"], ["a:*"], None, True),
            (["a:1"], ["b:*"], None, False),
            (["a"], ["a:1"], None, True),
            (["cart:{caller.user}"], ["cart:ANN"], None, True),
            (["user:{result.id}"], ["user:{result.owner}"], None, True),
            (["user:8"], ["user:{result.owner}"], None, False),
            (["user:8"], ["user:{result.missing}"], None, True),
        ],
    )
    def test_which_writes_outdate_which_reads(self, gateway, depends_on, changes, upstream, outdated):
        read = scripted(gateway, {"id": 7}, {"id": 7}, depends_on=depends_on)
        write = gateway.write(changes=changes, upstream=upstream, name="write")(lambda: '{"owner": "7"}')
        read(), write()
        assert read.call().status == ("miss" if outdated else "hit")

    def test_a_rejected_write_skips_its_result_tags(self, gateway):
        read = scripted(gateway, 1, 2, depends_on="user:1")
        rejected, failed = (
            gateway.write(changes="user:{result.id}", name="write", classify=classify)(lambda: "Error: no")
            for classify in ({"rejected": "^Error"}, None)
        )
        assert [read(), rejected(), read(), failed(), read()][::2] == [1, 1, 2]

    def test_tags_are_filled_before_the_tool_can_change_its_arguments(self, gateway):
        read = scripted(gateway, 1, 2, depends_on="sku:b")
        write = gateway.write(changes="sku:{items[*].sku}", name="write")(lambda items: items.pop())
        read(), write([{"sku": "a"}, {"sku": "b"}])
        assert read() == 2

    def test_too_many_tags_widen(self):
        assert Template("sku:{skus}").fill({"skus": list(range(1000))}) == {"sku:*"}

    @given(st.text("ab:* ", max_size=5), st.text("ab:* ", max_size=5), st.sampled_from(["t", "u", None]))
    def test_marks_meet_exactly_when_tags_overlap(self, watched, stamped, tenant):
        (family, _, member), (other, _, changed) = (normal(tag).partition(":") for tag in (watched, stamped))
        overlap = "*" in (family, other) or (
            family == other and (member == changed or "*" in (member, changed))
        )
        met = marks.watched_by_tags("t", "up", [normal(watched)]) & marks.stamped_by_tags(tenant, [stamped])
        assert bool(met) == (overlap and tenant != "u")

    @given(st.text("a.{}[]*0: ", max_size=12))
    def test_any_template_fills_or_is_refused(self, text):
        try:
            template = Template(text)
        except ConfigError as error:
            assert repr(text) in str(error)
        else:
            assert template.fill({"a": [{"a": 1}, None]})


class TestOutcomes:
    def test_empty_results_have_their_own_ttl(self, gateway, clock):
        read = scripted(gateway, [], 0, 5, empty_ttl=1)
        assert [read(), read()] == [[], []]
        clock.advance(2)
        assert read() == 0
        clock.advance(2)
        assert read() == 0

    def test_error_ttl_remembers_the_outage_and_not_its_body(self, gateway, clock):
        read = scripted(gateway, HttpError(429), HttpError(404), 1, error_ttl=5)
        with pytest.raises(HttpError):
            read()
        with pytest.raises(Refused, match=r"^read was rate-limited .* Try again in 5 s"):
            read()
        clock.advance(5)
        with pytest.raises(HttpError, match="404"):
            read()
        assert read() == 1

    def test_stale_is_served_in_an_outage_within_its_window(self, gateway, clock):
        read = scripted(gateway, 1, HttpError(503), TimeoutError(), stale_if_error=60, error_ttl=5)
        read(), clock.advance(11)
        assert [(each.value, each.status) for each in (read.call(), read.call())] == [(1, "stale")] * 2
        clock.advance(60)
        with pytest.raises(TimeoutError):
            read()

    @pytest.mark.parametrize("status", [401, 403, 404])
    def test_never_after_a_denial(self, gateway, clock, status):
        read = scripted(gateway, 1, HttpError(status), HttpError(503), stale_if_error=60)
        read(), clock.advance(11)
        for _ in range(2):
            with pytest.raises(HttpError):
                read()

    def test_never_after_an_invalidation_even_during_the_attempt(self, gateway, clock):
        shop = Shop()
        read = shop.on(gateway, {"ttl": 1, "stale_if_error": 60}).get_order
        read("A1"), clock.advance(2)
        shop.during_read = lambda: (gateway.invalidate(), raising(ConnectionError())())
        with pytest.raises(ConnectionError):
            read("A1")

    def test_refresh_ahead_renews_behind_a_hit(self, gateway, clock):
        read = scripted(gateway, 1, 2, refresh_ahead=3)
        read(), clock.advance(8)
        assert read() == 1
        eventually(lambda: read() == 2)
        clock.advance(5)
        assert read.call().status == "hit"

    def test_classify_takes_a_callable(self, gateway):
        read = scripted(gateway, "busy", "Error: is the title", classify={"busy": "unavailable"}.get)
        assert read.call().outcome == "unavailable"
        titled = scripted(gateway, "Error: is the title", classify=lambda value: "success")
        assert [titled.call().status for _ in range(2)] == ["miss", "hit"]

    def test_timeouts(self, gateway):
        release = threading.Event()
        gateway.upstream("slow", timeout=0.02)
        gateway.read(ttl=9, name="blocking", upstream="slow")(lambda: release.wait(30))

        @gateway.read(ttl=9, timeout="20ms")
        async def sleeping():
            await asyncio.sleep(30)

        for name in ("blocking", "sleeping"):
            for call in (gateway.call, lambda name: asyncio.run(gateway.acall(name))):
                with pytest.raises(TimeoutError):
                    call(name)
        release.set()


@dataclass
class Card:
    number: str
    brand: str


class Customer(pydantic.BaseModel):
    name: str
    cards: list[Card]


class Login(pydantic.BaseModel):
    access_token: str | None = pydantic.Field(alias="accessToken")


class TestRedaction:
    @pytest.mark.parametrize(
        ("value", "policy", "expected"),
        [
            ({"a": {"ssn": 1, "b": 2}, "ssn": 3}, {"redact": "ssn"}, {"a": {"b": 2}}),
            ({"a": [{"b": 1, "c": 2}], "b": 3}, {"redact": "a[*].b"}, {"a": [{"c": 2}], "b": 3}),
            (
                [{"a": {"b": 1, "c": 2}, "d": {"e": 1}, "f": 0}],
                {"keep": ["a.b", "d"]},
                [{"a": {"b": 1}, "d": {"e": 1}}],
            ),
            ('{"ssn": 1, "b": 2}', {"redact": "ssn"}, '{"b":2}'),
            ('\ufeff {"ssn": 1, "b": [NaN, 1.10]}', {"redact": "ssn"}, '\ufeff {"b":[NaN,1.10]}'),
            ('OK {"id": 1, "ssn": 1}\n{"id": 2, "ssn": 2}', {"keep": "id"}, 'OK {"id":1}\n{"id":2}'),
            ({"body": 'HTTP 200\n{"ssn": 1}'}, {"redact": "ssn"}, {"body": "HTTP 200\n{}"}),
            (["{'ssn': 1}"], {"redact": "ssn"}, ["[withheld: this text has fields to cut, but is not JSON]"]),
            (b'[{"ssn": 1, "b": 2}]', {"keep": "b"}, b'[{"b":2}]'),
            ("The ssn is not shown.", {"redact": "ssn"}, "The ssn is not shown."),
            (Login(accessToken="t"), {"redact": "accessToken"}, Login(accessToken=None)),
            (
                Customer(name="n", cards=[Card("4111", "visa")]),
                {"redact": "cards.number"},
                Customer(name="n", cards=[Card(None, "visa")]),
            ),
        ],
    )
    def test_misses_and_hits_are_cut_alike(self, gateway, value, policy, expected):
        before, read = repr(value), scripted(gateway, value, **policy)
        assert [read(), read()] == [expected] * 2
        assert repr(value) == before

    @pytest.mark.parametrize("value", [iter([{"ssn": 1}]), "Found: {'ssn': 1}", b'{"ssn": 1, "cut off'])
    def test_what_cannot_be_cut_is_withheld(self, gateway, value):
        with pytest.raises(ConfigError, match="withheld"):
            scripted(gateway, value, redact="ssn")()

    def test_sensitive_results_stay_in_the_process(self, tmp_path):
        gateway = Gateway("shop", f"sqlite:///{tmp_path}/state.db")
        inner = gateway.read(ttl=9, name="inner", sensitive=True)(lambda: "diagnosis")
        outer = gateway.read(ttl=9, name="outer")(lambda: [inner()])
        assert [outer.call().status, outer.call().status, inner.call().status] == ["miss", "hit", "hit"]
        assert not any(b"diagnosis" in file.read_bytes() for file in tmp_path.iterdir())


class TestNestedReads:
    def test_the_outer_inherits_tags_and_expiry(self, gateway, clock):
        tools = Shop().on(gateway, {"ttl": 10})
        summary = gateway.read(ttl=99, depends_on=[], name="summary")(lambda: tools.get_order("A1")["status"])
        tools.get_order("A1"), clock.advance(6)
        assert [summary.call().status for _ in range(2)] == ["miss", "hit"]
        clock.advance(5)
        assert summary.call().reason == "expired"
        tools.set_status("A1")
        assert summary() == "cancelled"

    def test_the_outer_inherits_the_narrowest_share(self, gateway):
        mine = gateway.read(ttl=9, name="mine")(lambda: current_caller().user)
        page = gateway.read(ttl=9, name="page", share="public")(lambda: mine())
        assert page() == "ann"
        with acting_as(BOB):
            assert page() == "bob"
        assert (page.call().status, page()) == ("hit", "ann")

    def test_invalidating_a_user_reaches_what_a_shared_outer_read_took_from_before(self, gateway):
        inner = scripted(gateway, "old", "new", share="tenant")
        outer = gateway.read(ttl=9, name="outer", share="tenant")(lambda: inner())
        inner(), gateway.invalidate(user="bob")
        assert outer() == "old"
        with acting_as(BOB):
            assert outer() == "new"

    def test_a_read_that_writes_is_not_reused(self, gateway):
        write = gateway.write(changes=[], name="write")(lambda: 1)
        assert "changes data" in gateway.read(ttl=9, name="read")(lambda: write()).call().reason

    def test_nesting_does_not_deadlock_a_narrow_upstream(self, gateway):
        gateway.upstream(max_concurrency=1)
        inner = scripted(gateway, 1)
        assert gateway.read(ttl=9, name="outer")(lambda: inner())() == 1


class TestPurges:
    def test_a_tag_reaches_reads_that_name_none(self, gateway):
        read = scripted(gateway, "old", "new")
        read(), gateway.invalidate(tag="order:A1")
        assert read() == "new"

    def test_an_upstream_reaches_reads_that_no_write_changes(self, gateway):
        read = scripted(gateway, "old", "new", depends_on=[])
        read(), gateway.write(name="write")(lambda: None)()
        assert read() == "old"
        gateway.invalidate(upstream="python")
        assert read() == "new"

    @pytest.mark.parametrize(
        ("one", "other"), [("Z\u00fcrich", "Zu\u0308rich"), ("007", "7"), ("10.0", "10"), ("00", "0")]
    )
    def test_two_spellings_of_an_accent_or_a_number_are_one_tag(self, gateway, one, other):
        read = scripted(gateway, "old", "new", depends_on=f"place:{one}")
        read(), gateway.invalidate(tag=f"place:{other}")
        assert read() == "new"

    def test_erasing_a_user_leaves_other_tenants_shared_entries(self, place):
        gateway = place.gateway()
        gateway.read(ttl=99, name="read", share="tenant")(lambda: 1)
        gateway.call("read", caller=ANN), gateway.call("read", caller=ZOE)
        gateway.invalidate(tenant="acme", user="bob", erase=True)
        assert [gateway.call("read", caller=each).status for each in (ANN, ZOE)] == ["miss", "hit"]

    def test_an_argument_cannot_pass_for_the_result(self, gateway):
        with pytest.raises(ConfigError, match="not the argument"):
            gateway.write(name="grade", changes="grade:{result}")(lambda result: None)


def test_tools_without_a_policy_are_never_reused(gateway):
    stock, basket = {"kettle": 5}, []
    look_up = gateway.add(lambda sku: stock[sku], name="look_up")
    add_item = gateway.add(lambda sku: basket.append(sku), name="add_item")
    assert look_up("kettle") == 5
    stock["kettle"] = 4
    assert look_up("kettle") == 4
    add_item("kettle"), add_item("kettle")
    assert basket == ["kettle"] * 2
