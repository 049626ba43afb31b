"""For tests of programs that use freshcall, and of stores.

with isolated() as clock:     # or the `freshcall_clock` fixture, from "freshcall.testing.fixtures"
    get_order("A1")
    clock.advance("31s")
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from freshcall.core.clock import Clock
from freshcall.core.quantities import Duration, seconds
from freshcall.gateway.config import Config
from freshcall.gateway.facade import Gateway
from freshcall.stores.memory import MemoryStore

__all__ = ["FakeClock", "MemoryStore", "isolated"]


class FakeClock(Clock):
    """Stands still until it is advanced. Whatever freshcall would sleep for is added to it at once."""

    def __init__(self, start: float = 1_800_000_000.0) -> None:
        self._start, self._elapsed = start, 0.0
        self.wall = lambda: self._start + self._elapsed
        self.monotonic = lambda: self._elapsed

    def advance(self, duration: Duration) -> None:
        self._elapsed += seconds(duration)

    def skip(self, seconds: float) -> bool:
        self._elapsed += seconds
        return True


@contextmanager
def isolated() -> Iterator[FakeClock]:
    """Put every gateway, made before or within the block, on an empty store in memory and a fake clock."""
    clock = FakeClock()
    stores: defaultdict[object, MemoryStore] = defaultdict(lambda: MemoryStore(clock))

    def stand_in(config: Config) -> tuple[MemoryStore, Clock]:
        return stores[config.name, config.secret], clock  # one store refuses a second secret

    before = {gateway: gateway.runtime for gateway in Gateway.everyone}
    outer, Gateway.stand_in = Gateway.stand_in, stand_in
    try:
        for gateway in before:
            gateway.close()
            gateway.connect(*stand_in(gateway.config))
        yield clock
    finally:
        Gateway.stand_in = outer
        for gateway in set(Gateway.everyone).difference(before):  # made by an import, say, and living on
            gateway.close()
            gateway.connect(*outer(gateway.config) if outer else (MemoryStore(Clock()), Clock()))
        for gateway, runtime in before.items():
            gateway.close()
            gateway.engine, gateway.runtime = runtime.engine, runtime
