"""A background process that runs a feed between one short-lived process's read and the next one's write.

A receipt holds only if someone was listening all along. The stand-in ends once the last one has expired,
or its config file is gone.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress

from freshcall.core.errors import StoreDown
from freshcall.core.hashing import random_token
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.feeds import board
from freshcall.feeds.config import configured_feeds
from freshcall.feeds.group import Feeds
from freshcall.feeds.protocol import GIVE_UP_AFTER, LONGEST_SILENCE, PING_EVERY
from freshcall.gateway.facade import Gateway


def ask_for_stand_in(gateway: Gateway, name: str, seconds: float) -> None:
    """Return once some process runs the feed and has tried to connect. Raises `StoreDown`."""
    if not (gateway.config.path and gateway.engine.link.store.is_shared):
        return
    began, child = time.monotonic(), None
    _want(gateway, name, seconds + GIVE_UP_AFTER)
    while time.monotonic() - began < GIVE_UP_AFTER and (child is None or child.poll() is None):
        status = gateway.run(board.runners(gateway.engine)).get(name)
        if status and (status.in_sync or status.problem != board.CONNECTING):
            return
        # A second one would void the first one's receipts as it synchronised.
        if not (status or child) and _put(gateway, _key(gateway, "start", name), LONGEST_SILENCE, first=True):
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(gateway.config.path), name],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        time.sleep(0.01)


def _want(gateway: Gateway, name: str, seconds: float) -> None:
    """One row for each length of time, so that a short wish does not cut off a long one."""
    _put(gateway, _key(gateway, "wish", name, str(seconds)), seconds, (_key(gateway, "wishes", name),))


def _put(
    gateway: Gateway, key: str, seconds: float, labels: tuple[str, ...] = (), first: bool = False
) -> bool:
    batch = Batch(
        [Row(key, b"", random_token(), labels, lifetime=seconds)], expect={key: None} if first else {}
    )
    return gateway.run(gateway.engine.link.commit(Change(batch=batch))) is not None


def _key(gateway: Gateway, *parts: str) -> str:
    return gateway.engine.records.name("stand-in", *parts)


def _stand_in(path: str, name: str) -> None:
    with Gateway.from_config(path) as gateway:
        feeds = [feed for feed in configured_feeds(gateway.config) if feed.name == name]
        with Feeds(gateway, feeds), suppress(StoreDown):
            wishes = _key(gateway, "wishes", name)
            while os.path.exists(path) and gateway.run(gateway.engine.records.search(wishes, 1)):
                time.sleep(PING_EVERY)


if __name__ == "__main__":
    _stand_in(*sys.argv[1:])
