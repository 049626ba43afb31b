"""A snapshot as a report, for `freshcall stats`."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from freshcall.core.result import Status, moment
from freshcall.engine.tallies import AGE_COUNTERS, AGES
from freshcall.telemetry.report import (
    Bars,
    Block,
    Cell,
    Figure,
    Report,
    Table,
    dollars,
    duration,
    share,
    written,
)
from freshcall.telemetry.snapshot import Snapshot

Counts = Mapping[str, float]

_READS = (Status.HIT, Status.STALE, Status.MISS, Status.BYPASS)
_SCOPE_COLUMNS = {
    "hit": "Hits",
    "denied": "Denied",
    "verify_mismatch": "Mismatches",
    "shadow_wrong": "Shadow wrong",
}


def overview(snapshot: Snapshot) -> Report:
    return Report(
        f"freshcall: {snapshot.name}",
        f"Totals of every process on the store, at {moment(snapshot.at):%Y-%m-%d %H:%M} UTC",
        list(_notes(snapshot)),
        list(_figures(snapshot)) if snapshot.tools else [],
        [*_charts(snapshot), *_by_tool(snapshot), *_causes(snapshot), *_health(snapshot)],
    )


def _notes(snapshot: Snapshot) -> Iterator[str]:
    if not snapshot.tools:
        yield "No calls have been counted on this store yet."
    for tool, counts in snapshot.tools.items():
        if counts.get("demoted"):
            yield f"{tool} has been put back in shadow mode, because verified hits kept differing."
    if missing := snapshot.total("unrecorded"):
        yield f"Calls missing from the recording: {written(missing)}."


def _figures(snapshot: Snapshot) -> Iterator[Figure]:
    total = snapshot.total
    reads = sum(map(total, _READS))
    yield Figure("Hits", written(total("hit")), f"{share(total('hit'), reads)} of {written(reads)} reads")
    yield Figure("Time saved", duration(total("seconds_saved")))
    if total("dollars_saved"):
        yield Figure("Money saved", dollars(total("dollars_saved")))
    for label, counter, compared, what in (
        ("Wrong in shadow", "shadow_wrong", "shadow_hit", "would-be hits"),
        ("Wrong on verify", "verify_mismatch", "verified", "verified hits"),
    ):
        if total(compared):
            note = f"of {written(total(compared))} {what}"
            yield Figure(label, written(total(counter)), note, "bad" if total(counter) else "good")
    for label, amount in (
        ("Freshness violations", total("freshness_violation")),
        ("User corrections", total("correction")),
        ("Unknown operations", sum(each.count for each in snapshot.unknown.values())),
        ("Awaiting approval", sum(each.count for each in snapshot.unapproved.values())),
    ):
        if amount:
            yield Figure(label, written(amount), tone="warn")


def _charts(snapshot: Snapshot) -> Iterator[Bars]:
    reads = [(tool, [counts.get(name, 0) for name in _READS]) for tool, counts in snapshot.tools.items()]
    yield Bars(
        "Reads by tool",
        {"hit": "good", "stale": "warn", "miss": "plain", "bypass": "muted"},
        [(tool, amounts) for tool, amounts in reads if any(amounts)],
    )
    yield Bars(
        "What shadow mode would have served",
        {"right": "good", "wrong": "bad"},
        [
            (tool, [counts["shadow_hit"] - counts.get("shadow_wrong", 0), counts.get("shadow_wrong", 0)])
            for tool, counts in snapshot.tools.items()
            if "shadow_hit" in counts
        ],
    )
    labels = [*(f"{duration(low)} to {duration(high)}" for low, high in pairwise((0, *AGES))), "older"]
    ages = [(label, [snapshot.total(counter)]) for label, counter in zip(labels, AGE_COUNTERS, strict=True)]
    while ages and not ages[-1][1][0]:
        ages.pop()
    yield Bars("Age of what was served", {"hits and stale results": "plain"}, ages)


def _by_tool(snapshot: Snapshot) -> Iterator[Table]:
    def table(title: str, shown_if: tuple[str, ...], **columns: Callable[[Counts], Cell]) -> Table:
        rows: list[list[Cell]] = [
            [tool, *(cell(counts) for cell in columns.values())]
            for tool, counts in snapshot.tools.items()
            if not counts.keys().isdisjoint(shown_if)
        ]
        return Table(title, ["Tool", *(name.replace("_", " ").capitalize() for name in columns)], rows)

    def count(counter: str, write: Callable[[float], Cell] = int) -> Callable[[Counts], Cell]:
        return lambda counts: write(counts.get(counter, 0))

    def mean_age(counts: Counts) -> str:
        return duration(counts.get("age_seconds", 0) / (counts.get("hit", 0) + counts.get("stale", 0) or 1))

    yield table(
        "Reads",
        (*_READS, "evict"),
        **{name: count(name) for name in ("hit", "miss", "stale", "bypass", "evict", "invalidate")},
    )
    yield table(
        "Saved by hits",
        ("hit", "stale"),
        calls=lambda counts: int(counts.get("hit", 0) - counts.get("recheck", 0)),
        time=count("seconds_saved", duration),
        money=count("dollars_saved", dollars),
        mean_age=mean_age,
    )
    yield table(
        "Shadow mode",
        ("shadow_hit",),
        would_hit=count("shadow_hit"),
        wrong=count("shadow_wrong"),
        would_save=count("shadow_seconds_saved", duration),
        money=count("shadow_dollars_saved", dollars),
    )
    yield table(
        "Signs of wrong answers",
        ("verified", "freshness_violation", "correction"),
        verified=count("verified"),
        mismatches=count("verify_mismatch"),
        violations=count("freshness_violation"),
        corrections=count("correction"),
    )
    yield table(
        "Writes",
        ("executed", "replayed"),
        **{name: count(name) for name in ("executed", "replayed", "invalidate")},
    )


def _causes(snapshot: Snapshot) -> Iterator[Block]:
    outdated = snapshot.labelled("outdated_by")
    worst = {cause: tool for tool, cause in sorted(outdated, key=outdated.__getitem__)}
    yield Table(
        "What outdates the most",
        ["Cause", "Misses caused", "Mostly of"],
        [[cause, misses, worst[cause]] for cause, misses in snapshot.by_label("outdated_by").most_common()],
        "A write near the top may gain from narrower tags, on it or on the reads.",
    )
    denials = {
        (tool, "not_allowed"): counts["denied"]
        for tool, counts in snapshot.tools.items()
        if "denied" in counts
    }
    for title, heading, amounts in (
        ("Origin errors", "Kind", snapshot.labelled("origin_error")),
        ("Refusals", "Code", snapshot.labelled("refused") | denials),
    ):
        most_first = sorted(amounts, key=lambda labels: -amounts[labels])
        yield Table(title, ["Tool", heading, "Count"], [[*labels, amounts[labels]] for labels in most_first])
    columns = [snapshot.by_label(f"scope:{counter}") for counter in _SCOPE_COLUMNS]
    yield Table(
        "By permission",
        ["Held by the caller", *_SCOPE_COLUMNS.values()],
        [[scope, *(column[scope] for column in columns)] for scope in sorted(set().union(*columns))],
    )


def _health(snapshot: Snapshot) -> Iterator[Table]:
    yield Table(
        "Operations that wait for a person",
        ["Tool", "State", "Count", "Oldest"],
        [
            [tool, state, backlog.count, duration(backlog.oldest_seconds)]
            for state, backlogs in (("unknown", snapshot.unknown), ("unapproved", snapshot.unapproved))
            for tool, backlog in sorted(backlogs.items())
        ],
        "`freshcall operations` lists, approves and settles them.",
    )
    yield Table(
        "Feeds",
        ["Feed", "In sync", "Lag"],
        [[feed.name, "yes" if feed.in_sync else "no", duration(feed.lag_seconds)] for feed in snapshot.feeds],
    )
