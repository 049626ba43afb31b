"""A small origin that counts its calls, with the usual tools on any gateway."""

from collections import Counter
from types import SimpleNamespace

from freshcall import Caller, current_caller

ANN = Caller(tenant="acme", user="ann")
BOB = Caller(tenant="acme", user="bob")
ZOE = Caller(tenant="zenith", user="zoe")


class HttpError(Exception):
    def __init__(self, status_code):
        super().__init__(f"HTTP {status_code}")
        self.status_code = status_code


class Shop:
    def __init__(self):
        self.status = {"A1": "open", "A2": "open"}
        self.calls = Counter()
        self.during_read = self.during_write = lambda: None

    def on(self, gateway, read=None, write=None):
        @gateway.read(**{"ttl": 300, "depends_on": ["order:{order_id}"]} | (read or {}))
        def get_order(order_id):
            self.calls["get_order"] += 1
            order = {"id": order_id, "status": self.status[order_id], "seen_by": current_caller().user}
            self.during_read()
            return order

        @gateway.write(**{"changes": ["order:{order_id}"]} | (write or {}))
        def set_status(order_id, status="cancelled"):
            self.calls["set_status"] += 1
            self.during_write()
            self.status[order_id] = status
            return {"id": order_id, "status": status, "run": self.calls["set_status"]}

        return SimpleNamespace(get_order=get_order, set_status=set_status, gateway=gateway)


def raising(error):
    def fail():
        raise error

    return fail


def once(action):
    """Does it the first time only, so that it can call the very tool that calls it."""
    pending = [action]
    return lambda: pending and pending.pop()()
