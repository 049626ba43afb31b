"""What the steps of a write share."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.caller import Caller
from freshcall.engine import receipts
from freshcall.engine.cache import Cache
from freshcall.engine.debts import Debts
from freshcall.engine.grounds import Perform
from freshcall.engine.holds import Holds
from freshcall.engine.intent import Intent
from freshcall.engine.link import Link
from freshcall.engine.ports import Row
from freshcall.engine.records import Records
from freshcall.engine.tool import Tool

_RECEIPT_KEPT = 86400.0


class Desk(Struct):
    link: Link
    cache: Cache
    records: Records
    debts: Debts
    holds: Holds
    tools: dict[str, Tool[Any]]
    perform: Perform
    cancelled: dict[str, None] = {}
    """Sessions that this process cancelled, which stay so with the store down."""

    def session_key(self, caller: Caller) -> str:
        return self.records.name("session", caller.tenant, caller.user, caller.session or "")

    def receipt_rows(self, intent: Intent, **fields: Any) -> Sequence[Row]:
        """The rows of the presented receipts, with these fields changed."""
        return [
            receipts.row_of(
                self.records, intent.call.caller, each.row.key, replace(each.receipt, **fields), _RECEIPT_KEPT
            )
            for each in intent.grounds.presented.values()
        ]
