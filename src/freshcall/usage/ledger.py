"""Usage records in the gateway's ledger. They last for its retention, and go when their user is erased."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile

import msgspec

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError, FreshcallError
from freshcall.core.hashing import random_token
from freshcall.core.result import moment
from freshcall.engine.ports import Row
from freshcall.engine.records import Records
from freshcall.gateway.facade import Gateway
from freshcall.usage.events import UsageRecord
from freshcall.usage.prices import Prices, check_prices
from freshcall.usage.report import Report, add_up
from freshcall.usage.selection import label_for, labels_of, newest_first

FORMAT = 1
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
    label = label_for(gateway.engine.records, "usage", tenant, user)
    return add_up(_records_since(gateway, label, since.timestamp() if since else 0.0), prices)


def row_of(records: Records, caller: Caller, record: UsageRecord, position: int) -> Row:
    """`position` orders the records of one task that have the same time."""
    return Row(
        f"usage:{record.task}:{position:010}:{random_token(4)}",
        msgspec.json.encode((FORMAT, record)),
        "recorded",
        labels_of(records, "usage", caller.tenant, caller.user),
        record.at,
        records.retention,
    )


def _records_since(gateway: Gateway, label: str, since: float) -> Iterator[UsageRecord]:
    for row in takewhile(lambda row: row.at >= since, newest_first(gateway, label)):
        try:
            version, body = _decode_versioned(row.body)
            if version > FORMAT:
                raise ConfigError(f"A usage record has format {version}. Upgrade freshcall to read it.")
            yield _decode_record(body)
        except (msgspec.DecodeError, UnicodeError):
            raise FreshcallError(
                f"The usage record of {moment(row.at):%Y-%m-%d %H:%M} UTC is damaged. "
                "Report on the time since then, or erase its user."
            ) from None
