"""One run: a few processes on one store, a storm of calls and faults, and then a calm. All from one seed."""

import math
from collections import Counter
from random import Random

from freshcall import Caller
from freshcall.core.clock import Clock
from freshcall.core.result import Result
from tests.simulation import shop
from tests.simulation.actions import Actions
from tests.simulation.history import Call, History
from tests.simulation.model import Model
from tests.simulation.process import Process
from tests.simulation.scheduler import Timeline
from tests.simulation.setting import controlled, stores
from tests.simulation.weather import WEATHERS

ACTIONS = 60
_EPOCH = 1_800_000_000.0
_HOLDS_RUN_OUT = 65
_LONGEST_RUN = 5000


class Broken(AssertionError):
    """A promise did not hold."""


def weather_of(seed):
    return list(WEATHERS)[seed % len(WEATHERS)]


def seeds_in(weather, how_many):
    return range(list(WEATHERS).index(weather), how_many * len(WEATHERS), len(WEATHERS))


class World:
    def __init__(self, seed, kind="memory"):
        self.seed, self.kind, self.weather = seed, kind, WEATHERS[weather_of(seed)]
        self.random = random = Random(seed)
        self.timeline, self.history = Timeline(), History()
        self.model, self.origin = Model(self), shop.Origin(self)
        self.is_stormy, self.store_down_until, self.barred_user = True, -math.inf, None
        # Each run leaves most things out, so that the rest meet often.
        others = [shop.BOB] * random.randrange(2) + random.sample(shop.OTHER_CALLERS, random.randrange(2))
        self.callers = [Caller(**fields) for fields in [shop.ANN, *others]]
        reads = [name for name in self.weather.tools if name in shop.READS]
        writes = [name for name in self.weather.tools if name not in shop.READS]
        self.favoured_tools = random.choices(reads, k=2) + random.choices(writes, k=2)
        if any(getattr(shop.POLICIES[name], "receipt_from", None) for name in self.favoured_tools):
            self.favoured_tools.append("get_order")
        self.tools = shop.with_needs(self.favoured_tools)
        self.authorizes = random.random() < 0.3
        self.is_store_local = random.random() < 0.3
        self.secret = random.choice([None, "given"])
        self.actions = Actions(self)
        self.processes, self._started = [], 0
        self._events, self._broken = [], None

    def run(self):
        """Raises `Broken`."""
        clock = Clock()
        clock.wall = lambda: self.wall_at(self.timeline.now)
        most_stamps = self.random.choice([5, 12, 50_000, 50_000])
        with controlled(self.seed, most_stamps), stores(self, clock) as self.open_store:
            self.store = self.open_store()
            self.processes = [self._new_process() for _ in range(self.random.choice([2, 2, 3]))]
            self._storm()
            self._calm()
        return self

    def _storm(self):
        for _ in range(ACTIONS):
            self.actions.take(self.pick(self.weather.actions))
            self._let_pass(self.random.expovariate(1 / self.random.choice(self.weather.gaps)))

    def _calm(self):
        """Every call ends, every hold runs out, and then concurrent misses share one fetch again."""
        self.is_stormy, self.barred_user = False, None
        for process in self.processes:
            process.keep_up()
        self._let_pass(_HOLDS_RUN_OUT)
        for call in self.history.calls[:: len(self.history.calls) // 8 + 1]:
            self.actions.take("read", call)
        self._let_pass(_LONGEST_RUN)
        for call in self.history.calls:
            self.require(call.ended < math.inf or not call.process.is_alive, 7, "it never ended", call)
        self.model.check_grounds()
        self.log("calm")
        tool = "get_card" if "get_card" in self.tools else "get_order"
        before, expected = self.history.fetches, len(self.processes) if tool == "get_card" else 1
        for process in self.processes * 2:
            process.start(process.perform(Call(process, self.callers[0], tool, {"order": "A"})))
        self._let_pass(10)
        fetches = self.history.fetches - before
        self.require(
            fetches == expected, 7, f"after the storm, {fetches} fetches for one key, not {expected}"
        )
        self._let_pass(0)

    def _let_pass(self, seconds):
        self.timeline.run(seconds)
        if self._broken:
            raise self._broken

    def require(self, condition, promise, what, *involved):
        """Raising here would only hand the error to the engine."""
        if not (condition or self._broken):
            self._broken = Broken("\n    ".join([f"promise {promise}: {what}", *map(str, involved)]))
            self.log("BROKEN", what)

    def on_task_end(self, error):
        self.require(not error, 7, f"the background failed with {error!r}")

    def ambush(self, call):
        """Perhaps act on a write at its weakest, between two of its steps. Returns how long to stall it."""
        if not self.is_stormy or call.tool not in shop.WRITES or self.random.random() >= self.weather.ambush:
            return 0.0
        self.timeline.after(0, self.actions.take, self.pick(self.weather.ambushes), call)
        return self.random.choice([0, 0.003, 0.02])

    def restart(self, process):
        self.log("crash", process)
        process.is_alive = False
        self.processes[self.processes.index(process)] = self._new_process()

    def _new_process(self):
        self._started += 1
        return Process(self, f"P{self._started}")

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def wall_at(self, time):
        return _EPOCH + time

    def log(self, *event):
        if not self._broken or event[0] == "BROKEN":
            self._events.append((self.timeline.now, event))

    def story(self):
        return "\n".join(f"{at:9.4f}  {'  '.join(map(_told, event))}" for at, event in self._events)

    def tally(self):
        """How often each kind of thing happened."""
        ends = [
            getattr(call.error, "code", call.result and call.result.status) for call in self.history.calls
        ]
        return Counter([str(end) for end in ends if end] + [event[0] for _, event in self._events])


def _told(part):
    if isinstance(part, Result):
        return f"-> {part.status} {part.value} {part.receipt or ''} {part.reason or ''}"
    if isinstance(part, BaseException):
        return f"-> {type(part).__name__} {getattr(part, 'code', part)}"
    return str(part)
