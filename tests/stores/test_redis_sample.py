"""What earlier versions left in Redis must open whole.

`python -m tests.stores.test_redis_sample` writes the sample of a new format.
"""

import json
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest

from freshcall import Caller, Gateway, Refused
from freshcall.core.errors import ReplayedFailure, WrongStore
from freshcall.engine.link import Change, Holding
from freshcall.engine.ports import Cursor
from freshcall.stores.redis.scripts import FORMAT
from tests.redis_servers import PATIENT, SECRET, Server

SAMPLES = Path(__file__).parent.parent / "samples"
ANN, BOB = Caller(tenant="acme", user="ann"), Caller(tenant="acme", user="bob")
STOPPED = Caller(tenant="acme", user="ann", session="stopped")
REFUND = {"amount": Decimal("9.90"), "items": ("café", 2)}
CENTURY = "36500d"


def open_shop(server, runs):
    gateway = Gateway("shop", f"{server.url}?{PATIENT}", secret=SECRET, caller=ANN, retention=CENTURY)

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


def contents(client):
    """Hashes and sorted sets, with each byte as the character of that number."""

    def members(key):
        if client.type(key) == b"hash":
            return {
                name.decode("latin-1"): value.decode("latin-1") for name, value in client.hgetall(key).items()
            }
        return {name.decode("latin-1"): score for name, score in client.zrange(key, 0, -1, withscores=True)}

    return {key.decode(): members(key) for key in sorted(client.keys("freshcall:{shop}:*"))}


def restore(client, keys):
    for key, members in keys.items():
        for name, value in members.items():
            if isinstance(value, str):
                client.hset(key, name.encode("latin-1"), value.encode("latin-1"))
            else:
                client.zadd(key, {name.encode("latin-1"): value})


def sample(version):
    return json.loads((SAMPLES / f"redis-{version}.json").read_text("ascii"))


def refusal(*arguments, **options):
    with pytest.raises(Refused) as raised:
        call(*arguments, **options)
    return raised.value


@pytest.mark.parametrize("flavor", ["redis", "valkey"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_it_opens_whole(version, flavor):
    stored, runs = sample(version), []
    with Server(flavor=flavor) as server:
        restore(server.client, stored["keys"])
        with open_shop(server, runs) as gateway:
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
            assert gateway.stats()["refund"]["executed"] == 5
            holds = gateway.engine.link.store.catch_up(Cursor()).holds
            assert [hold.cause for hold in holds] == ["a feed that is down"]

            paid = call(gateway, "paid")
            assert (paid.status, paid.value) == ("replayed", REFUND)
            with pytest.raises(ReplayedFailure, match="no such order"):
                call(gateway, "broken")
            assert "unknown" in refusal(gateway, "lost").code
            assert "its record erased" in str(refusal(gateway, "erased", caller=BOB))
            assert "cancelled" in refusal(gateway, "new", caller=STOPPED).code
            assert (
                refusal(gateway, "seen", "checked_refund", receipt=stored["receipt"]).code
                == "receipt_outdated"
            )
            assert not runs

            gateway.operations.settle("lost", "succeeded")
            gateway.operations.approve("asked")
            assert [call(gateway, "lost").status, call(gateway, "asked", "approved_refund").status] == [
                "replayed",
                "executed",
            ]


def test_a_newer_format_is_refused_and_left_alone():
    keys = sample(FORMAT)["keys"]
    keys["freshcall:{shop}:head"]["format"] = str(FORMAT + 1)
    with Server() as server:
        restore(server.client, keys)
        with pytest.raises(WrongStore, match=f"format {FORMAT + 1}, which is newer than {FORMAT}; upgrade"):
            open_shop(server, [])
        assert contents(server.client) == keys


if __name__ == "__main__":
    with Server() as server:
        with open_shop(server, []) as gateway:
            receipt = make_history(gateway)
        with (SAMPLES / f"redis-{FORMAT}.json").open("x", encoding="ascii") as file:
            print(json.dumps({"receipt": receipt, "keys": contents(server.client)}, indent=1), file=file)
