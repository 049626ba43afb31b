"""Putting an operation's outcome on record, when it ends or when an unknown one is cleared up."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from freshcall.core.errors import Unfaithful
from freshcall.core.marks import EVERYTHING
from freshcall.core.operation import Decision, Operation, State
from freshcall.core.outcomes import Outcome
from freshcall.core.packing import pack
from freshcall.core.result import Confirmation
from freshcall.engine import probing
from freshcall.engine.desk import Desk
from freshcall.engine.holds import HOLD_SECONDS
from freshcall.engine.intent import Intent
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.engine.records import Record, Records, pulse_key
from freshcall.engine.steps import Flow

LARGEST_RESULT = 16 << 20
LATE_ANSWER = "its late answer"


def took_effect_late(operation: Operation) -> bool:
    """Its caller was told of a timeout, and has not heard that it succeeded."""
    settlement = operation.settlement
    return operation.state is State.SUCCEEDED and settlement is not None and settlement.by == LATE_ANSWER


def recorded(intent: Intent, operation: Operation, value: Any) -> bytes | None:
    """A write's result as the ledger keeps it: only where a repeat or an undo can need it."""
    policy = intent.call.tool.policy
    if policy.sensitive or (operation.id_from == "gateway" and not policy.undo):
        return None
    try:
        return pack(value, size=LARGEST_RESULT)
    except Unfaithful:
        return None


def closing(
    records: Records,
    key: str,
    revision: str | None,
    operation: Operation,
    undoable: bool,
    more: Sequence[Row] = (),
) -> Batch:
    """The batch for a known outcome. A rejected operation is left as an audit record, freeing its ID."""
    operation = replace(operation, marks=(), hashed_with=0, hold=None)
    if not (undoable and operation.state is State.SUCCEEDED):
        operation = replace(operation, arguments=None, caller=None)
    is_freed = operation.state is State.REJECTED
    rows = [records.row(operation, None if is_freed else key), *more]
    if took_effect_late(operation):  # its pulse stays, to stop the retry
        return Batch([*rows, records.pulse(key, operation, False)], expect={key: revision}, durable=True)
    return Batch(rows, [pulse_key(key), *[key] * is_freed], {key: revision}, durable=True)


def settle(desk: Desk, record: Record, state: State, by: str, result: bytes | None = None) -> Flow[bool]:
    """Close an unknown operation, and stamp again. False if its record changed meanwhile."""
    link, unknown, now = desk.link, record.operation, desk.link.clock.wall()
    operation = replace(
        unknown,
        state=state,
        updated_at=now,
        settlement=Decision(by, now),
        result=result,
        outcome={State.SUCCEEDED: Outcome.SUCCESS, State.REJECTED: Outcome.REJECTED}.get(
            state, Outcome.FAILED
        ),
        confirmation=Confirmation.REPORTED if state is State.SUCCEEDED else None,
    )
    tool = desk.tools.get(unknown.tool)  # a command line may not have it, and then the arguments stay
    batch = closing(
        desk.records,
        record.key,
        record.revision,
        operation,
        bool(getattr(tool and tool.policy, "undo", True)),
    )
    yield from link.catch_up()
    unreadable = {EVERYTHING} if unknown.hashed_with != link.hasher.mark(EVERYTHING) else set()
    release = [unknown.hold] if unknown.hold else []
    changes = yield from link.commit(Change(unreadable, unknown.tool, (), release, batch, unknown.marks))
    yield from link.wait_out_lease(link.clock.monotonic())
    return changes is not None


def reconcile(desk: Desk, intent: Intent, record: Record) -> Flow[State | None]:
    """Settle an unknown operation by asking the origin. `intent` is a write with the same arguments."""
    verdict = yield from probing.what_happened(
        desk, intent.call, intent.for_hook(operation_id=record.operation.id)
    )
    # A process that has gone silent may only be paused or cut off, with the write still to send.
    may_yet_send = record.silent_for < max(HOLD_SECONDS, intent.call.tool.policy.timeout or 0)
    if verdict is None or (verdict is False and may_yet_send):
        return None
    state = State.REJECTED if verdict is False else State.SUCCEEDED
    result = None if isinstance(verdict, bool) else recorded(intent, record.operation, verdict)
    yield from settle(desk, record, state, "reconcile", result)
    return state
