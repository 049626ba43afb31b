"""An engine together with its drivers, and the background thread that does its upkeep."""

import atexit
import os
import time
import weakref
from collections.abc import Coroutine
from functools import cache
from threading import Lock, Thread, current_thread
from typing import Any, TypeVar

from freshcall.core.log import warn
from freshcall.engine.engine import Engine
from freshcall.engine.steps import Flow
from freshcall.gateway.driver import drive
from freshcall.gateway.store_threads import StoreThreads

T = TypeVar("T")

_TICK = 0.25

_live: "weakref.WeakSet[Runtime]" = weakref.WeakSet()


class Runtime:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._clock, self._store = engine.link.clock, engine.link.store
        self._keeper: Thread | None = None
        self._starting = Lock()
        self._threads = self._store_threads()
        _live.add(self)

    def run(self, flow: Flow[T]) -> T:
        if self._keeper is None:
            self._start_keeper()
        return drive(flow, self._clock)

    def arun(self, flow: Flow[T]) -> Coroutine[Any, Any, T]:
        if self._keeper is None:
            self._start_keeper()
        return _async_driver()(flow, self._clock, self._threads)  # type: ignore[no-any-return]

    def ask_store_on_the_loop(self) -> None:
        """For a front with one client, where nobody else waits and a thread costs more than a local store."""
        self._threads = None

    def close(self) -> None:
        """Hand the store what it is still owed, and let go of it until the next call."""
        keeper, self._keeper = self._keeper, None
        if keeper:
            drive(self.engine.upkeep(final=True), self._clock)
            if self.engine.desk.debts:
                warn(
                    "The store is still down, so other processes may serve outdated results until their TTL."
                )
        self._store.close()

    def _store_threads(self) -> StoreThreads | None:
        return StoreThreads(16 if self._store.is_remote else 2) if self._store.blocks else None

    def _start_keeper(self) -> None:
        with self._starting:
            if self._keeper is None:
                self._keeper = Thread(
                    target=_keep, args=[weakref.ref(self)], name="freshcall-upkeep", daemon=True
                )
                self._keeper.start()

    def _forget_parent(self) -> None:
        self._keeper, self._starting, self._threads = None, Lock(), self._store_threads()
        self.engine.forget_parent()


@cache
def _async_driver() -> Any:
    from freshcall.gateway.async_driver import adrive  # asyncio alone would double the import time

    return adrive


def _keep(reference: "weakref.ref[Runtime]") -> None:
    while True:
        time.sleep(_TICK)
        runtime = reference()
        if runtime is None or runtime._keeper is not current_thread():
            return
        try:
            runtime.run(runtime.engine.upkeep())
        except Exception as error:
            warn("Background upkeep failed with %s.", type(error).__name__)
        if not runtime.engine.desk.debts:  # otherwise it stays alive to deliver them
            del runtime


@atexit.register
def _close_all() -> None:
    for runtime in list(_live):
        runtime.close()


def _forget_parents() -> None:
    for runtime in list(_live):
        runtime._forget_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents)
