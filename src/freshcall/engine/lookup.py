"""The first half of a read: looking for a result to reuse.

    memory -> a fetch in flight here -> the store, or a fetch in flight elsewhere

Each stop may offer an observation, and every offer takes the same check (`Cache.objection`).
"""

from freshcall.core.errors import Unfaithful
from freshcall.core.hashing import random_token
from freshcall.core.outcomes import Outcome
from freshcall.core.result import Status
from freshcall.engine.cache import Cache, Read
from freshcall.engine.call import Key
from freshcall.engine.fetching import Served
from freshcall.engine.flights import LONGEST_JOIN, UNSHARED, Flight, Flights, claim_at, cursor_of
from freshcall.engine.observation import Kept
from freshcall.engine.ports import Cursor
from freshcall.engine.steps import Flow, Sleep, Wait
from freshcall.engine.view import Objection

MOST_JOINS = 2
"""A caller whose leaders keep failing goes to the origin itself."""


class Lookup:
    def __init__(self, cache: Cache, flights: Flights, call: Read, key: Key, *, joins: bool) -> None:
        self.cache, self.call, self.key = cache, call, key
        self._link, self._flights, self._joins = cache.link, flights, joins
        self.flight = Flight()
        self.hit: Served | None = None
        self.previous: Kept | None = None
        """The last offer, whatever spoke against it."""
        self.reason = "fresh result requested" if call.options.fresh else "first seen"
        self.outdated_by: str | None = None
        self.landing: object = None
        """What those who joined this call's flight will be offered."""

    @property
    def stored_key(self) -> str:
        return self.cache.stored_key(self.call, self.key)

    def find(self) -> Flow[None]:
        """Ends with a `hit`, or with the view current and this call in the lead. Raises `StoreDown`."""
        if kept := self.cache.tier.get(self.key):
            yield from self._offer(kept)
        if not self.hit and self._joins:
            yield from self._join_or_lead()
        if not self.hit and (kept := self.cache.tier.get(self.key)) and kept is not self.previous:
            yield from self._offer(kept)  # a flight landed while this call was catching up
        if not self.hit:
            yield from self._look_in_store()

    def land(self) -> None:
        self._flights.land(self.key, self.flight, self.landing)

    def take_claim(self) -> str | None:
        claimed, self.flight.claimed = self.flight.claimed, None
        return claimed[2].token if claimed else None

    def serve(self, kept: Kept, status: Status, reason: str | None = None) -> Served | None:
        try:
            return Served(
                self.cache.result(self.call, kept, status, reason), kept.observation, kept.is_private
            )
        except Unfaithful as error:
            self.reason = f"not readable: {error}"
            self.cache.tier.discard(self.key)
            return None

    def known_outage(self) -> Outcome | None:
        """What `error_ttl` remembers."""
        previous = self.previous
        if not previous or self.call.wall >= previous.observation.outage_until or self.call.options.fresh:
            return None
        return None if self.cache.is_outdated(self.call, previous) else previous.observation.outage

    def _offer(self, kept: Kept) -> Flow[None]:
        yield from self._be_current()
        objection = yield from self.cache.examine(self.call, kept)
        self.previous = kept
        if self.call.options.fresh:
            return
        if objection:
            self.reason = str(objection)
            is_stamp = isinstance(objection, Objection) and objection.kind == "outdated"
            self.outdated_by = getattr(objection, "cause", None) if is_stamp else None
        elif hit := self.serve(kept, Status.HIT):
            self.hit, self.landing = hit, kept

    def _join_or_lead(self) -> Flow[None]:
        ahead, joined = self._flights.lead(self.key, self.flight), 0
        while ahead is not self.flight:
            yield from self._be_current()
            if not (ahead.cursor and (yield from self._is_overtaken(ahead.cursor))):
                landed = joined < MOST_JOINS and (yield Wait(ahead.landed, self._patience(), ahead.thread))
                if not landed or ahead.landed.value is UNSHARED:
                    self._joins = False
                    return
                joined += 1
                if ahead.landed.value:
                    yield from self._offer(ahead.landed.value)
                if self.hit or self.known_outage():
                    return
            ahead = self._flights.lead(self.key, self.flight, instead_of=ahead)

    def _look_in_store(self) -> Flow[None]:
        if self.call.tool.policy.sensitive or self._link.down:
            yield from self._link.catch_up_unless_down()
            return
        useless = self.previous.observation.id if self.previous else None
        stored_key, nonce, pause, rivals = self.stored_key, random_token(), 0.002, set[str]()
        # A claim tells others where the stamps were, so it is made only on a current view.
        is_current = self._link.is_current(self.call.monotonic, self.call.wall)
        while True:
            wants_claim = self._joins and not self.known_outage()
            claim = claim_at(self._link.view.cursor, nonce) if wants_claim and is_current else None
            found = yield from self._link.look(stored_key, useless, claim)
            is_current = True
            if found.entry:
                useless = found.entry.id
                if kept := self.cache.admit(self.key, stored_key, found.entry):
                    yield from self._offer(kept)
            elif found.rival and wants_claim:
                rivals.add(found.rival.partition(":")[0])
                if len(rivals) > MOST_JOINS or (yield from self._is_overtaken(cursor_of(found.rival))):
                    return
                yield Sleep(pause := min(pause * 1.5, 0.05))
            elif claim:
                self.flight.claimed = (stored_key, useless, claim)
                return
            if self.hit or not wants_claim or self._link.down or not self._patience():
                return

    def _be_current(self) -> Flow[None]:
        return self._link.be_current(self.call.monotonic, self.call.wall)

    def _is_overtaken(self, cursor: Cursor) -> Flow[bool]:
        """Whether a fetch that began there is bound to fail the check, and so is not worth waiting for."""
        return (yield from self._link.check(*cursor, self.cache.marks(self.call))) is not None

    def _patience(self) -> float:
        longest = min(self.call.tool.policy.timeout or LONGEST_JOIN, LONGEST_JOIN)
        return max(self.call.monotonic + longest - self._link.clock.monotonic(), 0.0)
