"""All that `/metrics` and `freshcall stats` show, as the store has it at one moment."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from freshcall.core.operation import State
from freshcall.core.result import Status
from freshcall.engine.counters import printable
from freshcall.engine.engine import Engine
from freshcall.engine.oversight import Query
from freshcall.engine.steps import Flow

_PAGE = 1000


class FeedHealth(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def in_sync(self) -> bool: ...
    @property
    def lag_seconds(self) -> float: ...


class Backlog(Struct):
    """Operations that wait for a person."""

    count: int = 0
    oldest_seconds: float = 0.0


class Snapshot(Struct, frozen=True):
    name: str
    at: float
    tools: Mapping[str, Mapping[str, float]]
    """Counters by tool, the busiest first. Some have a label after a colon, as in `origin_error:timeout`."""
    unknown: Mapping[str, Backlog]
    unapproved: Mapping[str, Backlog]
    feeds: Sequence[FeedHealth] = ()

    def total(self, counter: str) -> float:
        return sum(counts.get(counter, 0) for counts in self.tools.values())

    def labelled(self, family: str) -> dict[tuple[str, str], float]:
        """The counters `family:label`, by tool and label."""
        return {
            (tool, name[len(family) + 1 :]): amount
            for tool, counts in self.tools.items()
            for name, amount in counts.items()
            if name.startswith(f"{family}:")
        }

    def by_label(self, family: str) -> Counter[str]:
        """Over all tools."""
        totals: Counter[str] = Counter()
        for (_, label), amount in self.labelled(family).items():
            totals[label] += int(amount)
        return totals


def take(engine: Engine, feeds: Sequence[FeedHealth] = ()) -> Flow[Snapshot]:
    """Raises `StoreDown`."""
    stored = yield from engine.counters.stored(engine.link)
    tools = dict(sorted(stored.items(), key=lambda item: -sum(item[1].get(status, 0) for status in Status)))
    now = engine.link.clock.wall()
    unknown = yield from _backlog(engine, State.UNKNOWN, now)
    unapproved = yield from _backlog(engine, State.AWAITING, now)
    return Snapshot(engine.link.application, now, tools, unknown, unapproved, feeds)


def _backlog(engine: Engine, state: State, now: float) -> Flow[dict[str, Backlog]]:
    backlogs: dict[str, Backlog] = {}
    before = None
    while records := (yield from engine.oversight.find(Query(state=state), _PAGE, before)):
        for record in records:
            backlog = backlogs.setdefault(printable(record.operation.tool) or "(erased)", Backlog())
            backlog.count += 1
            backlog.oldest_seconds = max(backlog.oldest_seconds, now - record.operation.created_at)
        before = (records[-1].operation.created_at, records[-1].key)
    return backlogs
