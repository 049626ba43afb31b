"""What the steps of a write share."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.caller import Caller
from freshcall.core.errors import StoreDown
from freshcall.engine import receipts
from freshcall.engine.cache import Cache
from freshcall.engine.debts import Debts
from freshcall.engine.grounds import Perform
from freshcall.engine.holds import Holds
from freshcall.engine.intent import Intent
from freshcall.engine.link import Link
from freshcall.engine.ports import Changes, Row
from freshcall.engine.records import Records
from freshcall.engine.tool import Tool
from freshcall.engine.view import held_marks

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

    def check_receipts(self, intent: Intent, changes: Changes, own_hold: str) -> None:
        """As of a commit, and counting this process's writes that the store has not heard of yet."""
        if not intent.grounds.presented:
            return
        unplaced = self.holds.held_here(own_hold)  # before the debts, which a finishing write moves on to
        if self.debts:
            raise StoreDown("it has yet to hear of an earlier write")
        others = held_marks(hold for hold in changes.holds if hold.id != own_hold)
        intent.grounds.check_under(unplaced | others)

    def receipt_rows(self, intent: Intent, **fields: Any) -> Sequence[Row]:
        """The rows of the presented receipts, with these fields changed."""
        return [
            receipts.row_of(
                self.records, intent.call.caller, each.row.key, replace(each.receipt, **fields), _RECEIPT_KEPT
            )
            for each in intent.grounds.presented.values()
        ]
