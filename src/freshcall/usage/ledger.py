"""Usage records in the gateway's ledger. They last for its retention, and go when their user is erased."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

import msgspec

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.core.hashing import random_token
from freshcall.engine.ports import Row
from freshcall.engine.records import Records
from freshcall.gateway.facade import Gateway
from freshcall.usage.events import UsageRecord
from freshcall.usage.prices import Prices, check_prices
from freshcall.usage.report import Report, add_up

FORMAT = 1
_PAGE = 1000
_decode_versioned = msgspec.json.Decoder(tuple[int, msgspec.Raw]).decode
_decode_record = msgspec.json.Decoder(UsageRecord).decode


def usage_report(
    gateway: Gateway,
    *,
    tenant: str | None = None,
    user: str | None = None,
    since: datetime | None = None,
    prices: Prices | None = None,
) -> Report:
    """What the gateway's conversations used and cost. `prices` go over the config's."""
    prices = gateway.config.section("prices", check_prices) | check_prices(prices or {})
    label = _label(gateway.engine.records, tenant, user)
    return add_up(_newest_first(gateway, label, since.timestamp() if since else 0.0), prices)


def row_of(records: Records, caller: Caller, record: UsageRecord, position: int) -> Row:
    """`position` orders the records of one task that have the same time."""
    labels = [
        _label(records, tenant, user) for tenant in (None, caller.tenant) for user in (None, caller.user)
    ]
    return Row(
        f"usage:{record.task}:{position:010}:{random_token(4)}",
        msgspec.json.encode((FORMAT, record)),
        "recorded",
        (*labels, *records.owner_labels(caller.tenant, caller.user)),
        record.at,
        records.retention,
    )


def _label(records: Records, tenant: str | None, user: str | None) -> str:
    if "" in (tenant, user):
        raise ConfigError("a selector is empty; leave it out to select all")
    return records.name("usage", str(tenant or ""), str(user or ""))


def _newest_first(gateway: Gateway, label: str, since: float) -> Iterator[UsageRecord]:
    before = None
    while rows := gateway.run(gateway.engine.records.search(label, _PAGE, before)):
        for row in rows:
            if row.at < since:
                return
            version, body = _decode_versioned(row.body)
            if version > FORMAT:
                raise ConfigError(f"A usage record has format {version}. Upgrade freshcall to read it.")
            yield _decode_record(body)
        before = (rows[-1].at, rows[-1].key)
