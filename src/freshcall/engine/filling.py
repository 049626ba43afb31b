"""The second half of a read: asking the origin, and keeping what may be kept."""

from msgspec.structs import replace

from freshcall.core.errors import Busy, Unfaithful
from freshcall.core.limits import Limits
from freshcall.core.outcomes import RESULTS, Outcome
from freshcall.core.result import Status
from freshcall.engine import fetching, outages, rollout
from freshcall.engine.cache import key_mark
from freshcall.engine.fetching import Fetched, Served, as_fetched
from freshcall.engine.flights import UNSHARED
from freshcall.engine.lookup import Lookup
from freshcall.engine.observation import Kept
from freshcall.engine.steps import Flow


def fill(lookup: Lookup, limits: Limits) -> Flow[Served]:
    cache, call = lookup.cache, lookup.call
    if outage := lookup.known_outage():
        lookup.landing = lookup.previous
        if stale := (yield from outages.stale(lookup, outage)):
            return stale
        raise outages.refusal(lookup, outage)
    lookup.flight.cursor = cursor = cache.link.view.cursor
    try:
        fetched = yield from fetching.fetch(cache, call, cursor)
    except Busy:
        if stale := (yield from outages.stale(lookup, Outcome.RATE_LIMITED)):
            return stale
        raise
    if lookup.outdated_by:
        call.tool.counts[f"outdated_by:{lookup.outdated_by}"] += 1
    answer = fetched.answer
    if answer.outcome in RESULTS:
        return (yield from _keep(lookup, fetched, limits))
    if isinstance(answer.error, Exception | None):  # a cancellation says nothing about the origin
        yield from outages.note(lookup, fetched)
        if stale := (yield from outages.stale(lookup, answer.outcome)):
            return stale
    return as_fetched(call, fetched, Status.MISS, lookup.reason)


def _keep(lookup: Lookup, fetched: Fetched, limits: Limits) -> Flow[Served]:
    cache, call, tool, frame = lookup.cache, lookup.call, lookup.call.tool, fetched.frame
    key = lookup.key
    try:
        seen = replace(fetched.observation, packed=fetching.packed(call, fetched, limits))
        if frame.uses:
            tool.sharing = tool.sharing.narrowed_by(frame.sharing)
            key = (tool, call.caller.scope(tool.sharing), key[2], key[3])
    except Unfaithful as error:
        lookup.landing = UNSHARED
        yield from _retire_previous(lookup, fetched, None)
        return as_fetched(call, fetched, Status.BYPASS, f"not storable: {error}")
    if objection := cache.link.view.objection(seen.epoch, seen.clock, seen.marks):
        return as_fetched(
            call, fetched, Status.MISS, str(objection) if objection.kind == "held" else lookup.reason
        )
    yield from _retire_previous(lookup, fetched, seen.packed)
    stored_key = cache.stored_key(call, key)
    kept = Kept(seen, key_mark(stored_key), tool.policy.sensitive or frame.sensitive)
    # Those who joined under a wider key may not have a result that turned out to be narrower.
    lookup.landing, claim = (kept, lookup.take_claim()) if key == lookup.key else (UNSHARED, None)
    yield from cache.keep(key, stored_key, kept, claim)
    return as_fetched(call, fetched, Status.MISS, lookup.reason)


def _retire_previous(lookup: Lookup, fetched: Fetched, packed: bytes | None) -> Flow[None]:
    """Other processes may still be serving what this result has just shown to be wrong."""
    previous = lookup.previous
    if (
        not previous
        or previous.observation.packed is None  # it only notes an outage
        or previous.observation.packed == packed
        or lookup.cache.is_outdated(lookup.call, previous)
    ):
        return
    if lookup.call.wall < previous.observation.expires_at:
        yield from rollout.count_violation(
            lookup.cache.link, lookup.call, previous.observation, fetched.answer.value
        )
        yield from lookup.cache.retire(previous.observation.id, "a newer result")
