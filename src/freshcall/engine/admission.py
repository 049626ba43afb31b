"""Whether a write may start. A replay comes first; then its receipts are spent, its operation is claimed
and its hold is placed, in one commit.

Stores hold no rules, so each round reads, decides here, and commits on condition that what it read is
unchanged. A round that loses such a race, or has only waited, returns None and the next one starts over.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.errors import (
    ApprovalPending,
    Busy,
    Refused,
    SessionCancelled,
    StoreDown,
    StoreUnavailable,
)
from freshcall.core.hashing import random_token
from freshcall.core.marks import EVERYTHING
from freshcall.core.operation import PENDING, Operation, State
from freshcall.core.result import Result
from freshcall.engine import receipts, repeats
from freshcall.engine.approval import Approval
from freshcall.engine.desk import Desk
from freshcall.engine.holds import HOLD_SECONDS, Running
from freshcall.engine.intent import Intent
from freshcall.engine.link import Change, Holding
from freshcall.engine.origin import take_turn
from freshcall.engine.ports import Batch, Cursor, Row
from freshcall.engine.records import Record, pulse_key, record_in
from freshcall.engine.steps import Flow


class Ticket(Struct):
    """Leave to run."""

    id: str
    operation: Operation
    running: Running
    leave: Callable[[], None]
    """Gives back its place at the upstream."""
    revision: str | None = None
    """Of the operation's row; None if it has none."""


class Admission:
    def __init__(self, desk: Desk, intent: Intent) -> None:
        self._desk, self._link, self._records = desk, desk.link, desk.records
        self._intent, self._call, self._grounds = intent, intent.call, intent.grounds
        self._approval = Approval(desk, intent)
        self._session = desk.session_key(intent.call.caller) if intent.call.caller.session else None

    def decide(self) -> Flow[Ticket | Result[Any]]:
        """A ticket, or the replay of an earlier run. Anything else is refused."""
        needs_ledger = self._intent.needs_ledger
        try:
            if needs_ledger and (weakness := (yield from self._link.ask(self._link.store.weakness))):
                raise StoreUnavailable(
                    f"{self._call.tool.name} did not run: {weakness}", code="ledger_unsafe"
                )
            while needs_ledger or not self._desk.debts:
                if decided := (yield from self._round()):
                    return decided
        except StoreDown as error:
            if needs_ledger:
                raise StoreUnavailable(
                    f"{self._call.tool.name} did not run: the store that makes it safe is down ({error}). "
                    "Try again later."
                ) from None
        self._check_session(None)
        return self._ticket((yield from take_turn(self._call)))

    def _round(self) -> Flow[Ticket | Result[Any] | None]:
        intent = self._intent
        if intent.operation.receipts and self._desk.debts:
            yield from self._desk.debts.recover()
        yield from self._approval.resume()
        record, session, receipt_rows = yield from self._read()
        if record:
            repeats.check_same(intent, record)
            if record.operation.state not in PENDING:
                return (yield from repeats.repeat(self._desk, intent, record))
            if (
                record.operation.receipts != intent.operation.receipts
            ):  # approval covers the state it was asked in
                intent.operation = replace(intent.operation, receipts=record.operation.receipts)
                return None
        try:
            self._check_session(session)
            if intent.is_recorded:
                yield from repeats.check_twins(self._desk, intent)
            self._grounds.take(intent.operation.receipts, receipt_rows, intent.key)
            if record and not (yield from self._approval.is_granted(record)):
                return None
            return (yield from self._on_its_grounds(record))
        except (ApprovalPending, Busy):
            raise
        except Refused:
            # A repeat can lose the race to its own first run, whose hold then seems to outdate the receipt.
            latest = (yield from self._records.get([intent.key]))[0] if intent.needs_ledger else None
            if (latest and latest.revision) != (record and record.revision):
                return None
            if record:
                yield from self._link.commit(Change(batch=self._freeing(record.revision)))
            raise

    def _read(self) -> Flow[tuple[Record | None, Row | None, list[Row | None]]]:
        intent = self._intent
        own = [intent.key, pulse_key(intent.key)] if intent.needs_ledger else []
        session = [self._session] if self._session else []
        presented = [
            receipts.key_of(self._records, self._call.caller, token) for token in intent.operation.receipts
        ]
        keys = [*own, *session, *presented]
        rows = dict(zip(keys, (yield from self._records.read(keys)), strict=True))
        row = rows[own[0]] if own else None
        return (
            record_in(row, rows[own[1]]) if row else None,
            rows.get(self._session or ""),
            [rows[key] for key in presented],
        )

    def _on_its_grounds(self, approved: Record | None) -> Flow[Ticket | None]:
        read_again_at = self._link.clock.wall() if approved else None
        self._grounds.check_age(read_again_at)
        yield from self._grounds.check_stamps()
        yield from self._grounds.read_again(must_be_equal=approved is not None)
        if self._call.tool.policy.approve and not approved:
            asking = self._intent.at(State.AWAITING, **self._intent.evidence())
            yield from self._link.commit(Change(batch=self._claiming(asking, None)))
            return None
        leave = yield from take_turn(self._call)
        try:
            self._grounds.check_age(read_again_at)
            ticket = yield from self._claim(self._ticket(leave), approved)
        except BaseException:
            leave()
            raise
        if not ticket:
            leave()
        return ticket

    def _ticket(self, leave: Callable[[], None]) -> Ticket:
        intent, tool, name = self._intent, self._call.tool, random_token()
        marks, hasher = intent.marks(), self._link.hasher
        evidence = intent.evidence() if tool.policy.reconcile or tool.policy.undo else {}
        to_settle = {"hold": name, "marks": hasher.marks(marks), "hashed_with": hasher.mark(EVERYTHING)}
        hold = Holding(name, marks, tool.name, HOLD_SECONDS) if marks else None
        running = Running(hold, None, self._link.clock.monotonic())
        return Ticket(name, intent.at(State.RUNNING, **to_settle, **evidence), running, leave)

    def _claim(self, ticket: Ticket, approved: Record | None) -> Flow[Ticket | None]:
        running, batch = ticket.running, Batch(expect={self._session: None}) if self._session else None
        if approved:
            asked = approved.operation
            ticket.operation = replace(ticket.operation, approval=asked.approval, created_at=asked.created_at)
        if self._intent.is_recorded:
            running.pulse = self._records.pulse(self._intent.key, ticket.operation)
            batch = self._claiming(ticket.operation, approved, running.pulse)
            ticket.revision = batch.put[0].revision
        try:
            changes = yield from self._link.commit(
                Change(holds=[running.hold] if running.hold else [], batch=batch)
            )
        except StoreDown:  # it may have landed all the same
            self._desk.debts.owe(self._withdrawal(ticket))
            raise
        if changes is None:
            return None
        running.since, running.placed = self._link.clock.monotonic(), Cursor(changes.epoch, changes.clock)
        try:
            self._desk.check_receipts(self._intent, changes, ticket.id)
        except (Refused, StoreDown):
            yield from self._desk.debts.deliver(self._withdrawal(ticket))
            raise
        return ticket

    def _claiming(self, operation: Operation, record: Record | None, *more: Row) -> Batch:
        intent = self._intent
        expect = {each.row.key: each.row.revision for each in self._grounds.presented.values()}
        expected = {**expect, intent.key: record.revision if record else None} | (
            {self._session: None} if self._session else {}
        )
        rows = [
            self._records.row(operation, intent.key),
            *more,
            *self._desk.receipt_rows(intent, spent_by=intent.key),
        ]
        return Batch(rows, expect=expected, durable=intent.needs_ledger)

    def _freeing(self, revision: str) -> Batch:
        key = self._intent.key
        return Batch(
            self._desk.receipt_rows(self._intent, spent_by=None), [key, pulse_key(key)], {key: revision}
        )

    def _withdrawal(self, ticket: Ticket) -> Change:
        return Change(release=[ticket.id], batch=self._freeing(ticket.revision) if ticket.revision else None)

    def _check_session(self, cancellation: Row | None) -> None:
        if cancellation or self._session in self._desk.cancelled:
            raise SessionCancelled(
                f"{self._call.tool.name} did not run: this session was cancelled. Stop here."
            )
