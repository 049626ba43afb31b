import json
import signal
import subprocess
from pathlib import Path

import pytest

from freshcall import Caller, Gateway, Refused
from freshcall.core.errors import ConfigError, StoreDown
from freshcall.feeds import Changed, Feeds, feed_statuses, forget_feed, runner
from freshcall.gateway.config_file import parse_config
from freshcall.testing import MemoryStore
from tests.feeds.support import ANN, FRESHCALL, ByHand, Reads, freshcall, until_in_sync
from tests.redis_servers import PATIENT, SECRET, Server, until


def test_a_change_outdates_just_its_tag_in_another_process(place):
    reads, feed = Reads(place.gateway()), ByHand()
    with Feeds(place.gateway(), [feed]):
        reads.warm("A1", "A2")
        feed.change("ORDER: a1")
        assert reads.until_miss("A1").reason == "outdated by feed orders"
        assert reads.is_hit("A2")


def test_a_change_can_name_a_tenant_a_user_or_a_data_version(gateway, running):
    reads, feed = Reads(gateway), ByHand(scope=None)
    running(gateway, feed)
    callers = {
        "tenant": Caller("other", "cy"),
        "user": Caller("acme", "bob"),
        "version": Caller("acme", "di", data_version=7),
    }
    for selector, value in (("tenant", "other"), ("user", "bob"), ("version", 7)):
        for caller in callers.values():
            reads.warm("A1", caller=caller)
        feed.change(**{selector: value})
        reads.until_miss("A1", callers[selector])
        assert all(reads.is_hit("A1", caller) for caller in callers.values() if caller != callers[selector])


def test_a_lost_connection_holds_the_scope_and_voids_receipts_for_good(gateway, running):
    reads, others, feed = Reads(gateway), Reads(gateway, "sku"), ByHand()
    gateway.write(changes=[], receipt_from="get_order", name="cancel")(lambda key: "done")
    feeds = running(gateway, feed)
    reads.warm("A1")
    others.warm("S1")
    receipt = reads("A1").receipt

    feed.is_up = False
    reads.until_held("A1")
    during = reads("A1").receipt
    assert not reads.is_hit("A1")
    assert others.is_hit("S1")
    assert not feeds.statuses()[0].in_sync

    feed.is_up = True
    reads.warm("A1")

    for void in (receipt, during):
        with pytest.raises(Refused, match="outdated"):
            gateway.call("cancel", {"key": "A1"}, caller=ANN, receipt=void)
    assert gateway.call("cancel", {"key": "A1"}, caller=ANN, receipt=reads("A1").receipt).value == "done"


def test_silence_holds_the_scope(gateway, running):
    reads, feed = Reads(gateway), ByHand()
    feeds = running(gateway, feed)
    reads.warm("A1")
    feed.is_silent = True
    reads.until_held("A1")
    until_in_sync(feeds, False)
    feed.is_silent = False
    reads.warm("A1")


@pytest.mark.parametrize("event", [Changed(), "not a change", Changed([3]), ValueError("ann's secret")])
def test_what_cannot_be_understood_outdates_the_whole_scope(gateway, running, event, caplog):
    reads, others, feed = Reads(gateway), Reads(gateway, "sku"), ByHand()
    running(gateway, feed)
    reads.warm("A1")
    others.warm("S1")
    feed.queue.put(event)
    reads.until_miss("A1")
    reads.warm("A1")
    assert others.is_hit("S1")
    assert "secret" not in caplog.text


def test_a_backlog_is_bounded_by_widening(gateway, running):
    reads, feed = Reads(gateway), ByHand()
    running(gateway, feed)
    reads.warm("A1")
    feed.change(*(f"order:{number}" for number in range(runner.MOST_MARKS)))
    assert reads.until_miss("A1").reason == "outdated by the resync of feed orders"


def test_one_replica_in_sync_is_enough(process, running):
    reads, first, second = Reads(process()), ByHand(), ByHand()
    leaving = running(process(), ByHand())
    feeds = running(process(), first)
    running(process(), second)
    reads.warm("A1")
    assert feed_statuses(reads.gateway)[0].runners == 3
    leaving.close()
    assert reads.is_hit("A1")

    first.is_up = False
    until(lambda: feeds.statuses()[0].disconnects > 2)
    reads.warm("A1")
    assert feed_statuses(reads.gateway)[0].in_sync
    second.change("order:A1")
    reads.until_miss("A1")

    second.is_up = False
    reads.until_held("A1")


def test_another_application_s_feed_of_the_same_name_lifts_no_hold(place):
    reads = Reads(place.gateway())
    Feeds(reads.gateway, [ByHand()]).rely()
    with Feeds(other := place.gateway(f"{place.name}-other"), [ByHand()]):
        assert not any(reads.is_hit("A1") for _ in range(3))
    assert [status.name for status in feed_statuses(other)] == ["orders"]
    assert feed_statuses(place.gateway(f"{place.name}-third")) == []


def test_a_flush_does_not_lift_the_hold_of_a_feed_that_is_down(running):
    store, feed = MemoryStore(), ByHand()
    feed.is_up = False
    running(Gateway("shop", store), feed)
    store.lose_cache()
    Reads(Gateway("shop", store)).until_held("A1")


def test_a_flush_does_not_lift_the_hold_of_a_feed_that_is_dead(stack):
    server = stack.enter_context(Server())

    def process():
        return stack.enter_context(Gateway("shop", f"{server.url}?{PATIENT}", secret=SECRET))

    Feeds(process(), [ByHand()]).start().close()
    old = Reads(process())
    old.until_held("A1")
    server.client.flushall()
    assert not any(old.is_hit("A1") for _ in range(200))

    server.client.flushall()
    new = Reads(process())
    Feeds(new.gateway, [ByHand()]).rely()
    assert not any(new.is_hit("A1") for _ in range(3))


def test_a_change_during_an_outage_of_the_store_is_not_lost(running, monkeypatch):
    store, feed, refused = MemoryStore(), ByHand(), []
    reads = Reads(Gateway("shop", store))
    running(Gateway("shop", store), feed)
    reads.warm("A1")

    def commit(cursor, update, batch):
        if update:
            refused.append(update)
            raise StoreDown("full")
        return MemoryStore.commit(store, cursor, update, batch)

    monkeypatch.setattr(store, "commit", commit)
    feed.change("order:A1")
    until(lambda: feed.queue.empty() and len(refused) > 2)
    monkeypatch.undo()
    reads.until_miss("A1")
    reads.warm("A1")


def test_a_killed_feed_holds_its_tags_until_it_is_forgotten(tmp_path, stack, gateway, monkeypatch, caplog):
    (tmp_path / "own_feed.py").write_text("from tests.feeds.support import ByHand")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    config = 'name = "shop"\nstore = "sqlite:///state.db"\n'
    (tmp_path / "freshcall.toml").write_text(config + '[feeds.orders]\nkind = "own_feed:ByHand"')
    child = stack.enter_context(subprocess.Popen([*FRESHCALL, "feeds", "run"], cwd=tmp_path))
    stack.callback(child.kill)
    reads = Reads(gateway)
    until(lambda: any(status.in_sync for status in feed_statuses(gateway)))
    reads.warm("A1")
    with pytest.raises(ConfigError, match="still in use"):
        forget_feed(gateway, "orders")

    child.send_signal(signal.SIGKILL)
    reads.until_held("A1")
    until(lambda: not feed_statuses(gateway)[0].runners)
    shown = freshcall("feeds", "--json", folder=tmp_path)
    assert (shown.returncode, json.loads(shown.stdout)[0]["problem"]) == (1, "no process runs it")

    (tmp_path / "freshcall.toml").write_text(config)
    Feeds(gateway, []).start()
    assert "freshcall feeds forget orders" in caplog.text
    assert freshcall("feeds", "forget", "orders", folder=tmp_path).returncode == 0
    assert [reads.is_hit("A1"), reads.is_hit("A1")] == [False, True]


def test_lag_is_counted_from_the_source_s_time(gateway, process, running):
    feed = ByHand()
    running(gateway, feed)
    feed.change("order:A1", at=gateway.engine.link.clock.wall() - 100)
    elsewhere = process()
    status = until(lambda: next((each for each in feed_statuses(elsewhere) if each.lag_seconds), None))
    assert 100 <= status.lag_seconds < 130
    assert (status.name, status.in_sync, status.changes) == ("orders", True, 1)


HOME = {"kind": "home-assistant", "url": "http://127.0.0.1:1", "token": "t"}
PG = {"kind": "postgres", "url": "postgresql://127.0.0.1:1"}


def controlled(**fields):
    return HOME | {"controls": {"cool": {"entity": "climate.room", "services": "set_temperature"} | fields}}


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ({}, "with kind"),
        ({"kind": "postgress"}, "did you mean 'postgres'"),
        ({"kind": "redis", "url": "redis://127.0.0.1:1", "chanel": "c"}, "did you mean 'channel'"),
        (PG | {"tables": {}}, "tables: is empty"),
        (PG | {"tables": {"orders": {"tenant": "shop"}}}, "outdates nothing"),
        (PG | {"tables": {"orders": "order:{data.id}"}}, "only columns"),
        (PG | {"tables": {"orders": "order:{id}"}, "publication": "a'b"}, "lower-case letters"),
        (HOME | {"entities": []}, "entities: is missing"),
        (HOME | {"entities": ["Living room"]}, "not an entity ID"),
        (HOME | {"entities": "light.*", "token": " "}, "token: is empty"),
        (HOME | {"entities": "light.*", "url": "homeassistant.local"}, "http://homeassistant.local:8123"),
        (controlled(entity=["light.a", "lock.b"]), "one domain"),
        (controlled(services=["lock.unlock"]), "list the climate services"),
        (controlled(require={"binary_sensor.window": "closed"}), '"off"'),
        (controlled(require={"switch.pump": False}), "text in quotes"),
        (controlled(require="entities"), "rests_on: is missing"),
        (controlled(limits={"temperatur": [18, 28]}), "did you mean 'temperature'"),
        (controlled(limits={"temperature": [28, 18]}), "the lowest and the highest"),
        (controlled(limits={"hvac_mode": [1, 2]}), "limits: hvac_mode"),
        (controlled(limits={"hvac_mode": []}), "limits: hvac_mode: is empty"),
        (controlled(services="turn_off", limits={"temperature": [18, 28]}), "limits: temperature: unknown"),
        (controlled(receipt_ttl="soon"), "controls.cool: receipt_ttl"),
        (controlled(feedback={"entity": "climate.room", "state": "cool"}), "separate sensor"),
    ],
)
def test_a_mistake_in_the_config_is_named(table, advice):
    gateway = Gateway.from_config(parse_config({"store": "memory://", "feeds": {"mine": table}}))
    with pytest.raises(ConfigError, match=r"^feeds\.mine") as raised:
        Feeds.from_config(gateway)
    assert advice in str(raised.value)


def test_a_feed_of_the_file_that_has_never_run_holds_its_tags(tmp_path):
    (path := tmp_path / "freshcall.toml").write_text(
        'store = "memory://"\n[feeds.mine]\nkind = "redis"\nurl = "redis://127.0.0.1:1"\n'
        'channel = "changes"\ntags = ["order:*"]\n'
    )
    gateway = Gateway.from_config(path, caller=ANN)
    read = gateway.read(ttl=60, depends_on="order:A1", name="read")(lambda: 1)
    assert [read.call().reason for _ in range(2)] == ["held by the resync of feed mine"] * 2
