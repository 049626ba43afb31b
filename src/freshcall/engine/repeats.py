"""A write that has been sent before: under the same operation ID, or as the twin of an unknown one."""

from typing import Any

from freshcall.core.errors import OperationConflict, OperationRunning, OutcomeUnknown, ReplayedFailure
from freshcall.core.operation import Operation, State, in_shell
from freshcall.core.outcomes import Outcome
from freshcall.core.packing import unpack_loosely
from freshcall.core.result import Acknowledgement, Result, Status, moment
from freshcall.engine import receipts, settling
from freshcall.engine.desk import Desk
from freshcall.engine.intent import Intent
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch
from freshcall.engine.records import Pulse, Record, decode, pulse_key
from freshcall.engine.steps import Flow, Sleep

LONGEST_WAIT = 30.0
"""How long a repeat waits for the first run, unless the tool's timeout is shorter."""

_MOST_TWINS = 1000


def check_same(intent: Intent, record: Record) -> None:
    ours, theirs = intent.operation, record.operation
    if theirs.digest == ours.digest:
        return
    if ours.id_from == "receipts":
        read = next(iter(intent.call.tool.policy.receipt_from))
        raise receipts.refusal(
            "spent", ours.tool, read, "the receipt is spent: it was used for another write"
        )
    used = (
        "was already used, and its record erased"
        if theirs.erased
        else "belongs to another tool or other arguments"
    )
    raise OperationConflict(
        f"{ours.tool} did not run: its operation ID {used}. Use a new ID for a new request.",
        operation_id=ours.id,
    )


def repeat(desk: Desk, intent: Intent, record: Record) -> Flow[Result[Any] | None]:
    """The replay; or None, once the record may have changed."""
    call, operation, clock = intent.call, record.operation, desk.link.clock
    if record.state is State.UNKNOWN:
        if (yield from settling.reconcile(desk, intent, record)):
            return None
        raise _unknown(f"{operation.tool} was already sent", operation)
    if record.state is State.RUNNING:
        waited = clock.monotonic() - call.monotonic
        if waited >= min(call.tool.policy.timeout or LONGEST_WAIT, LONGEST_WAIT) + 1:
            raise OperationRunning(
                f"{operation.tool} is still running from an earlier request, and was not started again. "
                "Send the same call later to get its result.",
                operation_id=operation.id,
            )
        yield Sleep(min(0.005 + waited / 4, 0.1))
        return None
    # The first run may not have returned yet, so other processes may not have seen its stamps.
    yield from desk.link.wait_out_lease(clock.monotonic())
    call.tool.counts["replayed"] += 1
    if operation.state is State.FAILED and operation.result is None:
        raise ReplayedFailure(operation.detail or f"{operation.tool} failed.", operation.id)
    return Result(
        Acknowledgement(operation.id) if operation.result is None else unpack_loosely(operation.result),
        Status.REPLAYED,
        call.tool.source(call.caller),
        moment(operation.created_at),
        outcome=operation.outcome or Outcome.SUCCESS,
        operation_id=operation.id,
        confirmation=operation.confirmation,
    )


def check_twins(desk: Desk, intent: Intent) -> Flow[None]:
    """A model that sees a timeout tries again under a new ID, so the ID alone would not stop it."""
    records, name = desk.records, intent.operation.tool
    pulses = yield from records.search(records.twin_label("twin", intent.operation), _MOST_TWINS)
    for record in (yield from records.get([decode(pulse, Pulse).operation_key for pulse in pulses])):
        settled: State | None
        if record and record.state is State.UNKNOWN:
            settled = yield from settling.reconcile(desk, intent, record)
        elif record and settling.took_effect_late(record.operation):
            settled = State.SUCCEEDED
            yield from desk.link.commit(Change(batch=Batch(delete=[pulse_key(record.key)])))
        else:
            continue
        if settled is None:
            raise _unknown(f"{name} did not run: the same write was sent a moment ago", record.operation)
        if settled is State.SUCCEEDED:
            raise OutcomeUnknown(
                f"{name} did not run: the same write was sent a moment ago, and it did take "
                "effect. Send it again only if the user wants it a second time.",
                code="already_done",
                operation_id=record.operation.id,
            )


def _unknown(what: str, operation: Operation) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"{what}, and its outcome is unknown: it may have taken effect. Do not send it again. A person "
        "should check the origin and then run "
        f"`freshcall operations settle --as succeeded {in_shell(operation.id)}` "
        "(or `--as rejected` if nothing happened, which allows it to be sent again).",
        operation_id=operation.id,
    )
