"""What happens while the store or the origin is down."""

from msgspec.structs import replace

from freshcall.engine import fetching
from freshcall.engine.admission import Admission
from freshcall.engine.cache import Cache
from freshcall.engine.debts import Debts
from freshcall.engine.link import Link
from tests.simulation.mutants.mutant import OUTDATED, mutant


@mutant(Debts, "owe", OUTDATED, "outages")
def owed_stamps_are_dropped(owe, debts, change):
    owe(debts, replace(change, stamp=()))


@mutant(Link, "is_current", "promise 7: reuse with the store down", "outages")
def hits_are_served_before_the_stamps_are_delivered(is_current, link, *times):
    return link.down or is_current(link, *times)


@mutant(Link, "catch_up_unless_down", "promise 7: a read waited", "outages")
def every_read_waits_for_the_store(catch_up_unless_down, link):
    return link.catch_up()


@mutant(fetching, "bypass", "promise 7: a read failed with StoreDown", "outages")
def a_read_fails_with_the_store(bypass, cache, *arguments):
    yield from cache.link.catch_up_unless_down()
    return (yield from bypass(cache, *arguments))


@mutant(Admission, "decide", "promise 7: a plain write refused", "outages")
def every_write_needs_the_store(decide, admission):
    admission._intent.needs_ledger = True
    return decide(admission)


@mutant(Cache, "is_outdated", OUTDATED, "failing origin")
def an_outdated_result_is_served_as_stale(is_outdated, cache, call, kept):
    return False
