"""An admitted write: send it once, stamp what it changed, and record what came of it."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from freshcall.core.errors import Refused, StoreDown
from freshcall.core.marks import Mark
from freshcall.core.operation import Decision, State
from freshcall.core.outcomes import DID_NOTHING, MAY_STILL_ACT, RESULTS, Outcome
from freshcall.core.result import Acknowledgement, Confirmation, Result, Status, moment
from freshcall.engine import probing, settling
from freshcall.engine.admission import Ticket
from freshcall.engine.desk import Desk
from freshcall.engine.frame import Frame
from freshcall.engine.intent import Intent
from freshcall.engine.link import Change
from freshcall.engine.origin import Answer, ask_origin, judged
from freshcall.engine.ports import Batch, Changes
from freshcall.engine.receipts import Receipt
from freshcall.engine.records import decode
from freshcall.engine.steps import Flow, Signal, Spawn, Wait

STAMPS_OWED = "store down: other processes may serve outdated results until its stamps are delivered"
OUTCOME_UNKNOWN = "Its outcome is unknown: it may have taken effect. Do not send it again; check first."

_LONGEST_DETAIL = 2000


class Execution:
    def __init__(self, desk: Desk, intent: Intent, ticket: Ticket) -> None:
        self._desk, self._link, self._intent, self._ticket = desk, desk.link, intent, ticket
        self._call, self._tool = intent.call, intent.call.tool
        self._argument_marks = intent.marks(needing_result=False)  # now: the tool may change its arguments
        self._confirmation: Confirmation | None = None
        self._is_settled = self._is_owed = False

    def run(self) -> Flow[Result[Any]]:
        call, ticket = self._call, self._ticket
        self._desk.holds.running[ticket.id] = ticket.running
        frame = Frame(self._link, call.parent, self._tool.upstream)
        answer = sent = yield from ask_origin(call, self._intent.arguments(), frame, ticket.leave)
        self._tool.counts["executed"] += 1
        interruption, reason = None, None
        try:
            answer = yield from self._look_into(sent)
        except GeneratorExit:
            raise
        except BaseException as error:
            interruption = error
        try:
            reason = yield from self._conclude(answer, is_alive=sent.straggler is not None)
        except GeneratorExit:
            raise
        except BaseException as error:  # cancelled during the lease; a straggler still needs seeing to
            interruption = error
        if sent.straggler:
            yield Spawn(self._see_out(sent.straggler), outlives_loop=True)
        if answer.outcome in MAY_STILL_ACT:
            reason = OUTCOME_UNKNOWN
            if answer.error is not None:
                with suppress(AttributeError):  # a frozen dataclass
                    answer.error.add_note(f"freshcall: {self._tool.name} was sent. {OUTCOME_UNKNOWN}")
        if (raised := interruption or answer.error) is not None:
            raise raised
        return Result(
            answer.value,
            Status.EXECUTED,
            self._tool.source(call.caller),
            moment(ticket.operation.updated_at),
            reason=reason,
            outcome=answer.outcome,
            operation_id=ticket.operation.id if self._intent.is_recorded else None,
            confirmation=self._confirmation,
        )

    def _look_into(self, answer: Answer) -> Flow[Answer]:
        """Under the hold, because the effect may still be on its way."""
        desk, intent, ticket = self._desk, self._intent, self._ticket
        if answer.outcome in RESULTS:
            self._confirmation = Confirmation.ACCEPTED
            self._confirmation = yield from probing.confirmation(
                desk, self._call, intent.for_hook(answer.value)
            )
        elif answer.outcome in MAY_STILL_ACT - {Outcome.CANCELLED}:
            verdict = yield from probing.what_happened(desk, self._call, intent.for_hook())
            if verdict is None or (verdict is False and answer.straggler):
                return answer
            ticket.operation = replace(
                ticket.operation, settlement=Decision("reconcile", self._link.clock.wall())
            )
            if verdict is False:
                return replace(answer, outcome=Outcome.REJECTED)
            self._confirmation = Confirmation.REPORTED
            return Answer(
                Outcome.SUCCESS, Acknowledgement(ticket.operation.id) if verdict is True else verdict
            )
        return answer

    def _conclude(self, answer: Answer, is_alive: bool) -> Flow[str | None]:
        """Stamp and record in one commit. Returns what the caller should know if the store took neither."""
        running = self._ticket.running
        running.lingers, running.is_ending = is_alive or answer.outcome in MAY_STILL_ACT, not is_alive
        try:
            changes = yield from self._announce(answer, is_alive)
        finally:
            if not is_alive:
                self._desk.holds.running.pop(self._ticket.id, None)
        if running.hold:
            now = self._link.clock.monotonic()
            yield from self._link.wait_out_lease(
                running.held_since(changes, now) if changes else running.since
            )
        return STAMPS_OWED if self._is_owed else None

    def _announce(self, answer: Answer, is_alive: bool) -> Flow[Changes | None]:
        debts, running = self._desk.debts, self._ticket.running
        stamp, batch = self._changed(answer), self._recording(answer, is_alive)
        holds = [running.hold] if running.hold else []
        if not (holds or batch):
            return None
        kept, released = (holds, []) if running.lingers else ([], [hold.id for hold in holds])
        change = Change(stamp, self._tool.name, kept, released, batch)
        self._tool.counts["invalidate"] += bool(stamp)
        if debts and (self._is_owed or not self._intent.needs_ledger):
            debts.owe(change)
            self._is_owed = True
            return None
        intact_at = (
            (yield from self._receipts_intact_at()) if stamp and answer.outcome in DID_NOTHING else None
        )
        changes = yield from debts.deliver(change)
        self._is_owed = changes is None
        if changes and intact_at is not None:
            yield from self._renew_receipts(changes, intact_at)
        return changes

    def _changed(self, answer: Answer) -> set[Mark]:
        if answer.outcome in DID_NOTHING:
            return self._argument_marks
        has_result = answer.outcome in RESULTS and not isinstance(answer.value, Acknowledgement)
        needs_result = any(template.needs_result for template in self._tool.policy.changes or ())
        result = self._tool.dialect.data(answer.value) if has_result and needs_result else None
        return self._argument_marks | self._intent.marks(True, result)

    def _recording(self, answer: Answer, is_alive: bool) -> Batch | None:
        intent, ticket, records, policy = self._intent, self._ticket, self._desk.records, self._tool.policy
        if not intent.is_recorded or self._is_settled:
            return None
        state, error = _state_after(answer.outcome), answer.error
        has_value = (
            error is None and not isinstance(answer.value, Acknowledgement) and state is not State.UNKNOWN
        )
        operation = replace(
            ticket.operation,
            state=state,
            updated_at=self._link.clock.wall(),
            outcome=answer.outcome,
            confirmation=self._confirmation,
            detail=None if error is None else _detail(error, policy.sensitive),
            result=settling.recorded(intent, ticket.operation, answer.value) if has_value else None,
        )
        revision = ticket.revision
        if state is State.UNKNOWN:
            row, pulse = records.row(operation, intent.key), records.pulse(intent.key, operation, is_alive)
            ticket.revision, ticket.running.pulse = row.revision, pulse
            return Batch([row, pulse], expect={intent.key: revision}, durable=True)
        self._is_settled, ticket.running.pulse = True, None
        freed = self._desk.receipt_rows(intent, spent_by=None) if state is State.REJECTED else ()
        return settling.closing(records, intent.key, revision, operation, bool(policy.undo), freed)

    def _receipts_intact_at(self) -> Flow[int | None]:
        """The clock, if nothing but this write's own hold speaks against its receipts."""
        if not self._intent.grounds.presented:
            return None
        try:
            changes = yield from self._link.commit(Change(batch=Batch()))
            assert changes
            self._desk.check_receipts(self._intent, changes, self._ticket.id)
        except (StoreDown, Refused):
            return None
        return changes.clock

    def _renew_receipts(self, changes: Changes, intact_at: int) -> Flow[None]:
        """A rejected write stamps, yet changed nothing. If no other stamp came, its receipts hold."""
        if changes.clock != intact_at + 1:
            return
        try:
            rows = self._desk.receipt_rows(self._intent, spent_by=None, clock=changes.clock)
            current = yield from self._desk.records.read([row.key for row in rows])
            expect = {row.key: row.revision for row in current if row}
            if len(expect) == len(rows) and not any(row and decode(row, Receipt).spent_by for row in current):
                yield from self._link.commit(Change(batch=Batch(rows, expect=expect)))
        except StoreDown:
            return

    def _see_out(self, straggler: Signal) -> Flow[None]:
        """A thread cannot be stopped. When it does end, its real outcome goes on record."""
        yield Wait(straggler, None)
        answer, ticket = judged(self._tool, *straggler.value), self._ticket
        settlement = Decision(settling.LATE_ANSWER, self._link.clock.wall())
        ticket.operation = replace(ticket.operation, settlement=settlement)
        self._confirmation = Confirmation.ACCEPTED if answer.outcome in RESULTS else None
        yield from self._conclude(answer, is_alive=False)


def _detail(error: BaseException, is_sensitive: bool) -> str:
    detail = type(error).__name__
    with suppress(Exception):  # a broken `__str__` must not keep the outcome off the record
        detail += "" if is_sensitive else f": {error}"[:_LONGEST_DETAIL]
    return detail.encode(errors="backslashreplace").decode()


def _state_after(outcome: Outcome) -> State:
    if outcome in RESULTS:
        return State.SUCCEEDED
    if outcome in DID_NOTHING:
        return State.REJECTED
    return State.UNKNOWN if outcome in MAY_STILL_ACT else State.FAILED
