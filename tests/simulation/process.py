"""One process: a real gateway, with its own clocks and its own line to the store."""

import math
from asyncio import CancelledError
from contextvars import Context

from freshcall import Gateway
from freshcall.core.clock import Clock
from freshcall.engine.steps import Sleep
from freshcall.gateway.decorated import options_from
from tests.simulation import shop
from tests.simulation.history import CALL
from tests.simulation.network import Connection
from tests.simulation.scheduler import Task

TICK = 0.25


class Process:
    def __init__(self, world, name):
        self.world, self.timeline, self._name = world, world.timeline, name
        self.is_alive = True
        self.uses_threads = world.random.random() < 0.5
        """Whether a tool runs on after its call has given up on it."""
        self.paused_until = self.cut_until = self.troubled_until = self._recovered_at = -math.inf
        self.untold = []
        """Its changes whose stamps it still owes the store."""
        self._lags = {"wall": 0.0, "monotonic": 0.0}
        self._busy, self._is_kept = 0, False
        clock = Clock()
        clock.wall = lambda: world.wall_at(self.timeline.now) - self._lags["wall"]
        clock.monotonic = lambda: self.timeline.now - self._lags["monotonic"]
        self.connection = Connection(self, world.open_store())
        hook = shop.authorize if world.authorizes else None
        self.gateway = Gateway("shop", self.connection, clock=clock, authorize=hook, secret=world.secret)
        self.engine = self.gateway.engine
        shop.add_tools(self.gateway, world.origin, world.tools)

    def __str__(self):
        return self._name

    def start(self, flow):
        self._busy += 1
        task = self._watched(flow)
        task.ended.listen(self._on_idle)
        self.keep_up()
        return task

    def keep_up(self):
        if not self._is_kept:
            self._is_kept = True
            self._watched(self._keep())

    def in_background(self, flow):
        """For what the engine spawns. It works for the same caller, but the call does not wait for it."""
        behind = CALL.get()
        self.start(self._as(type(behind)(self, behind.caller, behind.tool, behind.arguments), flow))

    def perform(self, call):
        """As `Gateway.perform` does, under the model's eye."""
        world, gateway = self.world, self.gateway
        call.began, call.began_in_outage = self.timeline.now, self.engine.link.down
        world.history.calls.append(call)
        world.log("begin", call)
        outer = CALL.set(call)
        try:
            options = options_from(call.receipt, call.operation_id, call.fresh)
            begun = gateway.begin(call.tool, call.arguments, call.caller, options)
            call.result = gateway.hit_at_once(begun) or (yield from self.engine.perform(begun))
        except (Exception, CancelledError) as error:
            call.error = error
        CALL.reset(outer)
        call.ended, call.left_debts = self.timeline.now, bool(self.engine.desk.debts)
        world.log("end", call, call.error or call.result)
        world.model.on_end(call)
        if call.error and call.outer:
            raise call.error
        return call.result

    def pause(self, seconds, stopped_clock):
        """The monotonic clock stops while a machine sleeps, and the wall clock can be set back."""
        if self.timeline.now < self.paused_until:
            return
        self.paused_until = self.timeline.now + seconds
        self.note_trouble(seconds)
        if stopped_clock == "monotonic" or (stopped_clock == "wall" and self._lags["wall"] + seconds < 0.5):
            self._lags[stopped_clock] += seconds

    def note_trouble(self, seconds=0.0):
        self.troubled_until = max(self.troubled_until, self.timeline.now + seconds)

    def has_recovered_since(self, time):
        return self._recovered_at >= time

    def _keep(self):
        """The upkeep thread, which is let sleep while it can have nothing to do."""
        while self._busy or self.engine.link.down:
            yield Sleep(TICK)
            was_down = self.engine.link.down
            self._recovered_at = math.inf if was_down else self._recovered_at
            yield from self.engine.upkeep()
            self._recovered_at = min(self._recovered_at, self.timeline.now)
            if not self.engine.desk.debts:
                self.world.model.on_debts_paid(self)
        self._is_kept = False

    def _watched(self, flow):
        task = Task(self, flow, Context())
        task.ended.listen(lambda: self.world.on_task_end(task.ended.value[1]))
        return task

    def _on_idle(self):
        self._busy -= 1

    @staticmethod
    def _as(call, flow):
        CALL.set(call)
        return (yield from flow)
