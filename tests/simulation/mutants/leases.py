import math

from freshcall.engine import link, purging, repeats, view
from freshcall.engine.holds import Running
from freshcall.engine.link import Change, Link
from freshcall.engine.view import View
from tests.simulation.mutants.mutant import OUTDATED, mutant


@mutant(view, "LEASE", OUTDATED, "races")
def readers_trust_a_longer_lease(lease):
    return lease * 2


@mutant(link, "LEASE_WAIT", OUTDATED, "races")
def writers_wait_half_a_lease(wait):
    return wait / 2


@mutant(Link, "_absorb", OUTDATED, "races")
def the_lease_counts_from_the_reply(absorb, link, changes, asked):
    return absorb(link, changes, link._now())


@mutant(View, "lease_from", OUTDATED, "races")
def only_the_monotonic_clock_counts(lease_from, view, monotonic, wall):
    lease_from(view, monotonic, math.inf)


@mutant(View, "lease_from", OUTDATED, "races")
def only_the_wall_clock_counts(lease_from, view, monotonic, wall):
    lease_from(view, monotonic + 1, wall)


@mutant(View, "after", OUTDATED, "races")
def a_late_reply_replaces_newer_holds(after, view, changes, *asked):
    newer = after(view, changes, *asked)
    newer.held = {mark: hold.cause for hold in changes.holds for mark in hold.marks}
    return newer


@mutant(Running, "held_since", OUTDATED, "races")
def a_write_does_not_wait(held_since, running, changes, now):
    return -math.inf


@mutant(Running, "held_since", OUTDATED, "races")
def a_lost_hold_counts_towards_the_wait(held_since, running, changes, now):
    return running.since


@mutant(purging, "stamp", OUTDATED, "races")
def invalidate_does_not_wait(stamp, desk, marks, cause):
    yield from desk.link.commit(Change(marks, cause))


@mutant(repeats, "repeat", OUTDATED, "races")
def a_replay_does_not_wait(repeat, desk, intent, record):
    flow = repeat(desk, intent, record)
    if record.state not in ("succeeded", "failed"):
        return (yield from flow)
    clock = desk.link.clock
    monotonic, times = clock.monotonic, iter([-math.inf])
    clock.monotonic = lambda: next(times, monotonic())  # as if the first run had ended long ago
    try:
        return (yield from flow)
    finally:
        clock.monotonic = monotonic
