"""TTLs from the time between repeats."""

from collections.abc import Collection

from freshcall.simulate.suggest.evidence import ENOUGH, Repeat

STEPS = {
    1: "1s",
    2: "2s",
    5: "5s",
    10: "10s",
    15: "15s",
    30: "30s",
    60: "1m",
    120: "2m",
    300: "5m",
    600: "10m",
}
"""It ends there because the TTL also bounds changes that a log of one agent never shows."""
DEFAULT_TTL = 60


def ttl_below(changed: Collection[Repeat], unchanged: Collection[Repeat]) -> int | None:
    """At most half of the shortest time in which a result changed, if enough repeats came sooner."""
    shortest = min(repeat.gap or 0.0 for repeat in changed)
    ttl = max((step for step in STEPS if 2 * step <= shortest), default=0)
    return ttl if sum(gap < ttl for gap in _gaps(unchanged)) >= ENOUGH else None


def ttl_covering(unchanged: Collection[Repeat]) -> int | None:
    """Long enough for most repeats to be hits. An entry ages from its fetch, not from its last hit."""
    fetched_at: dict[int, float] = {}
    ages = []
    for repeat in sorted(unchanged, key=lambda repeat: repeat.after.index):
        if (start := repeat.before.call.at) is not None and (end := repeat.after.call.at) is not None:
            fetched_at[repeat.after.index] = start = fetched_at.get(repeat.before.index, start)
            ages.append(end - start)
    if not ages:
        return None
    usual = sorted(ages)[len(ages) * 95 // 100]
    return min((step for step in STEPS if step > usual), default=max(STEPS))


def _gaps(repeats: Collection[Repeat]) -> list[float]:
    return [gap for repeat in repeats if (gap := repeat.gap) is not None]
