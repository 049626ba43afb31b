from msgspec.structs import replace

from freshcall.core.operation import State
from freshcall.engine import execution, repeats, settling
from freshcall.engine.admission import Admission
from freshcall.engine.records import Records
from tests.simulation.mutants.mutant import RAN_TWICE, mutant, nothing


@mutant(Admission, "_claiming", RAN_TWICE, "races")
def the_claim_is_not_atomic(claiming, *arguments):
    return replace(claiming(*arguments), expect={})


@mutant(repeats, "repeat", RAN_TWICE, "slow writes")
def an_abandoned_claim_is_run_again(repeat, desk, intent, record):
    if record.operation.state is State.RUNNING and not record.is_alive:
        yield from settling.settle(desk, record, State.REJECTED, "nobody")
        return None
    return (yield from repeat(desk, intent, record))


@mutant(execution, "_state_after", RAN_TWICE, "anything")
def an_unknown_outcome_frees_the_id(state_after, outcome):
    return State.REJECTED if state_after(outcome) is State.UNKNOWN else state_after(outcome)


@mutant(execution, "_state_after", RAN_TWICE, "races")
def a_failure_frees_the_id(state_after, outcome):
    return State.REJECTED if state_after(outcome) is State.FAILED else state_after(outcome)


@mutant(Records, "row", RAN_TWICE, "slow writes")
def records_expire_like_entries(row, *arguments):
    return replace(row(*arguments), lifetime=30.0)


@mutant(Records, "key", "promise 5: a replay of something that did not happen", "races")
def ids_are_not_scoped_to_the_user(key, records, tenant, user, operation_id):
    return key(records, "", "", operation_id)


@mutant(repeats, "check_same", "promise 5: a replay of something that did not happen", "races")
def other_arguments_are_replayed(check_same, intent, record):
    pass


@mutant(repeats, "check_twins", "promise 5: the twin", "slow writes")
def a_new_id_gets_past_an_unknown_outcome(check_twins, desk, intent):
    return nothing()


@mutant(Admission, "decide", "promise 5: no replay", "receipts")
def receipts_are_checked_before_the_replay(decide, admission):
    intent, (_, _, rows) = admission._intent, (yield from admission._read())
    intent.grounds.take(intent.operation.receipts, rows, intent.key)
    yield from intent.grounds.check_stamps()
    return (yield from decide(admission))


@mutant(Admission, "decide", RAN_TWICE, "outages")
def an_operation_runs_with_the_store_down(decide, admission):
    admission._intent.needs_ledger &= not admission._link.down or bool(admission._intent.operation.receipts)
    return decide(admission)
