"""A read's trip to the origin, and the observation that it yields."""

from typing import Any

from msgspec import Struct

from freshcall.core.errors import StoreDown, Unfaithful
from freshcall.core.hashing import random_token
from freshcall.core.limits import Limits
from freshcall.core.outcomes import RESULTS, Outcome
from freshcall.core.packing import pack
from freshcall.core.result import Result, Status, moment
from freshcall.engine.cache import Cache, Read
from freshcall.engine.frame import Frame
from freshcall.engine.observation import Observation
from freshcall.engine.origin import Answer, ask_origin, take_turn
from freshcall.engine.ports import Cursor
from freshcall.engine.steps import Flow

STORE_DOWN = "store down"

_MOST_TRIES = 3


class Fetched(Struct):
    answer: Answer
    observation: Observation
    """Its value is not packed yet."""
    frame: Frame


class Served(Struct):
    result: Result[Any]
    observation: Observation
    is_private: bool = False
    frame: Frame | None = None
    """Where it has just come from the origin."""


def fetch(cache: Cache, call: Read, cursor: Cursor) -> Flow[Fetched]:
    """`cursor` is from before this, so a change that races the origin outdates what it returns."""
    tool, clock = call.tool, cache.link.clock
    frame = Frame(cache.link, call.parent, tool.upstream)
    marks = cache.marks(call, needing_result=False)  # now, because the tool may change its arguments
    leave = yield from take_turn(call)
    observed_at = clock.wall()
    answer = yield from ask_origin(call, call.arguments, frame, leave)
    is_result = answer.outcome in RESULTS
    if any(template.needs_result for template in tool.policy.depends_on or ()):
        marks += cache.marks(call, True, tool.dialect.data(answer.value) if is_result else None)
    if tool.redaction and answer.error is None:
        answer.value = tool.dialect.cut(answer.value, tool.redaction)
    if any(epoch != cursor.epoch for epoch, _ in frame.sources):
        frame.obstacle, frame.is_unwatched = frame.obstacle or "the store was reset meanwhile", True
    ttl = tool.policy.ttl
    if answer.outcome is Outcome.EMPTY and tool.policy.empty_ttl is not None:
        ttl = tool.policy.empty_ttl
    observation = Observation(
        new_id(),
        *cursor,
        min([cursor.clock, *(clock for _, clock in frame.sources)]),
        tuple(frame.marks.union(marks)) if frame.marks else marks,
        observed_at,
        min(observed_at + ttl, frame.expires_at) if is_result else observed_at,
        outcome=answer.outcome,
        seconds=clock.wall() - observed_at,
        uses=frame.uses or None,
    )
    return Fetched(answer, observation, frame)


def as_fetched(call: Read, fetched: Fetched, status: Status, reason: str) -> Served:
    """The origin's own answer; or its exception, raised."""
    answer, seen, tool = fetched.answer, fetched.observation, call.tool
    tool.counts["recheck" if call.options.is_recheck else status] += 1
    if answer.error is not None:
        raise answer.error
    expires_at = moment(seen.expires_at) if status is Status.MISS and answer.outcome in RESULTS else None
    times = moment(seen.observed_at), expires_at
    result = Result(answer.value, status, tool.source(call.caller), *times, reason, answer.outcome)
    return Served(result, seen, tool.policy.sensitive or fetched.frame.sensitive, fetched.frame)


def bypass(cache: Cache, call: Read, reason: str) -> Flow[Served]:
    """Ask the origin and store nothing. While the store is up, the observation still serves for a receipt."""
    link, tool = cache.link, call.tool
    # A read that is cheap to repeat is, rather than give a receipt that is void from the start.
    for _ in range(_MOST_TRIES if tool.dialect.rechecks and call.options.mint else 1):
        cursor = Cursor()
        if tool.receipt_ttls:
            try:
                yield from link.catch_up_unless_down()
                cursor = link.view.cursor
            except StoreDown:
                reason = STORE_DOWN
        fetched = yield from fetch(cache, call, cursor)
        objection = link.view.objection(*cursor, fetched.observation.marks)
        if not (objection and objection.kind == "outdated" and fetched.answer.outcome in RESULTS):
            break
    return as_fetched(call, fetched, Status.BYPASS, reason)


def packed(call: Read, fetched: Fetched, limits: Limits) -> bytes:
    """The value as it would be stored. Raises `Unfaithful` with the reason why it cannot be."""
    value = fetched.answer.value
    if obstacle := fetched.frame.obstacle or call.tool.dialect.obstacle(value):
        raise Unfaithful(obstacle)
    return pack(value, size=limits.result_size, depth=limits.depth)


def new_id() -> int:
    return int(random_token(), 16) >> 1
