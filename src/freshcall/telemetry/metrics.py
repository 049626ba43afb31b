"""Prometheus metrics. They are read from the store, so every worker gives the same totals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from freshcall.core.errors import StoreDown
from freshcall.core.result import Status
from freshcall.engine.engine import Engine
from freshcall.engine.steps import Flow
from freshcall.engine.tallies import AGE_COUNTERS, AGES, OTHER
from freshcall.telemetry.snapshot import FeedHealth, Snapshot, take

T = TypeVar("T")

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MOST_TOOLS = 1000
"""Past this many, the least used are added up as one."""

_BY_TOOL = {
    "evict": ("evictions", "Entries dropped to make room."),
    "invalidate": ("invalidations", "Writes and invalidate() calls that stamped something."),
    "seconds_saved": ("saved_seconds", "Time that the origin took for the results that hits reused."),
    "dollars_saved": ("saved_dollars", "The declared cost of the calls that hits replaced."),
    "denied": ("denials", "Calls that permissions or the authorize hook turned away."),
    "recheck": ("rechecks", "Origin calls behind a hit, for verify or refresh_ahead."),
    "recheck_failed": ("recheck_failures", "Rechecks that raised."),
    "verified": ("verified_hits", "Hits that were compared with the origin."),
    "verify_mismatch": ("verify_mismatches", "Verified hits that were wrong."),
    "demoted": ("demotions", "Times that mismatches put a tool back in shadow mode."),
    "freshness_violation": ("freshness_violations", "Live entries that the origin contradicted."),
    "correction": ("user_corrections", "Answers that a user corrected."),
    "shadow_hit": ("shadow_hits", "Calls in shadow mode that would have been hits."),
    "shadow_wrong": ("shadow_wrong_hits", "Shadow hits that would have been wrong."),
    "shadow_seconds_saved": ("shadow_saved_seconds", "Time that right shadow hits would have saved."),
    "shadow_dollars_saved": ("shadow_saved_dollars", "Cost that right shadow hits would have saved."),
    "not_rolled_out": ("rollout_bypasses", "Reads by users whom a partial rollout leaves out."),
    "unrecorded": ("unrecorded_calls", "Calls that the recording could not take."),
}
_BY_TOOL_AND_LABEL = {
    "origin_error": ("origin_errors", "kind", "Origin calls that gave no result."),
    "refused": ("refusals", "code", "Writes that freshcall did not let run."),
    "outdated_by": ("outdated_misses", "cause", "Misses by the write, feed or command that caused them."),
    "scope:hit": ("scope_hits", "scope", "Hits by a permission that the caller held."),
    "scope:denied": ("scope_denials", "scope", "Denials by a permission that the caller held."),
    "scope:verify_mismatch": ("scope_verify_mismatches", "scope", "Wrong verified hits by permission."),
    "scope:shadow_wrong": ("scope_shadow_wrong_hits", "scope", "Wrong shadow hits by permission."),
}


class _Gateway(Protocol):
    engine: Engine

    def run(self, flow: Flow[T]) -> T: ...


class GatewayCollector(Collector):
    """For an application's own registry: `REGISTRY.register(GatewayCollector(gateway))`."""

    def __init__(self, *gateways: _Gateway) -> None:
        self._gateways = gateways

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for gateway in self._gateways:
            for family in gateway.run(_scrape(gateway.engine, ())):
                if (first := merged.setdefault(family.name, family)) is not family:
                    first.samples += family.samples
        return merged.values()


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def exposition(engine: Engine, feeds: Sequence[FeedHealth] = ()) -> Flow[bytes]:
    """The body of `/metrics`."""
    return generate_latest(_Collected((yield from _scrape(engine, feeds))))


def _scrape(engine: Engine, feeds: Sequence[FeedHealth]) -> Flow[list[Metric]]:
    try:
        snapshot = _bounded((yield from take(engine, feeds)))
    except StoreDown:
        snapshot = None
    up = GaugeMetricFamily("freshcall_store_up", "Whether the store answered.", labels=[])
    up.add_metric([], snapshot is not None)
    families: list[Metric] = [up]
    if snapshot:
        families += [*_counters(snapshot), _ages(snapshot), *_gauges(snapshot)]
    for family in families:
        for sample in family.samples:
            sample.labels["gateway"] = engine.link.application
    return families


def _bounded(snapshot: Snapshot) -> Snapshot:
    """An upstream can make up tool names without end."""
    tools = list(snapshot.tools.items())
    rest: defaultdict[str, float] = defaultdict(int)
    for _, counts in tools[MOST_TOOLS:]:
        for counter, amount in counts.items():
            rest[counter] += amount
    kept = dict(tools[:MOST_TOOLS])
    return replace(snapshot, tools=kept | {OTHER: rest} if rest else kept)


def _counters(snapshot: Snapshot) -> Iterator[Metric]:
    """Zeros too, because Prometheus sees no increase in a series that starts at 1."""
    tools = snapshot.tools.items()
    calls = {(tool, status.value): counts.get(status, 0) for tool, counts in tools for status in Status}
    yield _family(CounterMetricFamily, "calls", "Calls by how they were answered.", ["tool", "status"], calls)
    for counter, (name, meaning) in _BY_TOOL.items():
        samples = {(tool,): counts.get(counter, 0) for tool, counts in tools}
        yield _family(CounterMetricFamily, name, meaning, ["tool"], samples)
    for counter, (name, label, meaning) in _BY_TOOL_AND_LABEL.items():
        yield _family(CounterMetricFamily, name, meaning, ["tool", label], snapshot.labelled(counter))


def _ages(snapshot: Snapshot) -> Metric:
    meaning = "Age of hits and stale results when they were served."
    family = HistogramMetricFamily("freshcall_served_age_seconds", meaning, labels=["tool"])
    for tool, counts in snapshot.tools.items():
        up_to = list(accumulate(counts.get(counter, 0) for counter in AGE_COUNTERS))
        if up_to[-1]:
            buckets = list(zip([*map(str, AGES), "+Inf"], up_to, strict=True))
            family.add_metric([tool], buckets, counts.get("age_seconds", 0))
    return family


def _gauges(snapshot: Snapshot) -> Iterator[Metric]:
    states = {"unknown": snapshot.unknown.values(), "unapproved": snapshot.unapproved.values()}
    counts = {(state,): sum(each.count for each in states[state]) for state in states}
    oldest = {(state,): max((each.oldest_seconds for each in states[state]), default=0) for state in states}
    in_sync = {(feed.name,): feed.in_sync for feed in snapshot.feeds}
    lags = {(feed.name,): feed.lag_seconds for feed in snapshot.feeds}
    for name, meaning, label, samples in (
        ("waiting_operations", "Operations that wait for a person.", "state", counts),
        ("oldest_waiting_operation_seconds", "Age of the oldest waiting operation.", "state", oldest),
        ("feed_in_sync", "Whether some process is in sync with the feed.", "feed", in_sync),
        ("feed_lag_seconds", "From the feed's latest changes to their stamps.", "feed", lags),
    ):
        yield _family(GaugeMetricFamily, name, meaning, [label], samples)


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    labels: list[str],
    samples: Mapping[Any, float],
) -> Metric:
    family = kind(f"freshcall_{name}", meaning, labels=labels)
    for values, amount in samples.items():
        family.add_metric(values, amount)
    return family
