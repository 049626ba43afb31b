"""An upstream's limit on calls in flight. It needs no store, and spans threads and event loops."""

from collections import Counter, deque
from collections.abc import Callable
from itertools import chain
from threading import Lock, get_ident

from freshcall.core.errors import Busy
from freshcall.engine.frame import Loan
from freshcall.engine.steps import Flow, Signal, Wait

LONGEST_QUEUE = 10_000
"""Waiting calls of one tenant."""
LONGEST_WAIT = 300.0


class _Turn(Signal):
    """Its value is the `Loan`, if that is the place that it got."""

    def __init__(self, tenant: str, loan: Loan | None) -> None:
        super().__init__()
        self.tenant, self.loan, self.thread = tenant, loan, get_ident()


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
        self._running: set[_Turn] = set()
        self._by_tenant: Counter[str] = Counter()
        self._waiting: dict[str, deque[_Turn]] = {}

    def is_full(self, tenant: str) -> bool:
        share = self.max_per_tenant or self.max_concurrency
        return len(self._running) >= self.max_concurrency or self._by_tenant[tenant] >= share

    def enter(
        self, tenant: str, patience: float | None, loan: Loan | None = None
    ) -> Flow[Callable[[], None]]:
        """Wait for a place, or for `loan`. Returns the function that gives it back."""
        turn = _Turn(tenant, loan)
        with self._lock:
            if loan and not loan.is_out:
                loan.is_out = True
                turn.set(loan)
            elif len(queue := self._waiting.setdefault(tenant, deque())) < LONGEST_QUEUE:
                queue.append(turn)
                self._admit()
            else:
                raise self._busy()
            # A blocking call must not wait for tasks on the very event loop that it blocks.
            ahead = () if turn.is_set or loan else chain(self._running, *self._waiting.values())
            own_thread = next(
                (turn.thread for each in ahead if each.thread == turn.thread and each is not turn), None
            )
        try:
            if not turn.is_set and not (yield Wait(turn, patience or LONGEST_WAIT, own_thread)):
                raise self._busy()
        except BaseException:
            self._leave(turn)
            raise
        return lambda: self._leave(turn)

    def _busy(self) -> Busy:
        return Busy(
            f"{self.name} has too many calls in progress, so this one was not sent. Try again shortly."
        )

    def _leave(self, turn: _Turn) -> None:
        with self._lock:
            if not turn.is_set:
                self._withdraw(turn)
            elif turn.value:
                self._pass_on(turn.value)
            else:
                self._running.remove(turn)
                self._by_tenant[turn.tenant] -= 1
                if not self._by_tenant[turn.tenant]:
                    del self._by_tenant[turn.tenant]
                self._admit()

    def _withdraw(self, turn: _Turn) -> None:
        self._waiting[turn.tenant].remove(turn)
        if not self._waiting[turn.tenant]:
            del self._waiting[turn.tenant]

    def _pass_on(self, loan: Loan) -> None:
        heir = next((turn for queue in self._waiting.values() for turn in queue if turn.loan is loan), None)
        loan.is_out = heir is not None
        if heir:
            self._withdraw(heir)
            heir.set(loan)

    def _admit(self) -> None:
        while len(self._running) < self.max_concurrency:
            tenant = next((tenant for tenant in self._waiting if not self.is_full(tenant)), None)
            if tenant is None:
                return
            queue = self._waiting.pop(tenant)
            self._running.add(turn := queue.popleft())
            self._by_tenant[tenant] += 1
            turn.set()
            if queue:
                self._waiting[tenant] = queue
