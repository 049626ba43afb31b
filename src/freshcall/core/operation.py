"""The ledger's record of one write, which is also its audit record."""

from enum import StrEnum
from shlex import quote
from typing import Literal

from msgspec import Struct

from freshcall.core.outcomes import Outcome
from freshcall.core.result import Confirmation


class State(StrEnum):
    AWAITING = "awaiting"
    """Waiting for approval."""
    APPROVED = "approved"
    DENIED = "denied"
    RUNNING = "running"
    UNKNOWN = "unknown"
    """It was sent, and nobody knows whether it took effect."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    """It did nothing, so its ID and receipts are free again."""
    REFUSED = "refused"
    """freshcall did not let it run."""


PENDING = frozenset({State.AWAITING, State.APPROVED, State.DENIED})
UNSETTLED = frozenset({State.AWAITING, State.APPROVED, State.RUNNING, State.UNKNOWN})


def in_shell(operation_id: str) -> str:
    """As the last word of a command."""
    return "-- " * operation_id.startswith("-") + quote(operation_id)


class Decision(Struct, frozen=True):
    by: str
    at: float


class Operation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Times are Unix seconds. `arguments`, `caller` and `result` are packed values."""

    id: str
    state: State
    created_at: float
    updated_at: float
    id_from: Literal["application", "receipts", "gateway"] = "application"
    tenant: str = ""
    user: str = ""
    session: str | None = None
    tool: str = ""
    digest: str = ""
    """Of the tool's name and its arguments."""
    receipts: tuple[str, ...] = ()
    approval: Decision | None = None
    settlement: Decision | None = None
    outcome: Outcome | None = None
    confirmation: Confirmation | None = None
    detail: str | None = None
    """What was raised, or the code of a refusal."""
    marks: tuple[int, ...] = ()
    """What to stamp when an unknown outcome is settled."""
    hashed_with: int = 0
    """Tells whether the secret has changed since `marks` were hashed."""
    hold: str | None = None
    arguments: bytes | None = None
    caller: bytes | None = None
    result: bytes | None = None
    erased: bool = False
