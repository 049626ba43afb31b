"""What a simulation found. `--json` prints these as they are."""

from typing import Any, Literal

from msgspec import Struct, field

from freshcall.simulate.logs import BadLine

Kind = Literal["read", "write", "undeclared"]


class Score(Struct):
    hits: int = 0
    """The wrong ones included."""
    wrong_hits: int = 0


class References(Struct):
    cache_everything: Score = field(default_factory=Score)
    flush_on_write: Score = field(default_factory=Score)
    oracle: Score = field(default_factory=Score)


class Tally(Struct, kw_only=True):
    calls: int = 0
    hits: int = 0
    """The wrong ones included."""
    wrong_hits: int = 0
    oracle_hits: int = 0
    seconds_saved: float | None = None
    """By the hits that were right. None where the log has no durations."""
    dollars_saved: float = 0.0
    references: References = field(default_factory=References)


class ToolTally(Tally, kw_only=True):
    kind: Kind


class Suspect(Struct):
    """The call that should have outdated a result."""

    tool: str
    arguments: dict[str, Any]
    place: str
    shares: list[str]
    """The read's argument values that occur in this call's arguments or result."""


class WrongHit(Struct):
    tool: str
    arguments: dict[str, Any]
    user: str
    place: str
    last_right_at: str
    reused: str
    recorded: str
    difference: str
    write: Suspect | None


class Report(Tally, kw_only=True):
    has_times: bool
    tools: dict[str, ToolTally]
    examples: list[WrongHit]
    notes: list[str]
    bad_lines: list[BadLine]
