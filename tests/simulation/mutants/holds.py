from msgspec.structs import replace

from freshcall.engine import admission, settling
from freshcall.engine.admission import Admission
from freshcall.engine.debts import Debts
from freshcall.engine.holds import Holds
from freshcall.engine.intent import Intent
from freshcall.engine.view import View
from freshcall.stores.head import Head
from tests.simulation.mutants.mutant import OUTDATED, mutant, nothing


@mutant(Admission, "_ticket", OUTDATED, "races")
def no_hold_is_placed(make, *arguments):
    ticket = make(*arguments)
    ticket.running.hold = ticket.running.hold and replace(ticket.running.hold, marks=())
    return ticket


@mutant(View, "objection", OUTDATED, "races")
def a_held_tag_passes_the_check(objection, view, *observed):
    return objection(replace(view, held={}), *observed)


@mutant(Intent, "marks", OUTDATED, "races")
def tags_that_need_the_result_hold_no_family(marks, intent, needing_result=None, result=None):
    if needing_result is None:
        result = {"order": "not known yet"}
    return marks(intent, needing_result, result)


@mutant(Holds, "renew", OUTDATED, "slow writes")
def holds_are_not_renewed(renew, holds):
    return nothing()


@mutant(Holds, "renew", OUTDATED, "slow writes")
def holds_are_not_placed_again_in_a_new_epoch(renew, holds):
    yield from holds._link.catch_up()
    if all(not run.placed or run.placed.epoch == holds._link.view.epoch for run in holds.running.values()):
        yield from renew(holds)


@mutant(Debts, "deliver", OUTDATED, "slow writes")
def an_unknown_outcome_drops_its_hold(deliver, debts, change):
    return deliver(debts, replace(change, holds=(), release=[*change.release, *(h.id for h in change.holds)]))


@mutant(admission, "HOLD_SECONDS", OUTDATED, "slow writes")
def a_hold_runs_out_early(seconds):
    return seconds / 10


@mutant(admission, "HOLD_SECONDS", "promise 7: after the storm", "slow writes")
def a_hold_never_runs_out(seconds):
    return 1e9


@mutant(Head, "apply", OUTDATED, "slow writes")
def a_hold_runs_out_without_a_stamp(apply, head, update, now):
    for name, (hold, deadline) in head.holds.items():
        if deadline <= now:
            head.holds[name] = replace(hold, marks=()), deadline
    return apply(head, update, now)


@mutant(settling, "settle", OUTDATED, "slow writes")
def settling_stamps_nothing(settle, desk, record, *arguments):
    return settle(desk, replace(record, operation=replace(record.operation, marks=())), *arguments)
