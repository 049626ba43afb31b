"""The tools, and the origin behind them.

A read's value says who it was fetched for and how many changes the world had seen by then. That is all
that the model needs to tell a leak or an outdated result.
"""

import math
from contextlib import suppress
from functools import partial

from freshcall.core.errors import NotAllowed
from freshcall.core.policy import ReadPolicy, Undeclared, WritePolicy
from freshcall.core.policy_fields import build_policy
from freshcall.engine.steps import Signal, Sleep, Wait
from tests.simulation.history import CALL, Call, Sent

RECEIPT_TTL = 30
STALE_FOR = 40

ANN = {"tenant": "acme", "user": "ann", "permissions": {"stock"}, "session": "first"}
BOB = ANN | {"user": "bob"}
OTHER_CALLERS = [
    ANN | {"session": "second"},
    ANN | {"permissions": set()},
    ANN | {"locale": "fr"},
    ANN | {"tenant": "globex"},
]


def reconcile(attempt):
    call = CALL.get()
    return call.process.world.origin.verdict(call.owner, attempt.operation_id, call)


def approve(attempt):
    return CALL.get().process.world.random.random() < 0.9


def authorize(caller, tool, arguments):
    call = CALL.get()
    is_allowed = caller.user != call.process.world.barred_user
    call.is_authorized |= is_allowed
    return is_allowed


_read = partial(dict, ttl=200, depends_on=["order:{order}"], timeout=3)
_write = partial(dict, changes=["order:{order}"], timeout=2, pass_id_as="key")
_guarded = partial(_write, receipt_from="get_order", receipt_ttl=RECEIPT_TTL)
READS = {
    "get_order": _read(),
    "get_stock": _read(share="tenant", permissions=["stock"]),
    "get_price": _read(ttl=3, share="public", stale_if_error=STALE_FOR, error_ttl=1),
    "get_card": _read(sensitive=True),
    "list_orders": _read(ttl=20, depends_on=["order:*"], refresh_ahead=15),
    "report": _read(depends_on=None, share="tenant"),
    "dashboard": _read(depends_on=[], share="public"),
}
WRITES = {
    "update": _write(),
    "refund": _write(reconcile=reconcile),
    "create": _write(changes=["order:{result.order}"]),
    "migrate": _write(changes=None, timeout=None),
    "cancel": _guarded(),
    "ship": _guarded(approve=approve),
    "notify": _guarded(changes=[]),
}
POLICIES = {name: build_policy(ReadPolicy, fields) for name, fields in READS.items()}
POLICIES |= {name: build_policy(WritePolicy, fields) for name, fields in WRITES.items()}
POLICIES["undeclared"] = Undeclared(timeout=2)

_ON_THE_DASHBOARD = {"A": ["get_stock", "get_price"], "B": ["get_order"], "C": ["get_price"]}


class OriginError(Exception):
    """Without a status it is a failure that may have had its effect."""

    def __init__(self, status_code, call):
        super().__init__(f"status {status_code}")
        self.status_code, self.call = status_code, call


def add_tools(gateway, origin, names):
    for name in names:
        parameters = ["order"] if name in READS else ["order", "amount", "key"]
        gateway.toolbox.add_remote(
            name,
            partial(origin.read, name) if name in READS else origin.write,
            upstream="shop",
            schema={"properties": {parameter: {} for parameter in parameters}},
            version="1",
            policy=POLICIES[name],
        )


def with_needs(names):
    """These tools, after those that they call or take receipts from."""
    needs = ["get_order", *(["get_stock", "get_price"] if "dashboard" in names else [])]
    return list(dict.fromkeys([*needs, *names]))


class Origin:
    def __init__(self, world):
        self._world, self._history, self._timeline = world, world.history, world.timeline
        self._random = world.random

    def read(self, tool, arguments):
        call, order, parts = CALL.get(), arguments["order"], []
        self._history.fetches += 1
        for inner in _ON_THE_DASHBOARD[order] if tool == "dashboard" else ():
            with suppress(NotAllowed):
                nested = Call(call.process, call.caller, inner, arguments, outer=call)
                parts.append((yield from call.process.perform(nested)).value)
        yield Sleep(self._delay())
        as_of = len(self._history.changes)
        is_failing = self._world.is_stormy and self._random.random() < self._world.weather.read_failure
        status = self._random.choice([503, 503, 429, 404, "hang"]) if is_failing else None
        yield Sleep(5 if status == "hang" else self._delay())
        if isinstance(status, int):
            raise OriginError(status, call)
        fetched_for = self._world.callers.index(call.caller)
        return {"tool": tool, "order": order, "for": fetched_for, "as_of": as_of, "parts": parts}

    def write(self, arguments):
        """Once it is sent, its effect no longer depends on the process that sent it."""
        call, now, answered = CALL.get(), self._timeline.now, Signal()
        fate = self._world.pick(self._world.weather.fates) if self._world.is_stormy else "done"
        is_held = call.committed_at < math.inf and not call.failed_asks
        is_lost = fate in ("rejected", "lost")
        sent = Sent(call, arguments.get("key"), now, min(call.committed_at, now), is_held, is_lost)
        self._world.model.on_sent(sent)
        is_slow = fate in ("slow", "late")
        takes = self._random.uniform(*self._random.choice([(1, 4), (4, 30), (55, 90)])) if is_slow else 0
        lands_in = takes + self._delay() + self._world.ambush(call)
        if not is_lost:
            self._timeline.after(lands_in, self._world.model.on_effect, sent)
        answers_in = {"late": 0, "slow": lands_in + self._random.uniform(0, 20)}.get(fate, lands_in)
        self._timeline.after(answers_in + self._delay(), answered.set)
        return self._answer(sent, fate, answered)

    def _answer(self, sent, fate, answered):
        try:
            yield Wait(answered, None)
        finally:
            sent.is_running = False
        sent.is_answered = fate not in ("late", "lost")
        sent.is_void |= fate == "rejected"
        if fate in ("done", "slow"):
            return {"order": sent.call.arguments["order"], "change": sent.change.number}
        raise OriginError({"rejected": 422, "failed": None}.get(fate, 503), sent.call)

    def runs(self, owner, key):
        return [sent for sent in self._history.sent if (sent.call.owner, sent.key) == (owner, key)]

    def verdict(self, owner, key, asker):
        """What a careful person finds out: True, False for "it never will take effect", or None."""
        runs = self.runs(owner, key)
        if not any(sent.change for sent in runs):
            others = (call for call in self._history.calls if call.owner == owner and call is not asker)
            if not all(sent.is_lost for sent in runs) or any(map(_may_yet_be_sent, others)):
                return None
        for sent in runs:
            sent.is_cleared_up, sent.is_void = True, sent.is_lost
        return not all(sent.is_lost for sent in runs)

    def _delay(self):
        if not self._world.is_stormy:
            return 0.2  # long enough for calls that begin together to overlap
        return self._random.random() * self._random.choice(self._world.weather.origin_delays)


def _may_yet_be_sent(call):
    return call.tool in WRITES and not call.sent and call.ended == math.inf and call.process.is_alive
