"""What the store knows of feeds: a hold for each, and a short-lived row for each process that runs one.

The hold is dormant for as long as some process that is in sync keeps renewing it. So it comes into force
by itself when the last one dies or falls silent, and stays so until one has synchronised again.
"""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.errors import ConfigError
from freshcall.core.hashing import random_token
from freshcall.core.marks import Mark
from freshcall.core.quantities import suggestion
from freshcall.engine.engine import Engine
from freshcall.engine.link import Change, Holding
from freshcall.engine.ports import Batch, Hold, Row
from freshcall.engine.records import decode, encode
from freshcall.engine.steps import Flow
from freshcall.feeds.protocol import LONGEST_SILENCE
from freshcall.gateway.facade import Gateway

_MOST_RUNNERS = 1000
CONNECTING = "connecting"


class FeedStatus(Struct, frozen=True):
    name: str
    in_sync: bool = False
    lag_seconds: float = 0.0
    """Of the latest changes: from the source's time for them, or else their arrival, to their stamp."""
    changes: int = 0
    disconnects: int = 0
    problem: str | None = None
    runners: int = 1
    """How many processes run it."""


def hold(engine: Engine, name: str, marks: Collection[Mark], kind: Literal["dormant", "standing"]) -> Holding:
    return Holding(_prefix(engine) + name, marks, gap_in(name), LONGEST_SILENCE, kind)


def gap_in(name: str) -> str:
    """The cause that misses and refusals give."""
    return f"the resync of feed {name}"


def post(engine: Engine, runner: str, status: FeedStatus | None) -> Flow[None]:
    key, labels = engine.records.name("feed", runner), (engine.records.name("feeds"),)
    rows = [Row(key, encode(status), random_token(), labels, lifetime=LONGEST_SILENCE)] if status else []
    yield from engine.link.commit(Change(batch=Batch(rows, [] if status else [key])))


def runners(engine: Engine) -> Flow[dict[str, FeedStatus]]:
    """By feed, the status of the process that is doing best."""
    found: dict[str, FeedStatus] = {}
    for row in (yield from engine.records.search(engine.records.name("feeds"), _MOST_RUNNERS)):
        status = decode(row, FeedStatus)
        if other := found.get(status.name):
            best = min(status, other, key=lambda each: (not each.in_sync, each.lag_seconds))
            status = replace(best, runners=other.runners + 1)
        found[status.name] = status
    return found


def hold_unless_followed(engine: Engine, name: str, marks: Collection[Mark]) -> Flow[None]:
    """This is also what brings the hold back after the store has lost it."""
    status = (yield from runners(engine)).get(name)
    if not (status and status.in_sync):
        yield from engine.link.commit(Change(holds=[hold(engine, name, marks, "standing")]))


def feed_statuses(gateway: Gateway) -> list[FeedStatus]:
    """Of each feed that is configured, runs or holds tags, in any process. Raises `StoreDown`."""
    running, holding = gateway.run(runners(gateway.engine)), gateway.run(_in_force(gateway.engine))
    return [
        running.get(name) or FeedStatus(name, problem="no process runs it", runners=0)
        for name in sorted({*running, *holding, *gateway.config.sections.get("feeds", ())})
    ]


def forget_feed(gateway: Gateway, name: str) -> None:
    """Let go of the tags of a feed that is gone for good. From then on only their TTL bounds them."""
    engine = gateway.engine
    if name in gateway.run(runners(engine)) or name in gateway.config.sections.get("feeds", ()):
        raise ConfigError(f"the feed {name} is still in use; take it out of the config and stop it first")
    holding = gateway.run(_in_force(engine))
    if name not in holding:
        raise ConfigError(f"no feed named {name!r} holds any tags; {suggestion(name, holding)}")
    held = holding[name]
    gateway.run(engine.link.commit(Change(cause=held.cause, release=[held.id], hashed=held.marks)))


def _in_force(engine: Engine) -> Flow[dict[str, Hold]]:
    changes = yield from engine.link.commit(Change())
    assert changes
    prefix = _prefix(engine)
    return {each.id.removeprefix(prefix): each for each in changes.holds if each.id.startswith(prefix)}


def _prefix(engine: Engine) -> str:
    """Applications that share a store's file also share its holds."""
    return f"{engine.records.name('feed')}:"
