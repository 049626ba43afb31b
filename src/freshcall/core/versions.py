"""The default version of a Python tool: a fingerprint of its code, closure and module source."""

import inspect
import linecache
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from freshcall.core.hashing import fingerprint
from freshcall.core.packing import pack

_LARGEST_VALUE = 1 << 17


def version_of(function: Any) -> str:
    return fingerprint(pack(list(_evidence(function, set()))), 6)


def file_of(function: Any) -> str:
    code = getattr(bare(inspect.unwrap(function)), "__code__", None)
    return code.co_filename if code else ""


def bare(function: Any) -> Any:
    """The plain function within a partial, a method or a callable object."""
    while isinstance(function, partial):
        function = function.func
    if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
        function = type(function).__call__
    return getattr(function, "__func__", function)


def closure_of(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            yield None


def code_in(code: CodeType) -> Iterator[CodeType]:
    """It, and the lambdas, comprehensions and functions within."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_in(constant)


def packed_if_plain(value: object) -> bytes | None:
    try:
        return pack(value, size=_LARGEST_VALUE, canonical=True)
    except Exception:  # a handle; a lazy one may raise anything on being looked at
        return None


def _evidence(function: Any, seen: set[int]) -> Iterator[Any]:
    function = bare(function)
    if id(function) in seen:
        return
    seen.add(id(function))
    yield getattr(function, "__qualname__", "")
    if wrapped := getattr(function, "__wrapped__", None):
        yield from _evidence(wrapped, seen)
    if not inspect.isfunction(function):
        return
    for code in code_in(function.__code__):
        yield code.co_code, code.co_names, [_spelled(each) for each in code.co_consts]
    linecache.checkcache(function.__code__.co_filename)
    yield _source_fingerprint(*linecache.getlines(function.__code__.co_filename, function.__globals__))
    for value in closure_of(function):
        yield from _evidence(value, seen) if type(value) is FunctionType else [packed_if_plain(value)]


def _spelled(constant: object) -> object:
    if isinstance(constant, frozenset):  # it prints in another order in each process
        return sorted(map(repr, constant))
    return None if isinstance(constant, CodeType) else repr(constant)


@lru_cache(maxsize=64)
def _source_fingerprint(*lines: str) -> str:
    return fingerprint("".join(lines).encode(errors="replace"))
