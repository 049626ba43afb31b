"""Where the async driver asks a store that blocks. A thread for each call would drown a burst."""

import time
from collections import deque
from collections.abc import Callable
from threading import Lock
from typing import Any

from freshcall.core.errors import StoreDown
from freshcall.engine.steps import Ask, Signal
from freshcall.gateway.threads import in_thread


class _Lane:
    def __init__(self) -> None:
        self.waiting: deque[tuple[Ask, Signal, float]] = deque()
        self.threads = 0
        self.failure: tuple[float, str] = (0.0, "")


class StoreThreads:
    """A few threads for each of the store's methods, so that no read waits behind commits."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lanes: dict[str, _Lane] = {}
        self._lock = Lock()

    def ask(self, step: Ask) -> Signal:
        """The signal's value will be (result, error)."""
        answered = Signal()
        with self._lock:
            lane = self._lanes.get(name := _name_of(step.method)) or self._lanes.setdefault(name, _Lane())
            lane.waiting.append((step, answered, time.monotonic()))
            if lane.threads < self._most:
                in_thread(lambda: self._work(lane))
                lane.threads += 1
        return answered

    def _work(self, lane: _Lane) -> None:
        while True:
            with self._lock:
                if not lane.waiting:
                    lane.threads -= 1
                    return
                step, answered, asked_at = lane.waiting.popleft()
            answered.set(_answer(lane, step, asked_at))


def _answer(lane: _Lane, step: Ask, asked_at: float) -> tuple[Any, BaseException | None]:
    failed_at, cause = lane.failure
    if asked_at < failed_at:  # or the queue would sit out one timeout after another
        return None, StoreDown(cause)
    try:
        return step.method(*step.arguments), None
    except BaseException as error:
        if isinstance(error, StoreDown):
            lane.failure = (time.monotonic(), str(error))
        return None, error


def _name_of(method: Callable[..., Any]) -> str:
    return getattr(method, "__name__", "")
