"""One line of a recording."""

from typing import Any, Literal

from msgspec import Struct

from freshcall.core.outcomes import Outcome
from freshcall.core.result import Status

FORMAT = 1
ARGUMENTS_HASH = "#"
"""The extra argument that tells calls apart when some of their own were cut."""

Kind = Literal["read", "write", "undeclared"]


class Recorded(Struct, kw_only=True, omit_defaults=True):
    freshcall: int
    """The version of the format."""
    time: float
    """When the call began, in Unix seconds."""
    seconds: float
    tool: str
    upstream: str
    kind: Kind
    hashed_with: str | None = None
    """Tells which secret the line's hashes were made with, those of `tenant` and `user` among them."""
    tenant: str
    user: str
    scope: str | None = None
    """A hash of the caller's permissions, versions, locale and context."""
    session: str | None = None
    variant: str | None = None
    arguments: dict[str, Any]
    status: Status | None = None
    """None if the tool raised."""
    outcome: Outcome
    result: Any = None
    error: str | None = None
    """The class of what it raised."""
    nested: bool = False
    """Whether another tool made the call."""
    withheld: bool = False
    """Whether `result` is only a hash."""
