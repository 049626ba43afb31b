"""Finding ledger rows of one kind by tenant, by user, by both or by neither."""

from __future__ import annotations

from collections.abc import Iterator

from freshcall.core.caller import identifier
from freshcall.core.errors import ConfigError
from freshcall.engine.ports import Row
from freshcall.engine.records import Records
from freshcall.gateway.facade import Gateway

_PAGE = 1000


def label_for(records: Records, kind: str, tenant: str | None, user: str | None) -> str:
    if any(selector is not None and not identifier(selector) for selector in (tenant, user)):
        raise ConfigError("a selector is empty; leave it out to select all")
    return records.name(kind, identifier(tenant), identifier(user))


def labels_of(records: Records, kind: str, tenant: str, user: str) -> tuple[str, ...]:
    """Under which each selection finds a row, and so does erasing its user."""
    selections = (label_for(records, kind, t, u) for t in (None, tenant) for u in (None, user))
    return (*selections, *records.owner_labels(tenant, user))


def newest_first(gateway: Gateway, label: str, before: float | None = None) -> Iterator[Row]:
    place = None if before is None else (before, "")
    while rows := gateway.run(gateway.engine.records.search(label, _PAGE, place)):
        yield from rows
        place = (rows[-1].at, rows[-1].key)
