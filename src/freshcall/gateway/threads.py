"""The threads and the one event loop that the drivers borrow. Each starts on first use."""

import os
from collections.abc import Callable
from contextvars import copy_context
from functools import cache
from queue import Empty, SimpleQueue
from threading import Semaphore, Thread
from typing import TYPE_CHECKING, Any

from freshcall.engine.steps import Signal

if TYPE_CHECKING:
    import asyncio

_IDLE_SECONDS = 30.0


class _Pool:
    """Daemon threads, as many as are needed. `ThreadPoolExecutor` would hold up exit for a hung tool."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = Semaphore(0)

    def submit(self, job: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            Thread(target=self._work, name="freshcall-worker", daemon=True).start()
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


_pool = cache(_Pool)


def in_thread(function: Callable[[], Any]) -> Signal:
    """Run it in a copy of this context. The signal's value will be (result, error)."""
    ended, context = Signal(), copy_context()

    def job() -> None:
        try:
            outcome = context.run(function), None
        except BaseException as error:
            ended.set((None, error))
        else:
            ended.set(outcome)

    _pool().submit(job)
    return ended


@cache
def background_loop() -> "asyncio.AbstractEventLoop":
    """Where sync callers run async tools. It lasts, so that the tools' connections do."""
    import asyncio

    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="freshcall-loop", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=background_loop.cache_clear)
