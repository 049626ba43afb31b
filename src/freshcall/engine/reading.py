"""The read, from start to end.

The origin is always there to fall back on: whatever goes wrong with the store ends in a bypass.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from freshcall.core.caller import Sharing
from freshcall.core.errors import StoreDown
from freshcall.core.limits import Limits
from freshcall.core.outcomes import RESULTS
from freshcall.core.policy import Mode
from freshcall.core.result import Result, Status
from freshcall.engine import fetching, receipts, rollout
from freshcall.engine.cache import Cache, Read
from freshcall.engine.fetching import STORE_DOWN, Served
from freshcall.engine.filling import fill
from freshcall.engine.flights import UNSHARED, Flights
from freshcall.engine.frame import Frame
from freshcall.engine.lookup import Lookup
from freshcall.engine.records import Records
from freshcall.engine.steps import Flow, Spawn

Then = Callable[[Lookup], Flow[Served]]


class Reader:
    def __init__(
        self, cache: Cache, records: Records, limits: Limits, mode: Mode, has_authorize: bool
    ) -> None:
        self.cache = cache
        self.flights = Flights()
        self.mode = mode
        self.rechecking: set[int] = set()
        self._records = records
        self._limits = limits
        self._has_authorize = has_authorize

    def read(self, call: Read) -> Flow[Result[Any]]:
        served = yield from self._serve(call)
        if call.parent:
            self._pass_up(call, served, call.parent)
        return (yield from self._with_receipt(call, served))

    def cached(self, call: Read) -> Flow[Result[Any] | None]:
        """A hit or None, without ever asking the origin."""
        yield from rollout.follow_demotion(self._records, call)
        if not call.key or rollout.exclusion(call, self.mode) or "shadow" in (self.mode, call.tool.mode):
            return None
        lookup = Lookup(self.cache, self.flights, call, call.key, joins=False)
        with suppress(StoreDown):
            yield from lookup.find()
        if not (lookup.hit and lookup.previous):
            return None
        self.cache.use(call, lookup.previous)
        return (yield from self._with_receipt(call, lookup.hit))

    def _with_receipt(self, call: Read, served: Served) -> Flow[Result[Any]]:
        if call.tool.receipt_ttls and call.options.mint:
            served.result.receipt = yield from receipts.mint(self.cache, self._records, call, served)
        return served.result

    def _serve(self, call: Read) -> Flow[Served]:
        if reason := call.unkeyable or rollout.exclusion(call, self.mode):
            call.tool.counts["not_rolled_out"] += reason == rollout.NOT_ROLLED_OUT
            return (yield from fetching.bypass(self.cache, call, reason))
        yield from rollout.follow_demotion(self._records, call)
        if "shadow" in (self.mode, call.tool.mode):
            return (yield from self._look_up(call, self._in_shadow, joins=False))
        # The fetch ahead may itself be waiting for the place that this call's parent has.
        may_be_queued = call.parent and call.tool.upstream.is_full(call.caller.tenant)
        joins = not (call.options.fresh or may_be_queued)
        return (yield from self._look_up(call, self._hit_or_fill, joins=joins))

    def _look_up(self, call: Read, then: Then, *, joins: bool) -> Flow[Served]:
        assert call.key
        lookup = Lookup(self.cache, self.flights, call, call.key, joins=joins)
        try:
            try:
                yield from lookup.find()
            except StoreDown:
                lookup.landing = UNSHARED
                lookup.land()
            else:
                return (yield from then(lookup))
            return (yield from fetching.bypass(self.cache, call, STORE_DOWN))
        except GeneratorExit:
            lookup.take_claim()
            raise
        finally:
            lookup.land()
            if claim := lookup.take_claim():
                yield from self.cache.put(lookup.stored_key, None, 0.0, claim)

    def _hit_or_fill(self, lookup: Lookup) -> Flow[Served]:
        if not (lookup.hit and lookup.previous):
            return (yield from fill(lookup, self._limits))
        call, seen = lookup.call, lookup.hit.observation
        self.cache.use(call, lookup.previous)
        is_due = (
            call.wall >= seen.expires_at - call.tool.policy.refresh_ahead and call.wall >= seen.outage_until
        )
        verifies = rollout.is_sampled(call)
        if (is_due or verifies) and seen.id not in self.rechecking:
            self.rechecking.add(seen.id)
            yield Spawn(self._recheck(_for_recheck(call), lookup.hit, verifies))
        return lookup.hit

    def _in_shadow(self, lookup: Lookup) -> Flow[Served]:
        """Always the origin's answer. The cache fills and ages as it would, to score what it would serve."""
        if not lookup.hit:
            lookup.previous = None  # so that nothing stale, and no remembered outage, is served
            return (yield from fill(lookup, self._limits))
        asking = fetching.bypass(self.cache, lookup.call, rollout.shadow_reason(lookup.call.tool))
        return (yield from rollout.score_shadow(self.cache.link, lookup.call, lookup.hit, asking))

    def _recheck(self, call: Read, hit: Served, verifies: bool) -> Flow[None]:
        """Behind a hit, ask the origin as the same caller: for `refresh_ahead`, or to `verify`."""
        truth: Served | Exception
        try:
            try:
                truth = yield from self._look_up(call, lambda lookup: fill(lookup, self._limits), joins=False)
            except Exception as error:
                truth = error
                call.tool.counts["recheck_failed"] += 1
            if verifies:
                yield from rollout.score_verified(self.cache, self._records, call, hit, truth)
        finally:
            self.rechecking.discard(hit.observation.id)

    def _pass_up(self, call: Read, served: Served, parent: Frame) -> None:
        tool, seen, result = call.tool, served.observation, served.result
        if served.frame:
            parent.obstacle = served.frame.obstacle or parent.obstacle
            parent.is_unwatched |= served.frame.is_unwatched
        if parent.owner is not self.cache.link or result.status is Status.STALE:
            parent.spoil(f"it called {tool.name}, which was stale or is on another gateway")
        elif result.outcome not in RESULTS:
            parent.obstacle = f"it called {tool.name}, which failed"
        elif rollout.exclusion(call, self.mode) or tool.mode == "shadow":
            parent.obstacle = f"it called {tool.name}, which is not reused"
        # A hit on the outer read skips this one's authorization, so it must not reach anyone else.
        guarded = Sharing(
            "user" if self._has_authorize else "tenant" if tool.permissions else "public", frozenset()
        )
        parent.sharing = parent.sharing.narrowed_by(tool.sharing).narrowed_by(guarded)
        parent.marks.update(seen.marks, self.cache.caller_marks(call))
        if seen.epoch:
            parent.sources.add((seen.epoch, seen.oldest))
        parent.expires_at = min(parent.expires_at, seen.expires_at)
        parent.sensitive |= served.is_private
        parent.uses |= {**(seen.uses or {}), tool.name: tool.identity}


def _for_recheck(call: Read) -> Read:
    """With arguments of its own: the caller may change the ones that the key was made from."""
    tool = call.tool
    copies = deepcopy(tool.parameters.deciding(call.arguments, tool.hidden | tool.policy.ignore))
    options = replace(call.options, fresh=True, is_recheck=True)
    return replace(call, arguments=call.arguments | copies, options=options, parent=None, as_written=None)
