"""The stores to run on, and what must be pinned down for a seed to give the same run every time."""

import logging
import os
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from threading import get_ident

from pytest import MonkeyPatch

from freshcall.core.hashing import Hasher
from freshcall.stores import memory
from freshcall.stores.split import SplitStore
from freshcall.stores.sqlite import SqliteStore, state
from freshcall.stores.sqlite.bell import Bell
from tests.simulation.network import FarLedger

KINDS = ("memory", "sqlite", "split")


@contextmanager
def controlled(seed, most_stamps):
    seeded, thread, urandom = Random(f"bytes {seed}").randbytes, get_ident(), os.urandom
    marks, ring, rings = Hasher.marks, Bell.ring, count(1)

    def ring_on_virtual_time(bell, head):
        ring(bell, head)
        os.utime(bell._path, (0, next(rings)))

    with MonkeyPatch.context() as patch:
        patch.setattr(os, "urandom", lambda size: (seeded if get_ident() == thread else urandom)(size))
        patch.setattr(Hasher, "marks", lambda hasher, given: tuple(sorted(marks(hasher, given))))
        patch.setattr(Bell, "ring", ring_on_virtual_time)
        patch.setattr(logging.getLogger("freshcall"), "disabled", True)
        patch.setattr(memory, "MOST_STAMPS", most_stamps)
        patch.setattr(state, "MOST_STAMPS", most_stamps)
        patch.setattr(state, "_TRIM_EVERY", 1)
        patch.delenv("FRESHCALL_MODE", raising=False)
        patch.delenv("FRESHCALL_SECRET", raising=False)
        yield


@contextmanager
def stores(world, clock):
    """Gives a function that opens the store for one more process."""
    with ExitStack() as stack:
        if world.kind == "sqlite":
            path = Path(stack.enter_context(TemporaryDirectory())) / "state.db"

            def open_file():
                store = SqliteStore(path, clock)
                stack.callback(store.close)
                return store

            yield open_file
        else:
            store = memory.MemoryStore(clock)
            if world.kind == "split":
                store = SplitStore(store, FarLedger(world, memory.MemoryStore(clock)))
            yield lambda: store
