"""What callers, operators and bad luck do. Each method after `take` is an action that a weather can name."""

from contextlib import suppress

from freshcall.core.errors import StoreDown, StoreUnavailable
from freshcall.core.operation import State
from freshcall.engine import settling
from freshcall.engine.oversight import Query
from tests.simulation.history import CALL, Call
from tests.simulation.shop import POLICIES, READS


class Actions:
    def __init__(self, world):
        self._world, self._history, self._timeline = world, world.history, world.timeline
        self._random, self._choice = world.random, world.random.choice
        self._orders = "ABC"[: self._choice([1, 2, 2, 3])]
        self._reads = [name for name in world.favoured_tools if name in READS]
        self._writes = [name for name in world.favoured_tools if name not in READS]
        self._tasks, self._written, self._aim = [], [], None

    def take(self, action, aim=None):
        """With a call to aim at, the action concerns its order, or else its process."""
        self._aim = aim
        getattr(self, action)()

    def read(self):
        self._read_in(self._process())

    def write(self):
        tool, caller, order, receipt = self._choice(self._writes), self._caller(), self._order(), None
        if POLICIES[tool].receipt_from and self._history.receipts:
            receipts = list(self._history.receipts)
            receipt = self._choice(receipts[-2:] if self._chance(0.8) else [*receipts, "r_forged"])
            if read := self._history.receipts.get(receipt):
                caller = read.caller if self._chance(0.9) else caller
                order = read.arguments["order"] if self._chance(0.9) else order
        has_id = tool != "undeclared" and self._chance(0.5)
        operation_id = f"op-{self._random.randrange(40)}" if has_id else None
        arguments = {"order": order, "amount": self._random.randrange(4)}
        self._written.append(Call(self._process(), caller, tool, arguments, operation_id, receipt))
        self._start(self._written[-1])

    def repeat(self):
        if self._written:
            first = self._aim or self._choice(self._written[-3:])
            caller = first.caller if self._chance(0.8) else self._choice(self._world.callers)
            again = first.tool, first.arguments, first.operation_id, first.receipt
            self._start(Call(self._process(), caller, *again))

    def invalidate(self):
        caller = self._caller()
        tag = {"tag": f"order:{self._order() if self._chance(0.7) else '*'}"}
        selectors = self._choice([tag, tag, {"user": caller.user}, {"tool": self._choice(self._reads)}, {}])
        selectors |= {"tenant": caller.tenant} if self._chance(0.6) else {}
        call = Call(self._process(), caller, "invalidate", selectors)
        call.process.start(self._invalidation(call))

    def settle(self):
        process = self._process()
        process.start(self._settling(process))

    def cancel(self):
        running = [(call, task) for call, task in self._tasks if not task.ended.is_set]
        if running := [(call, task) for call, task in running if self._aim in (None, call)]:
            call, task = self._choice(running)
            self._world.log("cancel", call)
            call.is_cancelled = True
            task.cancel()

    def bar(self):
        self._world.barred_user = None if self._world.barred_user else self._caller().user

    def crash(self):
        self._world.restart(self._victim())

    def pause(self):
        process, seconds, stopped = self._victim(), self._trouble(), self._choice([None, "wall", "monotonic"])
        self._world.log("pause", process, seconds, stopped)
        self._read_in(process)
        self._timeline.after(0.002, process.pause, seconds, stopped)
        self._timeline.after(0.003, self._read_in, process)

    def cut(self):
        process, seconds = self._victim(), self._trouble()
        self._world.log("cut off", process, seconds)
        process.cut_until = self._timeline.now + seconds

    def outage(self):
        self._world.store_down_until = self._timeline.now + self._trouble()
        self._world.log("store down until", self._world.store_down_until)

    def reset(self):
        """Replacing any setting starts a new epoch, on every kind of store. The ledger stays."""
        self._world.log("store reset")
        self._history.reset_at = self._timeline.now
        self._world.store.agree("reset", "again", True)

    def evict(self):
        self._world.log("entries evicted")
        self._world.store.drop("")

    def _read_in(self, process):
        tool, arguments = self._choice(self._reads), {"order": self._order()}
        self._start(Call(process, self._caller(), tool, arguments, fresh=self._chance(0.03)))

    def _start(self, call):
        task = call.process.start(call.process.perform(call))
        self._tasks.append((call, task))
        if call.tool not in READS:
            task.ended.listen(lambda: self._follow_up(call))

    def _follow_up(self, call):
        for _ in range(self._random.randrange(3)):
            self._timeline.after(1e-6, self.take, "read", call)
        if call.error and self._world.is_stormy and self._chance(0.4 if call.sent else 0):
            self._timeline.after(1e-6, self.take, "repeat", call)

    def _invalidation(self, call):
        CALL.set(call)
        call.began = self._timeline.now
        change = self._history.change(call.arguments, call.began, call)
        self._world.log("begin", call)
        with suppress(StoreUnavailable):
            yield from call.process.gateway.invalidation(**call.arguments)
            self._world.log("end", call)
            change.on_record_at = call.committed_at
            self._world.model.tell(change)
            self._timeline.after(1e-6, self.take, "read")

    def _settling(self, process):
        """An operator asks the origin about each unknown operation, and settles those that are clear."""
        world = self._world
        with suppress(StoreDown):
            for record in (yield from process.engine.oversight.find(Query(state=State.UNKNOWN), 10)):
                owner, key = (record.operation.tenant, record.operation.user), record.operation.id
                verdict = world.origin.verdict(owner, key, None)
                runs = [sent for sent in world.origin.runs(owner, key) if sent.change]
                state = State.SUCCEEDED if verdict else State.REJECTED
                if verdict is None or not (
                    yield from settling.settle(process.engine.desk, record, state, "me")
                ):
                    continue
                world.log("settled", key, state)
                for sent in runs:
                    world.model.tell(sent.change)
                    self._follow_up(sent.call)

    def _caller(self):
        return self._aim.caller if self._aim and self._chance(0.7) else self._choice(self._world.callers)

    def _order(self):
        return self._aim.arguments["order"] if self._aim else self._choice(self._orders)

    def _victim(self):
        return self._aim.process if self._aim and self._aim.process.is_alive else self._process()

    def _process(self):
        return self._choice(self._world.processes)

    def _chance(self, share):
        return self._random.random() < share

    def _trouble(self):
        return self._random.random() * self._choice(self._world.weather.troubles)
