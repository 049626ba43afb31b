"""The way from a process to the store, on which requests and replies are delayed and lost."""

from freshcall.core.errors import StoreDown
from freshcall.engine.steps import Signal
from tests.simulation.history import CALL

TIMEOUT = 0.2


class Connection:
    """Stands in for the store. What the engine asks of it goes through `send`."""

    def __init__(self, process, store):
        self._process, self._store = process, store
        self._world, self._timeline, self._random = process.world, process.timeline, process.world.random

    def __getattr__(self, name):
        return getattr(self._store, name)

    def is_at(self, epoch, clock):
        return self._world.is_store_local and not self._is_cut() and self._store.is_at(epoch, clock)

    def peek(self, key):
        return self._store.peek(key) if self._world.is_store_local and not self._is_cut() else None

    def agree(self, *arguments):
        """A gateway asks this as it starts, before there is a task to do it in."""
        if self._is_cut():
            raise StoreDown("no connection")
        return self._store.agree(*arguments)

    def send(self, ask):
        answered, call, after = Signal(), CALL.get(None), self._timeline.after
        is_lost = self._world.is_stormy and self._random.random() < self._world.weather.loss
        if call:
            call.asks += 1
        if not (is_lost or self._is_cut()):
            after(self._delay(), self._arrive, ask, call, answered)
            return answered
        if is_lost and self._random.random() < 0.7:  # it lands all the same, perhaps after the timeout
            after(
                self._random.choice([0.001, 0.001, 2]) * self._random.random(), self._arrive, ask, call, None
            )
        after(self._random.choice([0.001, TIMEOUT]), self._fail, call, answered)
        return answered

    def _arrive(self, ask, call, answered):
        arrived_at = self._timeline.now
        try:
            reply = ask.method(*ask.arguments)
        except StoreDown:
            if answered:
                self._fail(call, answered)
            return
        if answered:
            delay = self._delay()
            if call and reply and ask.method.__name__ == "commit":
                call.committed_at = arrived_at
                delay += self._world.ambush(call)
            self._timeline.after(delay, answered.set, (reply, None))

    def _fail(self, call, answered):
        self._process.note_trouble()
        if call:
            call.failed_asks += 1
        answered.set((None, StoreDown("no reply")))

    def _is_cut(self):
        return self._timeline.now < max(self._process.cut_until, self._world.store_down_until)

    def _delay(self):
        is_slow = self._random.random() < self._world.weather.lag
        return self._random.random() * (self._random.choice([0.009, 0.03]) if is_slow else 0.0004)


class FarLedger:
    """The second store of a split one. Time passes, and the line may drop, between a commit's halves."""

    def __init__(self, world, store):
        self._world, self._store = world, store

    def __getattr__(self, name):
        return getattr(self._store, name)

    def commit(self, *arguments):
        world = self._world
        world.timeline.run(world.random.random() * 0.002)
        if world.is_stormy and world.random.random() < world.weather.loss:
            raise StoreDown("the ledger did not answer")
        return self._store.commit(*arguments)
