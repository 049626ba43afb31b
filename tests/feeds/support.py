import queue
import subprocess
import sys
import time

import pytest

from freshcall import Caller, Refused
from freshcall.feeds import IN_SYNC, Changed
from tests.redis_servers import until

ANN = Caller("acme", "ann", permissions={"home:control"}, session="one")
WINDOW, ROOM = "binary_sensor.window", "climate.room"
COOL_ROOM = {"entity": ROOM, "services": ["set_temperature"], "require": {WINDOW: "off"}}
FRESHCALL = [sys.executable, "-m", "freshcall"]


class Reads:
    """A cached read of whatever tag it is given."""

    def __init__(self, gateway, family="order", origin=str):
        self.gateway, self.name = gateway, f"get_{family}"
        gateway.read(ttl=600, depends_on=[family + ":{key}"], name=self.name, version="1")(
            lambda key: origin(key)
        )

    def __call__(self, key, caller=ANN):
        return self.gateway.call(self.name, {"key": key}, caller=caller)

    def is_hit(self, key, caller=ANN):
        return self(key, caller).status == "hit"

    def warm(self, *keys, caller=ANN):
        until(lambda: all([self.is_hit(key, caller) for key in keys]), 30)  # noqa: C419

    def until_miss(self, key, caller=ANN):
        return until(lambda: (result := self(key, caller)).status == "miss" and result, 20)

    def until_held(self, key):
        return until(lambda: (self(key).reason or "").startswith("held by the resync of feed"), 20)


class ByHand:
    """A feed that says what the test puts in its queue. An exception there is raised."""

    def __init__(self, name="orders", scope=("order:*",)):
        self.name, self.scope = name, scope
        self.queue, self.is_up, self.is_silent = queue.SimpleQueue(), True, False

    def follow(self):
        if not self.is_up:
            raise ConnectionError
        while self.is_up:
            yield None if self.is_silent else IN_SYNC
            while not self.queue.empty():
                if isinstance(event := self.queue.get(), Exception):
                    raise event
                yield event
            time.sleep(0.02)

    def change(self, *tags, **selectors):
        self.queue.put(Changed(tags, **selectors))


def until_in_sync(feeds, in_sync=True):
    until(lambda: feeds.statuses()[0].in_sync == in_sync, 60)


def check(gateway, control="cool_room", caller=ANN, **arguments):
    return gateway.call(f"check_{control}", arguments, caller=caller).receipt


def act(gateway, receipt, control="cool_room", caller=ANN, **arguments):
    return gateway.call(control, arguments or {"temperature": 26}, caller=caller, receipt=receipt)


def refusal(*arguments, **keywords):
    with pytest.raises(Refused) as raised:
        act(*arguments, **keywords)
    return raised.value


def freshcall(*arguments, folder):
    return subprocess.run([*FRESHCALL, *arguments], cwd=folder, capture_output=True, text=True, timeout=90)
