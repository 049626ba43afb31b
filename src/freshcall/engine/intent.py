"""One attempt at a write: who it is, and what the ledger should say about it."""

from typing import Any

from msgspec.structs import replace

from freshcall.core import marks
from freshcall.core.errors import BadArguments, PastLimit, Unfaithful
from freshcall.core.hashing import fingerprint, random_token, spelled_out
from freshcall.core.marks import Mark
from freshcall.core.operation import Operation, State
from freshcall.core.packing import pack
from freshcall.core.parameters import Arguments, packed_by_name
from freshcall.core.policy import Attempt
from freshcall.core.tags import fill_all
from freshcall.engine.grounds import Grounds, Write
from freshcall.engine.records import Records

LONGEST_ID = 512
MOST_RECEIPTS = 32


class Intent:
    def __init__(self, call: Write, grounds: Grounds, records: Records) -> None:
        tool, caller, policy, tokens = call.tool, call.caller, call.tool.policy, call.options.receipts
        self.call, self.grounds, self._records = call, grounds, records
        given = call.options.operation_id
        if given is None and policy.pass_id_as:
            given = call.arguments.get(policy.pass_id_as)
        if given is not None and not _is_id(given):
            raise BadArguments(f"An operation ID is text of 1 to {LONGEST_ID} characters. Nothing was run.")
        if len(tokens) > (MOST_RECEIPTS if policy.receipt_from else 0):
            raise BadArguments(
                f"{tool.name} takes one receipt for each read in its receipt_from, and no other."
            )
        self.needs_ledger = bool(given or policy.receipt_from or policy.approve)
        """Whether running without the store would break a promise."""
        self.is_recorded = self.needs_ledger or tool.is_declared
        now = records.link.clock.wall()
        self.operation = Operation(
            id=given
            or (f"op_{fingerprint(spelled_out(*sorted(tokens)), 10)}" if tokens else new_operation_id()),
            id_from="application" if given else "receipts" if tokens else "gateway",
            state=State.RUNNING,
            created_at=now,
            updated_at=now,
            tenant=caller.tenant,
            user=caller.user,
            session=caller.session,
            tool=tool.name,
            digest=self._digest() if self.is_recorded else "",
            receipts=tokens,
        )

    @property
    def key(self) -> str:
        return self._records.key(self.operation.tenant, self.operation.user, self.operation.id)

    def at(self, state: State, **fields: Any) -> Operation:
        return replace(self.operation, state=state, updated_at=self._records.link.clock.wall(), **fields)

    def evidence(self) -> dict[str, bytes]:
        """The arguments and the caller, for a later `approve`, `reconcile` or `undo`."""
        tool = self.call.tool
        try:
            arguments = tool.parameters.deciding(self.call.arguments, tool.hidden)
            return {"arguments": pack(arguments), "caller": pack(self.call.caller.fields())}
        except Unfaithful:
            return {}

    def arguments(self) -> Arguments:
        """As the origin gets them."""
        name = self.call.tool.policy.pass_id_as
        return {**self.call.arguments, name: self.operation.id} if name else self.call.arguments

    def for_hook(self, result: Any = None, operation_id: str | None = None) -> Attempt:
        call = self.call
        return Attempt(
            call.tool.name, dict(call.arguments), call.caller, operation_id or self.operation.id, result
        )

    def marks(self, needing_result: bool | None = None, result: Any = None) -> set[Mark]:
        """What it changes. Without `result`, tags that need it widen to their family."""
        call, templates = self.call, self.call.tool.policy.changes
        tags = None if templates is None else fill_all(templates, call.roots(result), needing_result)
        return marks.stamped_by_write(call.caller.tenant, call.tool.upstream.name, tags)

    def _digest(self) -> str:
        """Arguments at their default are left out, so that a new optional parameter changes no digest."""
        tool, defaults = self.call.tool, self.call.tool.parameters.defaults
        deciding = tool.parameters.deciding(self.call.arguments, tool.hidden | tool.policy.ignore)
        arguments = {
            name: value
            for name, value in deciding.items()
            if not (name in defaults and type(value) is type(defaults[name]) and value == defaults[name])
        }
        try:
            return fingerprint(tool.identity + pack(arguments, canonical=True))
        except Unfaithful as error:
            if self.needs_ledger:
                advice = " List handles such as `self` or a connection in inject=[...]."
                raise BadArguments(
                    f"{tool.name} did not run: a repeat could not be recognised: an argument is {error}."
                    + advice * (not isinstance(error, PastLimit))
                ) from None
            return fingerprint(tool.identity + packed_by_name(arguments))  # enough to stop a blind retry


def _is_id(given: object) -> bool:
    if not (isinstance(given, str) and given.strip() and len(given) <= LONGEST_ID):
        return False
    return given == given.encode(errors="ignore").decode()  # no lone surrogate


def new_operation_id() -> str:
    return f"op_{random_token(10)}"
