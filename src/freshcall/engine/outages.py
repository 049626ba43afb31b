"""What a read does about a failing origin: `stale_if_error` and `error_ttl`."""

import math

from msgspec.structs import replace

from freshcall.core.errors import OriginUnavailable, StoreDown
from freshcall.core.outcomes import OUTAGES, Outcome
from freshcall.core.result import Status
from freshcall.engine.cache import key_mark
from freshcall.engine.fetching import Fetched, Served, new_id
from freshcall.engine.lookup import Lookup
from freshcall.engine.observation import Kept
from freshcall.engine.steps import Flow
from freshcall.engine.tallies import count_stale


def note(lookup: Lookup, fetched: Fetched) -> Flow[None]:
    """Act on what a failure says about the entry. Its body is never stored."""
    cache, policy, outcome = lookup.cache, lookup.call.tool.policy, fetched.answer.outcome
    previous = (
        lookup.previous if lookup.previous and not cache.is_outdated(lookup.call, lookup.previous) else None
    )
    if outcome in (Outcome.DENIED, Outcome.REJECTED) and previous:
        # Otherwise a later outage would serve, as stale, what the origin has since withdrawn.
        yield from cache.retire(key_mark(lookup.stored_key), f"the origin ({outcome})")
    elif outcome in OUTAGES and policy.error_ttl and not fetched.frame.obstacle:
        until = cache.link.clock.wall() + policy.error_ttl
        seen = previous.observation if previous else fetched.observation
        noted = replace(seen, id=new_id(), outage=outcome, outage_until=until)
        is_private = previous.is_private if previous else policy.sensitive
        lookup.landing = kept = Kept(noted, key_mark(lookup.stored_key), is_private)
        yield from cache.keep(lookup.key, lookup.stored_key, kept, lookup.take_claim())


def stale(lookup: Lookup, outcome: Outcome) -> Flow[Served | None]:
    """The expired result, if the policy allows it and nothing has outdated it, even during the attempt."""
    previous, call, link = lookup.previous, lookup.call, lookup.cache.link
    window = call.tool.policy.stale_if_error
    if not (window and outcome in OUTAGES and previous and previous.observation.packed) or call.options.fresh:
        return None
    if link.clock.wall() >= previous.observation.expires_at + window:
        return None
    try:
        yield from link.catch_up_unless_down()
    except StoreDown:
        return None
    if lookup.cache.is_outdated(call, previous):
        return None
    served = lookup.serve(previous, Status.STALE, f"{lookup.reason}, and the origin failed ({outcome})")
    if served:
        count_stale(call.tool.counts, link.clock.wall() - previous.observation.observed_at)
    return served


def refusal(lookup: Lookup, outage: Outcome) -> OriginUnavailable:
    assert lookup.previous
    seconds = lookup.previous.observation.outage_until - lookup.call.wall
    state = "rate-limited" if outage is Outcome.RATE_LIMITED else "not answering"
    refused = OriginUnavailable(
        f"{lookup.call.tool.name} was {state} a moment ago, so it was not asked again. "
        f"Try again in {math.ceil(seconds)} s."
    )
    refused.retry_after = seconds
    return refused
