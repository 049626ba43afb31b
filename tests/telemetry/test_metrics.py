from contextlib import suppress

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from freshcall import Gateway, Refused
from freshcall.core.errors import StoreDown
from freshcall.feeds import FeedStatus
from freshcall.telemetry import metrics, snapshot
from freshcall.telemetry.metrics import GatewayCollector, exposition
from tests.telemetry.support import HOSTILE, HttpError, Origin

pytestmark = pytest.mark.usefixtures("ann")


def parsed(body):
    """By name and label values, as in `calls_total get_order hit`."""
    found = {}
    for family in text_string_to_metric_families(body.decode()):
        for name, labels, value, *_ in family.samples:
            order = sorted(labels.keys() - {"gateway"}, key=lambda label: label != "tool")
            found[" ".join([name.removeprefix("freshcall_"), *map(labels.get, order)])] = value
    return found


def scraped(gateway, *feeds):
    return parsed(gateway.run(exposition(gateway.engine, feeds)))


def test_every_worker_gives_the_totals_of_all(place):
    workers = [place.gateway() for _ in range(3)]
    for worker in workers:
        Origin().read_on(worker)("A1")
        worker.stats()
    first, *others = map(scraped, workers)
    assert (first["calls_total get_order hit"], first["calls_total get_order miss"]) == (2, 1)
    assert others == [first, first]


def test_each_kind_of_event_has_its_metric(gateway, clock):
    origin = Origin(lambda: clock.advance(2) or "open")
    get_order = origin.read_on(gateway, cost=0.5)
    cancel = gateway.write(name="cancel", changes=["order:{order_id}"])(lambda order_id: "done")
    get_order("A1"), get_order("A1")
    for order in ("A1", "A1", "B2"):
        with suppress(Refused):
            cancel.using(operation_id="op-1")(order)
    origin.answer = HttpError(429)
    with pytest.raises(HttpError):
        get_order("A1")
    gateway.report_correction("get_order")
    assert {name: value for name, value in scraped(gateway).items() if value and "bucket" not in name} == {
        "store_up": 1,
        "calls_total get_order hit": 1,
        "calls_total get_order miss": 2,
        "calls_total cancel executed": 1,
        "calls_total cancel replayed": 1,
        "refusals_total cancel operation_conflict": 1,
        "invalidations_total cancel": 1,
        "outdated_misses_total get_order cancel": 1,
        "origin_errors_total get_order rate_limited": 1,
        "saved_seconds_total get_order": 2,
        "saved_dollars_total get_order": 0.5,
        "user_corrections_total get_order": 1,
        "served_age_seconds_count get_order": 1,
        "served_age_seconds_sum get_order": 2,
    }
    buckets = [scraped(gateway)[f"served_age_seconds_bucket get_order {le}"] for le in ("1.0", "5.0", "+Inf")]
    assert buckets == [0, 1, 1]


def test_unknown_and_unapproved_operations_with_the_age_of_the_oldest(gateway, clock, monkeypatch):
    monkeypatch.setattr(snapshot, "_PAGE", 2)
    refund = gateway.write(name="refund", approve=True, approve_timeout=0)(lambda order: "done")

    @gateway.write()
    def charge(order):
        raise TimeoutError

    for number in range(5):
        with pytest.raises(Refused):
            refund.using(operation_id=f"refund-{number}")(number)
        clock.advance(10)
    with pytest.raises(TimeoutError):
        charge.using(operation_id="charge-1")(1)
    clock.advance(7)

    def waiting():
        found, names = scraped(gateway), ("waiting_operations", "oldest_waiting_operation_seconds")
        return [round(found[f"{name} {state}"]) for state in ("unapproved", "unknown") for name in names]

    assert waiting() == [5, 57, 1, 7]
    gateway.operations.deny("refund-0")
    gateway.operations.settle("charge-1", "succeeded")
    assert waiting() == [4, 47, 0, 0]


def test_a_store_that_is_down_is_a_metric_and_no_error(gateway, monkeypatch):
    def refuse():
        raise StoreDown("gone")

    monkeypatch.setattr(gateway.engine.link.store, "counts", refuse)
    assert scraped(gateway) == {"store_up": 0}


def test_feeds(gateway):
    found = scraped(gateway, FeedStatus("home", True, 0.25))
    assert (found["feed_in_sync home"], found["feed_lag_seconds home"]) == (1, 0.25)


def test_the_least_used_tools_past_the_bound_are_added_up(gateway, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_TOOLS", 2)
    for number in range(1, 6):
        read = gateway.read(name=f"tool{number}", ttl=60)(lambda: 1)
        for _ in range(number + 1):
            read()
    hits = {name: value for name, value in scraped(gateway).items() if name.endswith(" hit")}
    assert hits == {"calls_total tool5 hit": 5, "calls_total tool4 hit": 4, "calls_total (other) hit": 6}


def test_hostile_tool_names_stay_labels(gateway):
    for name in HOSTILE:
        gateway.read(name=name, ttl=60)(lambda: 1)()
    found = scraped(gateway)
    assert [value for name, value in found.items() if name.endswith(" miss")] == [1] * len(HOSTILE)
    assert found[f"calls_total {HOSTILE[0]} miss"] == 1


def test_the_collector_joins_an_applications_registry(gateway):
    registry, other = CollectorRegistry(), Gateway("other", "memory://")
    registry.register(GatewayCollector(gateway, other))
    Origin().read_on(other)("A1")
    labels = {"gateway": "other", "tool": "get_order", "status": "miss"}
    assert registry.get_sample_value("freshcall_calls_total", labels) == 1
    assert generate_latest(registry).count(b"# TYPE freshcall_store_up") == 1
