"""Changes that come from outside any tool: `invalidate`, erasing a user, and cancelling a session."""

from collections.abc import Collection

from freshcall.core.caller import Caller
from freshcall.core.errors import StoreDown
from freshcall.core.marks import Mark
from freshcall.core.operation import PENDING, Operation, State
from freshcall.engine.desk import Desk
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.engine.records import Records, decode
from freshcall.engine.steps import Flow

_PAGE = 500
_MOST_CANCELLED = 10_000


def stamp(desk: Desk, marks: Collection[Mark], cause: str) -> Flow[None]:
    """Returns once no process can serve what the marks outdate. Raises `StoreDown`."""
    yield from desk.link.commit(Change(marks, cause))
    yield from desk.link.wait_out_lease(desk.link.clock.monotonic())


def erase(desk: Desk, user: str, tenant: str | None) -> Flow[None]:
    """Delete what is stored about a user, but for bare operation IDs, which stop a repeat from running."""
    link, records = desk.link, desk.records
    desk.cache.tier.clear()
    for owner in ((user, tenant), ("", tenant), ("", "")):  # a shared entry does not say who fetched it
        yield from link.ask(link.store.drop, link.hasher.owner(*owner))
    label = records.name("about", user) if tenant is None else records.name("about", user, tenant)
    while rows := (yield from records.search(label, _PAGE)):
        bare = {row.key: kept for row in rows if (kept := _bare(records, row))}
        gone = [row.key for row in rows if row.key not in bare]
        expect = {row.key: row.revision for row in rows}
        yield from link.commit(Change(batch=Batch(list(bare.values()), gone, expect, durable=True)))
    yield from link.ask(link.store.scrub)


def _bare(records: Records, row: Row) -> Row | None:
    if not row.key.startswith("op:"):
        return None
    full = decode(row, Operation)
    if full.state in PENDING | {State.REJECTED, State.REFUSED}:
        return None
    times = {"created_at": full.created_at, "updated_at": full.updated_at}
    return records.row(Operation(id=full.id, state=full.state, erased=True, **times), row.key)  # type: ignore[arg-type]


def cancel_session(desk: Desk, caller: Caller) -> Flow[None]:
    key = desk.session_key(caller)
    desk.cancelled[key] = None
    if len(desk.cancelled) > _MOST_CANCELLED:
        del desk.cancelled[next(iter(desk.cancelled))]
    change = Change(batch=Batch([Row(key, b"", "cancelled", lifetime=desk.records.retention)], durable=True))
    if not (yield from desk.debts.deliver(change)):
        raise StoreDown("other processes learn of the cancellation once the store is back")
