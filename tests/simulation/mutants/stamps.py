"""Stamps, epochs, the floor, and what a read watches."""

from msgspec.structs import replace

from freshcall.core import marks
from freshcall.core.caller import Caller
from freshcall.engine import fetching
from freshcall.engine.cache import Cache
from freshcall.engine.engine import Engine
from freshcall.engine.execution import Execution
from freshcall.engine.frame import Frame
from freshcall.engine.reading import Reader
from freshcall.engine.view import View
from freshcall.stores import head
from freshcall.stores.sqlite.bell import Bell
from tests.simulation.mutants.mutant import OUTDATED, mutant


@mutant(Execution, "_changed", OUTDATED, "races")
def a_write_stamps_nothing(changed, execution, answer):
    return set()


@mutant(Execution, "_changed", OUTDATED, "races")
def a_failed_write_stamps_nothing(changed, execution, answer):
    return set() if answer.error else changed(execution, answer)


@mutant(fetching, "fetch", OUTDATED, "races")
def the_clock_is_taken_after_the_origin_answers(fetch, cache, call, cursor):
    fetched = yield from fetch(cache, call, cursor)
    return replace(fetched, observation=replace(fetched.observation, clock=cache.link.view.clock))


@mutant(marks, "watched_by_tags", OUTDATED, "races")
def a_read_without_tags_depends_on_nothing(watched, tenant, upstream, tags):
    return watched(tenant, upstream, tags or [])


@mutant(marks, "stamped_by_write", OUTDATED, "races")
def a_write_without_tags_changes_nothing(stamped, tenant, upstream, tags):
    return stamped(tenant, upstream, tags or set())


@mutant(Cache, "objection", OUTDATED, "nesting")
def the_readers_own_tags_are_not_checked(objection, cache, call, kept):
    return objection(cache, replace(call, caller=Caller("nowhere", "nobody")), kept)


@mutant(Reader, "_pass_up", OUTDATED, "nesting")
def nested_tags_are_not_inherited(pass_up, reader, call, served, parent):
    pass_up(reader, call, served, parent)
    parent.marks.clear()


@mutant(Reader, "_pass_up", "promise 1", "nesting")
def nested_sharing_is_not_inherited(pass_up, reader, call, served, parent):
    pass_up(reader, call, served, parent)
    parent.sharing = Frame(None, None, None).sharing


@mutant(Caller, "scope", "promise 1: a result that was fetched for", "races")
def the_user_is_not_in_the_key(scope, caller, sharing):
    return scope(caller, sharing._replace(share="tenant") if sharing.share == "user" else sharing)


@mutant(Engine, "recall", "promise 1: not authorized", "races")
def a_hit_skips_authorization(recall, engine, call):
    return engine.cache.recall(call) if call.key and not (call.parent or call.options.fresh) else None


@mutant(View, "objection", OUTDATED, "races")
def epochs_are_not_compared(objection, view, epoch, since, watched):
    return objection(view, view.epoch, since, watched)


@mutant(head, "random_token", OUTDATED, "races")
def a_reset_keeps_the_epoch(random_token):
    return "1"


@mutant(View, "objection", OUTDATED, "races")
def the_floor_voids_nothing(objection, view, *observed):
    return objection(replace(view, floor=0), *observed)


@mutant(View, "objection", OUTDATED, "races")
def a_new_process_trusts_what_it_has_not_seen(objection, view, *observed):
    return objection(replace(view, known_from=0), *observed)


@mutant(Bell, "is_at", OUTDATED, "races", "sqlite")
def the_bell_is_not_looked_at(is_at, bell, epoch, clock):
    return bool(epoch)
