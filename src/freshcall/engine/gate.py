"""An upstream's limit on calls in flight. It needs no store, and spans threads and event loops."""

from collections import Counter, deque
from collections.abc import Callable
from threading import Lock

from freshcall.core.errors import Busy
from freshcall.engine.steps import Flow, Signal, Wait

LONGEST_QUEUE = 10_000
"""Waiting calls of one tenant."""
LONGEST_WAIT = 300.0


class Upstream:
    """Where tools run. Waiting tenants take turns, so one's backlog does not delay the others."""

    def __init__(
        self,
        name: str,
        max_concurrency: int = 64,
        timeout: float | None = None,
        max_per_tenant: int | None = None,
    ) -> None:
        self.name = name
        self.max_concurrency = max_concurrency
        self.max_per_tenant = max_per_tenant
        self.timeout = timeout
        """The default for its tools."""
        self.reset()

    def reset(self) -> None:
        self._lock = Lock()
        self._total = 0
        self._running: Counter[str] = Counter()
        self._waiting: dict[str, deque[Signal]] = {}

    def enter(self, tenant: str, patience: float | None) -> Flow[Callable[[], None]]:
        """Wait for a place. Returns the function that gives it back."""
        turn = Signal()
        with self._lock:
            queue = self._waiting.setdefault(tenant, deque())
            if len(queue) >= LONGEST_QUEUE:
                raise self._busy()
            queue.append(turn)
            self._admit()
        try:
            if not turn.is_set and not (yield Wait(turn, patience or LONGEST_WAIT)):
                raise self._busy()
        except BaseException:
            self._leave(tenant, turn)
            raise
        return lambda: self._leave(tenant, turn)

    def _busy(self) -> Busy:
        return Busy(
            f"{self.name} has too many calls in progress, so this one was not sent. Try again shortly."
        )

    def _leave(self, tenant: str, turn: Signal) -> None:
        with self._lock:
            if turn.is_set:
                self._total -= 1
                self._running[tenant] -= 1
                if not self._running[tenant]:
                    del self._running[tenant]
            else:
                self._waiting[tenant].remove(turn)
                if not self._waiting[tenant]:
                    del self._waiting[tenant]
            self._admit()

    def _admit(self) -> None:
        share = self.max_per_tenant or self.max_concurrency
        while self._total < self.max_concurrency:
            tenant = next((tenant for tenant in self._waiting if self._running[tenant] < share), None)
            if tenant is None:
                return
            queue = self._waiting.pop(tenant)
            self._total += 1
            self._running[tenant] += 1
            queue.popleft().set()
            if queue:
                self._waiting[tenant] = queue
