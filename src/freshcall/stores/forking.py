"""Keeps locks and connections from being carried across a fork."""

import os
from threading import RLock
from typing import Protocol
from weakref import WeakSet


class Guarded(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self) -> None:
        """Runs in the parent and in the child."""


_guarded: WeakSet[Guarded] = WeakSet()
_paused: list[Guarded] = []
_lock = RLock()


def guard(resource: Guarded) -> None:
    with _lock:
        _guarded.add(resource)


def _pause() -> None:
    _lock.acquire()
    _paused.extend(_guarded)
    for resource in _paused:
        resource.before_fork()


def _resume() -> None:
    while _paused:
        _paused.pop().after_fork()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)
