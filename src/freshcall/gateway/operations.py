"""`gateway.operations`: the ledger, for operators and audits."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from msgspec.structs import asdict

from freshcall.core.operation import Operation, State
from freshcall.core.packing import unpack_loosely
from freshcall.core.plain import plain
from freshcall.core.policy_fields import one_of
from freshcall.core.result import Result, moment
from freshcall.engine.oversight import Query, shown

if TYPE_CHECKING:
    from freshcall.gateway.facade import Gateway

_PAGE = 500
_INTERNAL = ("marks", "hashed_with", "hold", "caller")


class Owner(TypedDict, total=False):
    """Needed only where several users have an operation with the same ID."""

    tenant: str | None
    user: str | None


class Operations:
    """Each method blocks. Async code awaits the same flows: `gateway.arun(gateway.engine.oversight...)`."""

    def __init__(self, gateway: "Gateway") -> None:
        self._run, self._oversight = gateway.run, gateway.engine.oversight

    def find(
        self,
        *,
        tool: str | None = None,
        state: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
        **owner: Unpack[Owner],
    ) -> Iterator[Operation]:
        """Writes and refusals, newest first, fetched as they are needed."""
        times = {name: time.timestamp() for name, time in (("since", since), ("until", until)) if time}
        query = Query(tool=tool, state=state and one_of(*State)(state), **times, **owner)  # type: ignore[arg-type]
        return islice(self._pages(query, min(limit or _PAGE, _PAGE)), limit)

    def _pages(self, query: Query, size: int) -> Iterator[Operation]:
        before = None
        while records := self._run(self._oversight.find(query, size, before)):
            yield from map(shown, records)
            before = (records[-1].operation.created_at, records[-1].key)

    def get(self, operation_id: str, **owner: Unpack[Owner]) -> Operation:
        return shown(self._run(self._oversight.one(Query(id=operation_id, **owner))))

    def approve(self, operation_id: str, *, by: str = "operator", **owner: Unpack[Owner]) -> Operation:
        return self._run(self._oversight.decide(Query(id=operation_id, **owner), True, by))

    def deny(self, operation_id: str, *, by: str = "operator", **owner: Unpack[Owner]) -> Operation:
        return self._run(self._oversight.decide(Query(id=operation_id, **owner), False, by))

    def settle(
        self, operation_id: str, state: str, *, by: str = "operator", **owner: Unpack[Owner]
    ) -> Operation:
        """Say what became of an unknown operation. "rejected" means nothing happened, and frees its ID."""
        settled = one_of(State.SUCCEEDED, State.FAILED, State.REJECTED)(state)
        return self._run(self._oversight.settle(Query(id=operation_id, **owner), settled, by))

    def reconcile(self, operation_id: str, **owner: Unpack[Owner]) -> Operation:
        return self._run(self._oversight.reconcile(Query(id=operation_id, **owner)))

    def undo(self, operation_id: str, **owner: Unpack[Owner]) -> Result[Any]:
        return self._run(self._oversight.undo(Query(id=operation_id, **owner)))


def described(operation: Operation) -> dict[str, Any]:
    """An operation as JSON holds it."""
    fields = {name: value for name, value in asdict(operation).items() if name not in _INTERNAL}
    for name in ("created_at", "updated_at"):
        fields[name] = moment(fields[name])
    for name in ("arguments", "result"):
        fields[name] = fields[name] and unpack_loosely(fields[name])
    for name in ("approval", "settlement"):
        fields[name] = fields[name] and {"by": fields[name].by, "at": moment(fields[name].at)}
    return plain(fields)  # type: ignore[no-any-return]
