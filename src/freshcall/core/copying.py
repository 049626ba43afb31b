"""Fast private copies of a cached value: only containers are copied, and immutable leaves are shared."""

from collections.abc import Callable, Iterable
from functools import partial
from sys import getsizeof
from typing import Any

from msgspec import Struct

from freshcall.core import classes
from freshcall.core.packing import SCALARS, is_immutable, pack, unpack

Copier = Callable[[], Any]

_COPIER_WEIGHT = 400  # a closure with its cells and its list of parts
_METHOD_WEIGHT = 140  # a bound `copy`, and its place in the parent's parts


def copier_for(value: object) -> tuple[Copier, int]:
    """A function that copies `value`, which nobody else may hold, and the bytes that both occupy."""
    planner = _Planner()
    return planner.plan(value) or (lambda: value), planner.weight


class _Planner:
    def __init__(self) -> None:
        self.weight = 0

    def plan(self, value: Any) -> Copier | None:
        """None when the value is immutable all the way down."""
        self.weight += getsizeof(value)
        kind = type(value)
        if kind is dict and all(map(is_immutable, set(map(type, value)))):
            self.weight += sum(map(getsizeof, value))
            return self._container(value, self._parts(value.items()))
        if kind is list:
            return self._container(value, self._parts(enumerate(value)))
        if kind is tuple:
            parts = self._parts(enumerate(value))
            as_list = self._container(list(value), parts)
            return (lambda: tuple(as_list())) if parts else None
        if is_immutable(kind):
            return None
        if kind is set and SCALARS.issuperset(map(type, value)):
            self.weight += sum(map(getsizeof, value))
            return self._container(value, [])
        if not isinstance(value, tuple) and classes.field_names(kind) is not None:
            return self._record(value)
        packed = pack(value)  # rare enough that decoding it again is fast enough
        self.weight += len(packed)
        return partial(unpack, packed)

    def _parts(self, items: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Copier]]:
        return [(slot, copier) for slot, item in items if (copier := self.plan(item))]

    def _container(self, container: Any, parts: list[tuple[Any, Copier]]) -> Copier:
        shallow: Copier = container.copy
        self.weight += _COPIER_WEIGHT if parts else _METHOD_WEIGHT
        if not parts:
            return shallow

        def copy() -> Any:
            result = shallow()
            for slot, copy_part in parts:
                result[slot] = copy_part()
            return result

        return copy

    def _record(self, record: Any) -> Copier:
        self.weight += 2 * _COPIER_WEIGHT
        kind: Any = type(record)
        slots = classes.slots_of(kind)
        state = [(slots[name].__set__, part) for name, part in classes.state_of(record).items()]
        planned = [(assign, part, self.plan(part)) for assign, part in state]
        mutable = [(assign, copier) for assign, _, copier in planned if copier]
        if isinstance(record, Struct):
            allocate, shared = partial(kind.__copy__, record), []
        else:
            allocate = partial(object.__new__, kind)
            shared = [(assign, part) for assign, part, copier in planned if not copier]

        def copy() -> Any:
            result = allocate()
            for assign, part in shared:
                assign(result, part)
            for assign, copy_part in mutable:
                assign(result, copy_part())
            return result

        return copy
