from asyncio import CancelledError

from freshcall.core.result import Status
from freshcall.engine import lookup
from freshcall.engine.flights import Flights
from freshcall.engine.link import Link
from freshcall.engine.lookup import Lookup
from freshcall.engine.observation import Kept
from freshcall.engine.steps import Wait
from tests.simulation.mutants.mutant import OUTDATED, mutant


@mutant(Flights, "lead", "promise 7: after the storm", "anything")
def nothing_is_joined_within_a_process(lead, flights, key, flight, instead_of=None):
    return flight


@mutant(Link, "look", "promise 7: after the storm", "anything")
def nothing_is_joined_across_processes(look, link, key, useless, claim):
    return look(link, key, useless, None)


@mutant(Lookup, "_join_or_lead", OUTDATED, "races")
def joining_takes_no_check(join, joiner):
    ahead = joiner._flights.lead(joiner.key, joiner.flight)
    if ahead is not joiner.flight and (yield Wait(ahead.landed, 1)) and isinstance(ahead.landed.value, Kept):
        joiner.previous = ahead.landed.value
        joiner.hit = joiner.serve(joiner.previous, Status.HIT)
    else:
        yield from join(joiner)


@mutant(Lookup, "_join_or_lead", "promise 7: a read failed with CancelledError", "failing origin")
def a_leaders_failure_is_its_joiners(join, joiner):
    ahead = joiner._flights.lead(joiner.key, joiner.flight)
    yield from join(joiner)
    if ahead.landed.is_set and ahead.landed.value is None:
        raise CancelledError


@mutant(lookup, "LONGEST_JOIN", "promise 7: after the storm", "anything")
def joiners_do_not_wait(seconds):
    return 0.001
