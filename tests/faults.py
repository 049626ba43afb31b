"""A store that can be taken down, and waiting for what happens in the background."""

import time

from freshcall.core.errors import StoreDown


class Unplugged:
    """Wraps a real store."""

    def __init__(self, store):
        self.store, self.is_down, self.asked = store, False, 0

    def is_at(self, epoch, clock):
        return not self.is_down and self.store.is_at(epoch, clock)

    def peek(self, key):
        return None if self.is_down else self.store.peek(key)

    def __getattr__(self, name):
        found = getattr(self.store, name)
        if not callable(found) or name == "close":
            return found

        def method(*arguments):
            self.asked += 1
            if self.is_down:
                raise StoreDown("unplugged")
            return found(*arguments)

        return method


def unpluggable(gateway):
    link = gateway.engine.link
    gateway.connect(plug := Unplugged(link.store), link.clock)
    return plug


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return outcome
