"""`approve`: a write waits in the ledger until a hook, the client's user or an operator decides."""

from msgspec.structs import replace

from freshcall.core.errors import ApprovalDenied, ApprovalPending, TimedOut
from freshcall.core.operation import Decision, Operation, State, in_shell
from freshcall.engine.call import run_hook
from freshcall.engine.desk import Desk
from freshcall.engine.intent import Intent, new_operation_id
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch
from freshcall.engine.records import Record, Records, decode
from freshcall.engine.steps import Flow, Sleep
from freshcall.engine.tool import is_async

APPROVAL_LASTS = 3600.0
"""An approval that nobody acted on for this long is asked for again."""

_POLL = 0.1


class Approval:
    def __init__(self, desk: Desk, intent: Intent) -> None:
        self._records, self._clock = desk.records, desk.link.clock
        self._intent, self._call = intent, intent.call
        policy = intent.call.tool.policy
        self._hook = policy.approve if callable(policy.approve) else intent.call.options.approver
        self._asked_about: set[str] = set()

    def resume(self) -> Flow[None]:
        """A write without an ID finds its own earlier request by its arguments."""
        operation = self._intent.operation
        if self._call.tool.policy.approve and operation.id_from == "gateway":
            rows = yield from self._records.search(self._records.twin_label("pending", operation), 1)
            found = decode(rows[0], Operation).id if rows else new_operation_id()
            self._intent.operation = replace(operation, id=found)

    def is_granted(self, record: Record) -> Flow[bool]:
        """False once the record has changed or some time has passed, so that it should be read again."""
        operation, name = record.operation, self._call.tool.name
        if operation.state is State.DENIED:
            self._intent.operation = replace(self._intent.operation, approval=operation.approval)
            raise ApprovalDenied(f"{name} did not run: approval was denied. Try again only if asked.")
        if operation.state is State.APPROVED:
            if self._clock.wall() < operation.updated_at + APPROVAL_LASTS:
                return True
            yield from revise(self._records, record, state=State.AWAITING, approval=None)
        elif (verdict := (yield from self._ask())) is not None:
            by = "hook" if callable(self._call.tool.policy.approve) else "user"
            yield from decide(self._records, record, verdict is True, by)
        elif self._patience() <= 0:
            raise ApprovalPending(
                f"{name} has not run: it is waiting for a person's approval "
                f"(`freshcall operations approve {in_shell(operation.id)}`). "
                "After that, send the same call again.",
                operation_id=operation.id,
            )
        else:
            yield Sleep(min(_POLL, self._patience()))
        return False

    def _ask(self) -> Flow[object]:
        """Once for each request. A twin may use up the first, and then this write makes another."""
        hook, request = self._hook, self._intent.operation.id
        if hook is None or request in self._asked_about:
            return None
        self._asked_about.add(request)
        timeout = (self._patience() or None) if is_async(hook) else None
        try:
            return (yield from run_hook(hook, self._call.caller, self._intent.for_hook(), timeout=timeout))
        except TimedOut:
            return None

    def _patience(self) -> float:
        return max(
            self._call.monotonic + self._call.tool.policy.approve_timeout - self._clock.monotonic(), 0.0
        )


def decide(records: Records, record: Record, approved: bool, by: str) -> Flow[bool]:
    state = State.APPROVED if approved else State.DENIED
    return (yield from revise(records, record, state=state, approval=Decision(by, records.link.clock.wall())))


def revise(records: Records, record: Record, **fields: object) -> Flow[bool]:
    """False if someone else changed the record first."""
    row = records.row(replace(record.operation, updated_at=records.link.clock.wall(), **fields), record.key)
    batch = Batch([row], expect={record.key: record.revision}, durable=True)
    return (yield from records.link.commit(Change(batch=batch))) is not None
