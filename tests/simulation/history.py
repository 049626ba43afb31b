"""What happened in a run, as the model sees it. Times are those of the timeline."""

import math
from contextvars import ContextVar
from dataclasses import dataclass, field

CALL = ContextVar("call")
"""The call on whose behalf a task runs."""


@dataclass(eq=False)
class Call:
    process: object
    caller: object
    tool: str
    arguments: dict
    operation_id: str | None = None
    receipt: str | None = None
    fresh: bool = False
    outer: "Call | None" = None
    """The read that made this one."""
    began: float = math.inf
    ended: float = math.inf
    result: object = None
    error: BaseException | None = None
    is_cancelled: bool = False
    is_authorized: bool = False
    began_in_outage: bool = False
    """Whether its process already knew that the store was down."""
    left_debts: bool = False
    """Whether its process owed the store anything when it ended."""
    asks: int = 0
    failed_asks: int = 0
    committed_at: float = math.inf
    """When the store took the latest of its commits that it has heard back from."""
    sent: "Sent | None" = None

    def __str__(self):
        options = {"id": self.operation_id, "receipt": self.receipt, "fresh": self.fresh}
        given = [f"{name}={value}" for name, value in (self.arguments | options).items() if value]
        who = f"{self.caller.user}@{self.caller.tenant}"
        return f"{self.tool}({', '.join(given)}) by {who} in {self.process} at {self.began:.4f}"

    @property
    def owner(self):
        return self.caller.tenant, self.caller.user

    @property
    def operation(self):
        """Equal for the calls of which at most one may run; None if it has no such bond."""
        name = self.operation_id or self.receipt
        return name and (*self.owner, name)

    @property
    def request(self):
        return self.owner, self.tool, self.arguments


@dataclass(eq=False)
class Change:
    """Something after which some results are outdated. Its selectors are those of `invalidate`."""

    number: int
    selectors: dict
    at: float
    by: Call
    told_at: float = math.inf
    """Calls that begin later must see it, in every process."""
    told_at_home: float = math.inf
    """The same, for the process that made it."""
    on_record_at: float = math.inf
    """Writes that are admitted later must take it into account."""

    def __str__(self):
        return f"change {self.number}, made at {self.at:.4f} by {self.by}"

    def is_told_to(self, call):
        home = self.told_at_home if call.process is self.by.process else math.inf
        return min(self.told_at, home) < call.began


@dataclass(eq=False)
class Sent:
    """A write that reached the origin."""

    call: Call
    key: str
    """The operation ID that the origin was given."""
    at: float
    admitted_at: float
    is_held: bool
    """Whether the store was there to take its hold."""
    is_lost: bool
    """Whether it will never take effect."""
    is_void: bool = False
    """Whether freshcall has been told so, which allows it to be sent again."""
    is_answered: bool = False
    """Whether its function has ended with a known outcome."""
    is_running: bool = True
    """Whether its function has yet to end."""
    is_cleared_up: bool = False
    """Whether `reconcile` or an operator has learnt what became of it."""
    change: Change | None = None


@dataclass
class History:
    calls: list = field(default_factory=list)
    sent: list = field(default_factory=list)
    changes: list = field(default_factory=list)
    receipts: dict = field(default_factory=dict)
    """The read that gave each."""
    fetches: int = 0
    reset_at: float = -math.inf

    def change(self, selectors, at, by):
        self.changes.append(Change(len(self.changes) + 1, selectors, at, by))
        return self.changes[-1]
