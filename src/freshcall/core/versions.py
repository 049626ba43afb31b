"""The default version of a Python tool: a fingerprint of its code, closure and module source."""

import inspect
import linecache
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from freshcall.core.errors import Unfaithful
from freshcall.core.hashing import fingerprint
from freshcall.core.packing import pack

_LARGEST_CLOSURE_VALUE = 1 << 20


def version_of(function: Any) -> str:
    return fingerprint(pack(list(_evidence(function, set()))), 6)


def file_of(function: Any) -> str:
    code = getattr(_bare(inspect.unwrap(function)), "__code__", None)
    return code.co_filename if code else ""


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
    for cell in function.__closure__ or ():
        try:
            value = cell.cell_contents
            if inspect.isfunction(value):
                yield from _evidence(value, seen)
            else:
                yield pack(value, size=_LARGEST_CLOSURE_VALUE, canonical=True)
        except (ValueError, Unfaithful):  # not assigned yet, or a handle rather than a plain value
            yield None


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
