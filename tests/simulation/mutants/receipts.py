from msgspec.structs import replace

from freshcall.engine import receipts
from freshcall.engine.admission import Admission
from freshcall.engine.desk import Desk
from freshcall.engine.execution import Execution
from freshcall.engine.grounds import Grounds
from tests.simulation.mutants.mutant import OUTDATED_GROUNDS, mutant


@mutant(Grounds, "_accept", OUTDATED_GROUNDS, "receipts")
def stamps_are_not_checked(accept, grounds, name, objection):
    accept(grounds, name, None if objection and objection.kind == "outdated" else objection)


@mutant(Grounds, "_accept", OUTDATED_GROUNDS, "receipts")
def holds_are_not_checked(accept, grounds, name, objection):
    accept(grounds, name, None if objection and objection.kind == "held" else objection)


@mutant(Grounds, "_accept", OUTDATED_GROUNDS, "receipts")
def a_receipt_survives_a_reset(accept, grounds, name, objection):
    accept(grounds, name, None if objection and objection.kind == "reset" else objection)


@mutant(Grounds, "check_under", OUTDATED_GROUNDS, "receipts")
def the_check_is_not_part_of_the_claim(check_under, grounds, held):
    pass


class _SeeminglyPaid:
    def __init__(self, debts):
        self.owe, self.deliver = debts.owe, debts.deliver

    def __bool__(self):
        return False


@mutant(Admission, "__init__", OUTDATED_GROUNDS, "receipts in outages")
def undelivered_stamps_are_overlooked(init, admission, desk, intent):
    init(admission, replace(desk, debts=_SeeminglyPaid(desk.debts)) if intent.needs_ledger else desk, intent)


@mutant(receipts, "mint", OUTDATED_GROUNDS, "receipts")
def a_receipt_dates_from_its_minting(mint, cache, records, call, served):
    seen = replace(served.observation, clock=cache.link.view.clock)
    return mint(cache, records, call, replace(served, observation=seen))


@mutant(Execution, "_renew_receipts", OUTDATED_GROUNDS, "receipts")
def a_rejection_renews_a_receipt_past_other_stamps(renew, execution, changes, intact_at):
    return renew(execution, changes, changes.clock - 1)


@mutant(Desk, "receipt_rows", "promise 6: a spent receipt", "receipts")
def a_receipt_is_not_spent(rows, desk, intent, **fields):
    return rows(desk, intent, **fields | {"spent_by": None})


@mutant(Admission, "_claiming", "promise 6: a spent receipt", "receipts")
def spending_is_not_atomic(claiming, admission, *arguments):
    batch, key = claiming(admission, *arguments), admission._intent.key
    return replace(batch, expect={key: batch.expect[key]})


@mutant(Grounds, "check_age", "promise 6: an expired receipt", "receipts")
def a_receipt_never_expires(check_age, grounds, since=None):
    pass


@mutant(receipts, "holder_of", "promise 6: a receipt that is not the caller's", "receipts")
def any_session_may_use_a_receipt(holder_of, *arguments):
    return ""


@mutant(Grounds, "_differing_argument", "promise 6: a receipt for another order", "receipts")
def arguments_are_not_bound(differing, *arguments):
    return None
