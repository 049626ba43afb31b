"""`Gateway(caller=...)`, and when it may stand in for a caller who is not named."""

from threading import get_ident

from freshcall.core.caller import OPEN_BLOCKS, Caller


class DefaultCaller:
    """A thread does not inherit `acting_as`, so among several users it may be working for any of them."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._has_company = False
        self.thread = get_ident()

    def unless(self, named: Caller | None) -> Caller | None:
        if named is not None:
            self._notice(named)
            return named
        if get_ident() != self.thread:
            for block in OPEN_BLOCKS.copy():
                self._notice(block.caller)
            if self._has_company:
                return None
        return self.caller

    def _notice(self, other: Caller) -> None:
        if other.user != self.caller.user or other.tenant != self.caller.tenant:
            self._has_company = True
