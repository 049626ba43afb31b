"""What a call gives back."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Generic, TypeVar

from msgspec import Struct

from freshcall.core.outcomes import Outcome

T = TypeVar("T")


class Status(StrEnum):
    HIT = "hit"
    MISS = "miss"
    STALE = "stale"
    BYPASS = "bypass"
    EXECUTED = "executed"
    REPLAYED = "replayed"


class Confirmation(StrEnum):
    """How far a write's effect is known."""

    ACCEPTED = "accepted"
    """The origin took the request."""
    REPORTED = "reported"
    """The origin's own state shows the effect."""
    PHYSICAL = "physical"
    """Something independent of the origin shows it."""


class Source(Struct, frozen=True):
    upstream: str
    tool_version: str
    data_version: str | int | None = None


class Result(Struct, Generic[T]):
    value: T
    status: Status
    source: Source
    observed_at: datetime
    """Just before the origin was asked."""
    expires_at: datetime | None = None
    reason: str | None = None
    """Why a read was no hit; for a write, anything that the store could not take yet."""
    outcome: Outcome = Outcome.SUCCESS
    """An error that arrives as a value, such as "Error: no such order", shows here."""
    receipt: str | None = None
    operation_id: str | None = None
    confirmation: Confirmation | None = None


class Acknowledgement(Struct, frozen=True):
    """Stands in for the result of a write that took effect, where the result itself is not on record."""

    operation_id: str
    acknowledged: bool = True


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
