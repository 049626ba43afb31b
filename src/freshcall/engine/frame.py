"""What a running tool learns from the tools that it calls."""

import math
from contextvars import ContextVar

from freshcall.core.caller import Sharing


class Loan:
    """A tool's place at its upstream. It lends it to the tools that it calls, or they could wait for ever."""

    is_out = False


class Frame:
    """A read that calls other reads inherits their tags, earliest expiry and narrowest sharing."""

    def __init__(self, owner: object, parent: "Frame | None", upstream: object) -> None:
        self.owner = owner
        """The store link. Marks mean nothing under another one."""
        self.loans: dict[object, Loan] = {**(parent.loans if parent else {}), upstream: Loan()}
        """By upstream."""
        self.is_open = True
        """False once the tool has returned; a task that it left behind is on its own."""
        self.marks: set[int] = set()
        self.sources: set[tuple[str, int]] = set()
        """The epoch and oldest clock of each observation that it used."""
        self.expires_at = math.inf
        self.sharing = Sharing("public", frozenset())
        self.sensitive = False
        self.uses: dict[str, str] = {}
        self.obstacle: str | None = None
        """Why the result may not be stored."""
        self.is_unwatched = False
        """Whether it rests on something that stamps do not cover, so that it may give no receipt."""
        self.stands_for: object = None
        """A decorated tool whose next call this run already is. An adapter sets it."""

    def spoil(self, obstacle: str) -> None:
        self.obstacle, self.is_unwatched = obstacle, True


FRAME: ContextVar[Frame | None] = ContextVar("freshcall.frame", default=None)
