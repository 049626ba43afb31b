"""Receipts and `require`."""

from dataclasses import dataclass, replace

import pytest

from freshcall import ConfigError, Gateway, Refused, acting_as
from freshcall.core.conditions import Condition
from tests.faults import unpluggable
from tests.shop import ANN, BOB, HttpError, Shop, once, raising

pytestmark = pytest.mark.usefixtures("ann")


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def tools(shop, gateway):
    return shop.on(gateway, {"stale_if_error": 600}, {"receipt_from": "get_order"})


def code(write, receipt, *arguments, **options):
    with pytest.raises(Refused) as refused:
        write.using(receipt=receipt, **options)(*arguments)
    return refused.value.code


def test_each_way_a_receipt_can_be_wrong(shop, tools, clock):
    write, receipt = tools.set_status, tools.get_order.call("A1").receipt
    assert code(write, None, "A1") == "receipt_missing"
    assert code(write, "r_forged", "A1") == "receipt_unknown"
    assert code(write, receipt, "A2") == "receipt_mismatched"
    for other in (BOB, replace(ANN, session="other"), replace(ANN, permissions="more")):
        with acting_as(other):
            assert code(write, receipt, "A1") == "receipt_unknown"
    clock.advance(30)
    assert code(write, receipt, "A1") == "receipt_expired"
    assert shop.calls["set_status"] == 0


def test_the_same_request_replays_and_any_other_reuse_is_spent(tools, clock):
    write, receipt = tools.set_status, tools.get_order.call("A1").receipt
    assert write.using(receipt=receipt).call("A1").status == "executed"
    assert (
        code(write, receipt, "A1", "shipped")
        == code(write, receipt, "A1", operation_id="op")
        == "receipt_spent"
    )
    clock.advance("1h")
    assert write.using(receipt=f" {receipt}\n").call("A1").status == "replayed"


def test_hits_mint_new_receipts_while_half_their_life_remains(tools, clock):
    first = tools.get_order.call("A1")
    clock.advance(14)
    hit = tools.get_order.call("A1")
    assert (hit.status, len({first.receipt, hit.receipt, None})) == ("hit", 3)
    clock.advance(2)
    assert tools.get_order.call("A1").status == "miss"
    clock.advance(14)
    assert code(tools.set_status, hit.receipt, "A1") == "receipt_expired"


def test_no_receipt_for_a_stale_result_or_with_the_store_down(shop, tools, clock):
    plug = unpluggable(tools.gateway)
    tools.get_order("A1"), clock.advance(301)
    shop.during_read = raising(ConnectionError())
    stale = tools.get_order.call("A1")
    shop.during_read, plug.is_down = lambda: None, True
    assert (stale.status, stale.receipt, tools.get_order.call("A1").receipt) == ("stale", None, None)


def test_a_store_reset_voids_receipts(tools):
    receipt = tools.get_order.call("A1").receipt
    tools.gateway.engine.link.store.lose_cache()
    assert code(tools.set_status, receipt, "A1") == "receipt_outdated"


class TestTheWindow:
    @pytest.fixture
    def home(self, gateway):
        home = {"kitchen": "closed", "hall": "closed", "cooling": 0}
        gateway.read(ttl=0, depends_on="window:{room}", name="window", redact="pin")(
            lambda room: {"state": home[room], "pin": 1234}
        )
        kitchen = {"window": {"room": {"value": "kitchen"}}}
        gateway.write(changes="ac", receipt_from=kitchen, require="state != 'open'", name="cool")(
            lambda degrees: home.update(cooling=degrees)
        )
        return home

    def cool_after(self, gateway, meanwhile, room="kitchen"):
        receipt = gateway.call("window", {"room": room}).receipt
        meanwhile()
        gateway.call("cool", {"degrees": 26}, receipt=receipt)

    def test_it_runs_while_closed(self, gateway, home):
        self.cool_after(gateway, lambda: None)
        assert home["cooling"] == 26

    def test_the_refusal_names_the_cause_and_carries_the_redacted_state(self, gateway, home):
        with pytest.raises(Refused, match=r'(?s)outdated.*\{"state":"open"\}$') as refused:
            self.cool_after(
                gateway, lambda: (home.update(kitchen="open"), gateway.invalidate(tag="window:kitchen"))
            )
        assert (refused.value.current, home["cooling"]) == ({"window": {"state": "open"}}, 0)

    @pytest.mark.parametrize("state", ["open", "unavailable", "unknown", None])
    def test_require_sees_a_change_that_nobody_announced(self, gateway, home, state):
        with pytest.raises(Refused, match="requirement"):
            self.cool_after(gateway, lambda: home.update(kitchen=state))

    def test_another_window_will_not_do(self, gateway, home):
        with pytest.raises(Refused, match="another room"):
            self.cool_after(gateway, lambda: None, "hall")


def test_a_write_takes_one_receipt_for_each_read(gateway):
    stock, price = (gateway.read(ttl=9, name=name)(lambda sku: {"n": 3}) for name in ("stock", "price"))
    buy = gateway.write(
        receipt_from=["stock", "price"], require="stock.n > `0` && price.n < `5`", name="buy"
    )(lambda sku: "bought")
    receipts = [stock.call("tea").receipt, price.call("tea").receipt]
    assert code(buy, receipts[0], "tea") == "receipt_missing"
    assert buy.using(receipt=receipts)("tea") == "bought"


def test_binding_no_argument_must_be_said_outright(gateway):
    gateway.read(ttl=9, name="get")(lambda order_id: 1)
    with pytest.raises(ConfigError, match="no argument of the same name"):
        gateway.write(receipt_from="get", name="put")(lambda number: 1)
    for binding in ({}, {"order_id": "number"}):
        put = gateway.write(receipt_from={"get": binding}, name="put")(lambda number: "done")
        assert put.using(receipt=gateway.call("get", {"order_id": 7}).receipt)(7) == "done"


@dataclass
class Window:
    state: str | None


@pytest.mark.parametrize(
    "test",
    [
        "state != 'open'",
        "!(state == 'open')",
        lambda w: w.get("state") != "open",
        lambda w: w["state"] != "open",
    ],
)
def test_a_missing_or_unknown_value_never_passes(test):
    verdicts = [
        Condition(test).holds({"w": w}, {}) for w in ({"state": "closed"}, {"state": "Unknown"}, {}, None)
    ]
    assert verdicts == [True, False, False, False]


def test_nor_on_a_typed_record():
    condition = Condition(lambda w: isinstance(w, Window) and w.state != "open")
    assert [condition.holds({"w": Window(s)}, {}) for s in ("closed", "unavailable", None)] == [
        True,
        False,
        False,
    ]


def test_a_write_that_the_store_missed_still_voids_this_processs_receipts(shop, tools):
    plug, unguarded = (
        unpluggable(tools.gateway),
        tools.gateway.write(changes="order:A1", name="ship")(lambda: None),
    )
    receipt = tools.get_order.call("A1").receipt
    plug.is_down = True
    unguarded()
    plug.is_down = False
    assert code(tools.set_status, receipt, "A1") in ("receipt_outdated", "store_unavailable")


def test_a_rejection_does_not_hide_someone_elses_change(shop, gateway):
    tools = shop.on(gateway, write={"receipt_from": "get_order"})
    receipt = tools.get_order.call("A1").receipt
    shop.during_write = once(lambda: (gateway.invalidate(tag="order:A1"), raising(HttpError(400))()))
    with pytest.raises(HttpError):
        tools.set_status.using(receipt=receipt)("A1")
    assert code(tools.set_status, receipt, "A1") == "receipt_outdated"


def test_no_receipt_for_a_result_built_from_a_stale_one(shop, tools, gateway, clock):
    inner = gateway.read(ttl=9, name="inner")(lambda: tools.get_order("A1"))
    outer = gateway.read(ttl=9, name="outer")(lambda: inner())
    gateway.write(receipt_from="outer", name="act")(lambda: None)
    assert outer.call().receipt
    clock.advance(301)
    shop.during_read = raising(ConnectionError())
    assert (outer.call().receipt, outer.call().status) == (None, "bypass")


@pytest.mark.parametrize("read", [lambda order_id, region: 1, lambda **filters: 1])
def test_binding_by_name_may_not_leave_out_what_says_which_record(gateway, read):
    gateway.read(ttl=9, name="get_order")(read)
    with pytest.raises(ConfigError, match="map them"):
        gateway.write(name="cancel", receipt_from="get_order")(lambda id, region: 1)
    assert gateway.write(name="cancel", receipt_from={"get_order": {"order_id": "id"}})(lambda id, region: 1)


async def awaited(order):
    return True


@pytest.mark.parametrize(
    ("require", "advice"),
    [
        ('status == "open"', "write text as 'text'"),
        ("paid == true", "backticks"),
        (awaited, "plain def"),
        (lambda order, arguments: True, "one argument for each read"),
    ],
)
def test_a_requirement_that_could_never_pass_fails_at_start(shop, gateway, require, advice):
    with pytest.raises(ConfigError, match=advice):
        shop.on(gateway, write={"receipt_from": "get_order", "require": require})


def test_a_plain_call_leaves_the_ledger_alone(tools, gateway):
    assert [tools.get_order("A1")["status"] for _ in range(3)] == ["open"] * 3
    owner = gateway.engine.records.owner_labels("acme", "ann")[0]
    assert gateway.run(gateway.engine.records.search(owner, 9)) == []
    tools.get_order.call("A1")
    assert len(gateway.run(gateway.engine.records.search(owner, 9))) == 1


def test_the_receipt_of_a_sensitive_read_keeps_its_arguments_out_of_the_store(shop, tmp_path):
    shop.status["078-05-1120"] = "open"
    gateway = Gateway("shop", f"sqlite:///{tmp_path}/state.db")
    tools = shop.on(
        gateway, {"sensitive": True}, {"receipt_from": "get_order", "require": "status == 'open'"}
    )
    receipt = tools.get_order.call("078-05-1120").receipt
    assert code(tools.set_status, receipt, "A1") == "receipt_mismatched"
    assert not any(b"078-05" in file.read_bytes() for file in tmp_path.iterdir())
    assert tools.set_status.using(receipt=receipt, operation_id="op").call("078-05-1120").status == "executed"


@pytest.mark.parametrize("sensitive", [False, True])
@pytest.mark.parametrize("receipt_from", ["balance", {"balance": {"account": "account"}}])
def test_a_receipt_for_other_optional_arguments_passes_for_nothing(gateway, sensitive, receipt_from):
    @gateway.read(ttl=9, sensitive=sensitive)
    def balance(account, currency="EUR"):
        return {"cents": {"EUR": 1000, "USD": 0}[currency]}

    pay = gateway.write(name="pay", receipt_from=receipt_from, require="cents > `0`")(lambda account: "paid")
    is_mapped = isinstance(receipt_from, dict) and not sensitive
    expected = "requirement_failed" if is_mapped else "receipt_mismatched"
    assert code(pay, balance.call("a", "USD").receipt, "a") == expected
    assert pay.using(receipt=balance.call("a").receipt)("a") == "paid"
