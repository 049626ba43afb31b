"""The memory tier: recent observations of one process, within a bound in bytes."""

from collections import OrderedDict
from threading import Lock

from freshcall.core.copying import copier_for
from freshcall.engine.call import Key
from freshcall.engine.observation import Kept

WARM_AT = 2
"""The use at which a value is unpacked for good. Until then, decoding it each time is cheaper."""

_ENTRY_WEIGHT = 1200  # the records, tuples and table slots around each value
_MARK_WEIGHT = 56


class Tier:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._weight = 0
        self._kept: OrderedDict[Key, Kept] = OrderedDict()
        self.lock = Lock()
        self.get = self._kept.get

    def __len__(self) -> int:
        return len(self._kept)

    def put(self, key: Key, kept: Kept) -> None:
        observation = kept.observation
        weight = (
            _ENTRY_WEIGHT + len(key[1]) + len(key[2]) + len(key[3]) + _MARK_WEIGHT * len(observation.marks)
        )
        with self.lock:
            self._remove(key)
            self._kept[key] = kept
            self._grow(kept, weight + len(observation.packed or b""))

    def warm(self, key: Key, kept: Kept) -> None:
        """Swap decoding for copying, if that is faster and there is room. Raises `Unfaithful`."""
        copier, weight = copier_for(kept.copy(), len(kept.observation.packed or b""))
        if copier and self.reserve(key, kept, weight):
            kept.copy = copier

    def reserve(self, key: Key, kept: Kept, weight: int) -> bool:
        """Count more bytes towards an entry, unless it is gone or they would crowd out too much."""
        with self.lock:
            if self._kept.get(key) is not kept or weight > self._budget // 4:
                return False
            self._grow(kept, weight)
            return True

    def discard(self, key: Key) -> None:
        with self.lock:
            self._remove(key)

    def clear(self) -> None:
        with self.lock:
            self._kept.clear()
            self._weight = 0

    def _remove(self, key: Key) -> None:
        if kept := self._kept.pop(key, None):
            self._weight -= kept.weight

    def _grow(self, kept: Kept, weight: int) -> None:
        kept.weight += weight
        self._weight += weight
        while self._weight > self._budget:
            key, oldest = next(iter(self._kept.items()))
            if oldest.uses > WARM_AT:  # a second chance, which spares each hit the upkeep of an order
                oldest.uses = WARM_AT
                self._kept.move_to_end(key)
            else:
                self._remove(key)
                key[0].counts["evict"] += 1
