"""A short history for the stored samples, and what must still be true of it once they are opened."""

from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest

from freshcall import Caller, Gateway, Refused, ReplayedFailure
from freshcall.engine.link import Change, Holding
from freshcall.engine.ports import Cursor
from tests.redis_servers import SECRET

SAMPLES = Path(__file__).parent.parent / "samples"
ANN, BOB = Caller(tenant="acme", user="ann"), Caller(tenant="acme", user="bob")
STOPPED = Caller(tenant="acme", user="ann", session="stopped")
REFUND = {"amount": Decimal("9.90"), "items": ("café", 2)}
CENTURY = "36500d"


def open_shop(url, runs):
    gateway = Gateway("shop", url, secret=SECRET, caller=ANN, retention=CENTURY)

    def refund(order_id):
        runs.append(order_id)
        if error := {"broken": ValueError("no such order"), "lost": TimeoutError()}.get(order_id):
            raise error
        return REFUND

    gateway.read(name="get", ttl=0, depends_on=["order:{order_id}"])(lambda order_id: "open")
    gateway.write(name="refund", changes=["order:{order_id}"])(refund)
    gateway.write(name="approved_refund", changes=["order:{order_id}"], approve=True, approve_timeout=0)(
        refund
    )
    gateway.write(name="checked_refund", changes=[], receipt_from="get", receipt_ttl=CENTURY)(refund)
    return gateway


def call(gateway, name, tool="refund", **options):
    return gateway.call(tool, {"order_id": name}, operation_id=name, **options)


def make_history(gateway):
    """Returns a receipt."""
    gateway.call("refund", {"order_id": "audited"})
    call(gateway, "erased", caller=BOB)
    gateway.invalidate(user="bob", erase=True)
    for name, tool in [
        ("paid", "refund"),
        ("broken", "refund"),
        ("lost", "refund"),
        ("asked", "approved_refund"),
    ]:
        with suppress(ValueError, TimeoutError, Refused):
            call(gateway, name, tool)
    gateway.cancel_session(STOPPED)
    gap = Holding("feed", {("tag", "sensor")}, "a feed that is down", 0, "standing")
    gateway.run(gateway.engine.link.commit(Change(holds=[gap])))
    return gateway.call("get", {"order_id": "seen"}).receipt


def refusal(*arguments, **options):
    with pytest.raises(Refused) as raised:
        call(*arguments, **options)
    return raised.value


def assert_whole(gateway, runs, receipt):
    *named, audited = gateway.operations.find()
    assert (audited.tool, audited.user, audited.id_from) == ("refund", "ann", "gateway")
    assert [(each.id, each.state) for each in named] == [
        ("asked", "awaiting"),
        ("lost", "unknown"),
        ("broken", "failed"),
        ("paid", "succeeded"),
        ("erased", "succeeded"),
    ]
    assert [each.id for each in gateway.operations.find(state="unknown", user="ann")] == ["lost"]
    holds = gateway.engine.link.store.catch_up(Cursor()).holds
    assert [hold.cause for hold in holds if hold.kind != "timed"] == ["a feed that is down"]

    paid = call(gateway, "paid")
    assert (paid.status, paid.value) == ("replayed", REFUND)
    with pytest.raises(ReplayedFailure, match="no such order"):
        call(gateway, "broken")
    assert "unknown" in refusal(gateway, "lost").code
    assert "its record erased" in str(refusal(gateway, "erased", caller=BOB))
    assert "cancelled" in refusal(gateway, "new", caller=STOPPED).code
    assert refusal(gateway, "seen", "checked_refund", receipt=receipt).code == "receipt_outdated"
    assert not runs

    gateway.operations.settle("lost", "succeeded")
    gateway.operations.approve("asked")
    assert [call(gateway, "lost").status, call(gateway, "asked", "approved_refund").status] == [
        "replayed",
        "executed",
    ]
