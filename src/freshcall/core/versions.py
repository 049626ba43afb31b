"""The default version of a Python tool: a fingerprint of its code, its module and the values it uses."""

import inspect
import linecache
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import zip_longest
from types import CodeType
from typing import Any

from freshcall.core.errors import Unfaithful
from freshcall.core.hashing import fingerprint
from freshcall.core.packing import pack

_LARGEST_VALUE = 1 << 20


def version_of(function: Any) -> str:
    return fingerprint(pack(list(_evidence(function, set()))), 6)


def file_of(function: Any) -> str:
    code = getattr(_bare(inspect.unwrap(function)), "__code__", None)
    return code.co_filename if code else ""


def is_twin(function: Any, other: Any) -> bool:
    """Whether they are the same code around other values, as a factory makes them."""
    code, other_code = (getattr(_bare(inspect.unwrap(each)), "__code__", None) for each in (function, other))
    pairs = zip_longest(_carried(function), _carried(other))
    return code is other_code and any(ours is not theirs for ours, theirs in pairs)


def closes_over_handle(function: Any) -> bool:
    """Whether its result may depend on something, such as a connection, that its version does not cover."""
    values = _closure(_bare(inspect.unwrap(function)))
    return any(not (callable(each) or inspect.ismodule(each)) and _packed(each) is None for each in values)


def _carried(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [*function.args, *function.keywords.values(), *_carried(function.func)]
    if hasattr(function, "__wrapped__") and not inspect.ismethod(function):
        return _carried(function.__wrapped__)
    owner = getattr(function, "__self__", None) if inspect.isroutine(function) else function
    return [owner, *_closure(function), *(getattr(function, "__defaults__", None) or ())]


def _closure(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def _packed(value: object) -> bytes | None:
    try:
        return pack(value, size=_LARGEST_VALUE, canonical=True)
    except Unfaithful:
        return None


def _bare(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
        function = type(function).__call__
    return getattr(function, "__func__", function)


def _evidence(function: Any, seen: set[int]) -> Iterator[Any]:
    function = _bare(function)
    if id(function) in seen:
        return
    seen.add(id(function))
    yield getattr(function, "__qualname__", "")
    if wrapped := getattr(function, "__wrapped__", None):
        yield from _evidence(wrapped, seen)
    if not inspect.isfunction(function):
        return
    yield from _instructions(function.__code__)
    linecache.checkcache(function.__code__.co_filename)
    yield _source_fingerprint(*linecache.getlines(function.__code__.co_filename, function.__globals__))
    for value in _closure(function):
        yield from _evidence(value, seen) if inspect.isfunction(value) else [_packed(value)]
    for name in sorted(_names_in(function.__code__).intersection(function.__globals__)):
        value = function.__globals__[name]  # a URL from the environment, say, is in no source
        if not inspect.isfunction(value):
            yield _packed(value)
        elif value.__globals__ is function.__globals__:
            yield from _evidence(value, seen)


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    )


def _instructions(code: CodeType) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
        else:  # a frozenset prints in another order in each process
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)


@lru_cache(maxsize=64)
def _source_fingerprint(*lines: str) -> str:
    return fingerprint("".join(lines).encode(errors="replace"))
