"""What an operator does with the ledger: look, approve, settle, reconcile and undo."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.caller import Caller
from freshcall.core.errors import OperationConflict, Refused
from freshcall.core.operation import Operation, State
from freshcall.core.packing import unpack_loosely
from freshcall.core.parameters import Arguments
from freshcall.core.policy_checks import bound_values
from freshcall.core.result import Result
from freshcall.engine import approval, settling
from freshcall.engine.call import Options
from freshcall.engine.desk import Desk
from freshcall.engine.grounds import Write, related
from freshcall.engine.records import Record, pulse_key, record_in
from freshcall.engine.steps import Flow
from freshcall.engine.tool import WriteTool
from freshcall.engine.writing import intent_of

_PAGE = 200
_TURNED_AWAY = (State.REFUSED, State.REJECTED)


class Query(Struct, frozen=True, kw_only=True):
    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    tool: str | None = None
    state: State | None = None
    since: float | None = None
    until: float | None = None

    def matches(self, record: Record) -> bool:
        wanted = {name: getattr(self, name) for name in ("id", "tenant", "user", "tool")}
        same = all(value in (None, getattr(record.operation, name)) for name, value in wanted.items())
        return same and self.state in (None, record.state)


class Oversight:
    def __init__(self, desk: Desk, begin: Callable[[WriteTool, Arguments, Caller], Write]) -> None:
        self._desk, self._records, self._begin = desk, desk.records, begin

    def find(self, query: Query, limit: int, before: tuple[float, str] | None = None) -> Flow[list[Record]]:
        """Newest first. `before` is the time and key of the last record of the previous page."""
        before = before or (None if query.until is None else (query.until, ""))
        if query.state is State.UNKNOWN and query.id is None:  # an abandoned one is stored as running
            found = []
            for state in (State.UNKNOWN, State.RUNNING):
                found += yield from self._scan([self._records.name("state", state)], query, limit, before)
            return sorted(found, key=lambda each: (each.operation.created_at, each.key), reverse=True)[:limit]
        return (yield from self._scan(self._labels(query), query, limit, before))[:limit]

    def one(self, query: Query) -> Flow[Record]:
        """The operation with an ID, in preference to the refusals and rejections under it."""
        found = yield from self.find(query, 10_000)
        found = [record for record in found if record.state not in _TURNED_AWAY] or found[:1]
        if not found:
            raise Refused(f"There is no operation {query.id!r}.", code="unknown_operation")
        if len(found) > 1:
            raise OperationConflict(
                f"Several users have an operation {query.id!r}. Name the tenant and user."
            )
        return found[0]

    def decide(self, query: Query, approved: bool, by: str) -> Flow[Operation]:
        record = yield from self.one(query)
        if approved or record.state is not State.APPROVED:  # an approval can be withdrawn until it is used
            record = yield from self._in_state(query, State.AWAITING)
        if not (yield from approval.decide(self._records, record, approved, by)):
            return (yield from self.decide(query, approved, by))
        state = State.APPROVED if approved else State.DENIED
        return replace(record.operation, state=state)

    def settle(self, query: Query, state: State, by: str) -> Flow[Operation]:
        record = yield from self._in_state(query, State.UNKNOWN)
        if record.is_alive and state is State.REJECTED:
            raise OperationConflict(f"{query.id} timed out but is still running, so it may yet take effect.")
        if not (yield from settling.settle(self._desk, record, state, by)):
            return (yield from self.settle(query, state, by))
        return shown((yield from self.one(query)))

    def reconcile(self, query: Query) -> Flow[Operation]:
        record = yield from self._in_state(query, State.UNKNOWN)
        yield from settling.reconcile(
            self._desk, intent_of(self._desk, self._recalled(record, "reconcile")), record
        )
        return shown((yield from self.one(query)))

    def undo(self, query: Query) -> Flow[Result[Any]]:
        """Run the compensating write as the original caller, under an ID that makes it run once."""
        record = yield from self._in_state(query, State.SUCCEEDED)
        desk, call, packed = self._desk, self._recalled(record, "undo"), record.operation.result
        undo = call.tool.policy.undo
        assert undo
        write, binding = related(call.tool, "undo", undo.write, undo.arguments, desk.tools)
        arguments = bound_values(
            binding, call.roots(packed and call.tool.dialect.data(unpack_loosely(packed)))
        )
        if missing := [
            name for name in binding if arguments.get(name, "") is None and binding[name] != (name,)
        ]:
            raise OperationConflict(f"{query.id} cannot be undone: its record does not give {missing[0]!r}.")
        receipts = []
        for name, read_binding in write.policy.receipt_from.items():
            read, read_binding = related(write, "receipt_from", name, read_binding, desk.tools)
            seen = yield from desk.perform(
                call, read, bound_values(read_binding, arguments), Options(fresh=True)
            )
            receipts.append(seen.receipt or "")
        options = Options(operation_id=f"undo:{record.operation.id}", receipts=tuple(receipts))
        return (yield from desk.perform(call, write, arguments, options))

    def _in_state(self, query: Query, state: State) -> Flow[Record]:
        record = yield from self.one(query)
        if record.state is not state:
            raise OperationConflict(f"{query.id} is {record.state}, not {state}.", operation_id=query.id)
        return record

    def _recalled(self, record: Record, field: str) -> Write:
        operation = record.operation
        tool = self._desk.tools.get(operation.tool)
        if not isinstance(tool, WriteTool) or not getattr(tool.policy, field):
            raise OperationConflict(
                f"{operation.tool or operation.id} is not a write with `{field}` here. "
                "For a Python tool, pass --app."
            )
        if operation.arguments is None or operation.caller is None:
            raise OperationConflict(
                f"The arguments of {operation.id} are not on record, and `{field}` needs them."
            )
        arguments = tool.parameters.defaults | unpack_loosely(operation.arguments)
        return self._begin(tool, arguments, Caller(**unpack_loosely(operation.caller)))

    def _labels(self, query: Query) -> list[str]:
        """Each is on every record that matches."""
        given = {
            "id": query.id,
            "by": query.user,
            "tenant": query.tenant,
            "tool": query.tool,
            "state": query.state,
        }
        labels = [self._records.name(kind, value) for kind, value in given.items() if value is not None]
        return labels or [self._records.name("all")]

    def _scan(
        self, labels: list[str], query: Query, limit: int, before: tuple[float, str] | None
    ) -> Flow[list[Record]]:
        """A page of each label in turn, each going on where the last ended, so the rarest sets the pace."""
        found: list[Record] = []
        for label in cycle(labels):
            page = yield from self._records.search(label, _PAGE, before)
            rows = [row for row in page if query.since is None or row.at >= query.since]
            candidates = [row for row in rows if set(labels).issubset(row.labels)]
            pulses = yield from self._records.read([pulse_key(row.key) for row in candidates])
            found += filter(query.matches, map(record_in, candidates, pulses))
            if len(rows) < _PAGE or len(found) >= limit:
                break
            before = (rows[-1].at, rows[-1].key)
        return found


def shown(record: Record) -> Operation:
    return replace(record.operation, state=record.state)
