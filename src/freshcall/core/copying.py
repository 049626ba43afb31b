"""Fast private copies of a cached value: only containers are copied, and immutable leaves are shared.

A list of like things, which is what most results are, is copied a column at a time, in loops that run in C.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from sys import getsizeof
from typing import Any

from msgspec import Struct

from freshcall.core import classes
from freshcall.core.packing import all_immutable, is_immutable, is_native, pack, unpack

Copier = Callable[[], Any]

_FEWEST_ROWS = 6  # for columns to pay
_BYTES_A_CLOSURE = 12  # what the decoder gets through in the time of one call
_COPIER_WEIGHT = 500  # a closure with its cells and its list of parts
_METHOD_WEIGHT = 140  # a bound `copy`, and its place in the parent's parts


def copier_for(value: object, packed_size: int) -> tuple[Copier | None, int]:
    """A function that copies `value`, which nobody else may hold, and the bytes that both occupy.

    There is none for a value that is nearly all nesting, which the decoder rebuilds faster.
    """
    planner = _Planner()
    copier = planner.plan(value) or (lambda: value)
    is_slower = planner.closures * _BYTES_A_CLOSURE > packed_size and is_native(value)
    return None if is_slower else copier, planner.weight


class _Planner:
    def __init__(self) -> None:
        self.weight = self.closures = 0

    def plan(self, value: Any) -> Copier | None:
        """None when the value is immutable all the way down."""
        kind = type(value)
        self.weight += getsizeof(value)
        if is_immutable(kind):
            return None
        if kind is dict and all_immutable(value):
            self.weight += sum(map(getsizeof, value))
            return self._container(value, self._parts(value.items()))
        if kind is list:
            if len(value) >= _FEWEST_ROWS and (columns := self._by_columns(value)):
                return partial(_listed, columns) if columns.func is map else columns
            return self._container(value, self._parts(enumerate(value)))
        if kind is tuple:
            parts = self._parts(enumerate(value))
            return partial(_tupled, self._container(list(value), parts)) if parts else None
        if kind is set and all_immutable(value):
            self.weight += sum(map(getsizeof, value))
            return self._container(value, [])
        if _is_record(kind):
            return self._record(value)
        packed = pack(value)  # rare enough that decoding it again is fast enough
        self.weight += len(packed) + _COPIER_WEIGHT
        return partial(unpack, packed)

    def _parts(self, items: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Copier]]:
        return [(slot, copier) for slot, item in items if (copier := self.plan(item))]

    def _container(self, container: Any, parts: list[tuple[Any, Copier]]) -> Copier:
        shallow: Copier = container.copy
        self.weight += _COPIER_WEIGHT if parts else _METHOD_WEIGHT
        if not parts:
            return shallow
        self.closures += 1

        def copy() -> Any:
            result = shallow()
            for slot, copy_part in parts:
                result[slot] = copy_part()
            return result

        return copy

    def _record(self, record: Any) -> Copier:
        self.weight += 2 * _COPIER_WEIGHT
        (allocate, seed), slots = _allocation(record), classes.slots_of(record.__class__)
        state = [
            (slots[name].__set__, part, self.plan(part)) for name, part in classes.state_of(record).items()
        ]

        def copy() -> Any:
            result = allocate(seed)
            for assign, part, copy_part in state:
                assign(result, copy_part() if copy_part else part)
            return result

        return copy

    def _by_columns(self, rows: list[Any]) -> "partial[Any] | None":
        """Gives an iterable of copies of the rows. None unless they are mutable and alike."""
        kind, first = rows[0].__class__, rows[0]
        if len(set(map(type, rows))) > 1:
            return None
        if kind in (list, set) and all_immutable(chain.from_iterable(rows)):
            self._weigh(rows, *rows)
            return partial(map, kind.copy, rows)
        if kind is dict and all_immutable(first) and all(row.keys() == first.keys() for row in rows):
            self._weigh(rows, {id(key): key for key in chain.from_iterable(rows)}.values())
            columns = [(key, self._column([row[key] for row in rows])) for key in first]
            return partial(_dicts, rows, [(key, column) for key, column in columns if column])
        states = list(map(classes.state_of, rows)) if _is_record(kind) else []
        if states and all(state.keys() == states[0].keys() for state in states):
            self._weigh(rows)
            fields = [(classes.slots_of(kind)[name], [state[name] for state in states]) for name in states[0]]
            setters = [(slot.__set__, self._column(cells) or partial(iter, cells)) for slot, cells in fields]
            return partial(_records, _allocation(first)[0], [_allocation(row)[1] for row in rows], setters)
        return None

    def _column(self, cells: list[Any]) -> Copier | None:
        self.weight += _COPIER_WEIGHT + getsizeof(cells)
        if all_immutable(cells):
            self._weigh(cells)
            return None
        return self._by_columns(cells) or self._container(cells, self._parts(enumerate(cells)))

    def _weigh(self, *groups: Iterable[Any]) -> None:
        self.weight += _COPIER_WEIGHT + sum(map(getsizeof, chain.from_iterable(groups)))


def _is_record(kind: type) -> bool:
    return not issubclass(kind, tuple) and classes.field_names(kind) is not None


def _allocation(record: Any) -> tuple[Callable[[Any], Any], Any]:
    """A function and its argument that give a new instance without running any of its code."""
    kind: Any = type(record)
    return (kind.__copy__, record) if isinstance(record, Struct) else (object.__new__, kind)


def _listed(copy: Copier) -> list[Any]:
    return list(copy())


def _tupled(copy: Copier) -> tuple[Any, ...]:
    return tuple(copy())


def _dicts(rows: list[dict[Any, Any]], columns: list[tuple[Any, Copier]]) -> list[dict[Any, Any]]:
    copies = list(map(dict.copy, rows))
    for key, copy_column in columns:
        for row, cell in zip(copies, copy_column()):  # noqa: B905
            row[key] = cell
    return copies


def _records(allocate: Any, seeds: list[Any], setters: list[tuple[Any, Copier]]) -> list[Any]:
    copies = list(map(allocate, seeds))
    for assign, copy_column in setters:
        any(map(assign, copies, copy_column()))  # each gives None, so this runs them all
    return copies
