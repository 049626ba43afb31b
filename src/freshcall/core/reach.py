"""Everything that a tool's code names, also through the application's own helpers and objects."""

import inspect
import sys
from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from freshcall.core.versions import bare, closure_of, code_in

_IMPLIED = frozenset({"__init__", "__call__", "__enter__", "__aenter__", "__getattr__", "__getitem__"})
_MOST_ITEMS = 256  # a table of functions is short; a longer one is data

Lead = tuple[Any, frozenset[str]]
"""A value, and the names that the code which has it may look up on it."""


def reached_from(tool: Any) -> Iterator[Any]:
    """Nothing is run or imported, and no library is entered."""
    package = _package(getattr(bare(inspect.unwrap(tool)), "__module__", None))
    leads: deque[Lead] = deque([(tool, _IMPLIED)])
    seen: dict[tuple[object, frozenset[str]], Any] = {}  # holds each value, so that none other gets its `id`
    while leads:
        value, names = leads.popleft()
        which = (id(value.__func__), id(value.__self__)) if type(value) is MethodType else id(value)
        if (which, names) not in seen:
            seen[which, names] = value
            yield value
            leads.extend(_leads_from(value, names, package))


def _leads_from(value: Any, names: frozenset[str], package: str) -> Iterator[Lead]:
    kind = type(value)  # `isinstance` would wake a lazy proxy
    if kind is FunctionType:
        if _is_own(value.__globals__.get("__name__"), package):
            names = _names_in(value)
            yield from ((each, names) for each in _given_to(value, names))
    elif kind is MethodType:
        yield value.__func__, _IMPLIED
        yield value.__self__, _names_in(value.__func__)
        return
    yield from ((each, names) for each in _parts(value, kind))
    if issubclass(kind, ModuleType):
        yield from ((vars(value)[name], names) for name in names if name in vars(value))
    elif _is_own(str((value if issubclass(kind, type) else kind).__module__), package):
        yield from ((_attribute(value, name), names) for name in names)


def _given_to(function: FunctionType, names: frozenset[str]) -> Iterator[Any]:
    yield from closure_of(function)
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    yield from map(function.__globals__.get, names)
    # Any name may be that of an import within the function, and relative to any enclosing package.
    parents = (function.__globals__.get("__package__") or "").split(".")
    for depth in range(len(parents) + 1):
        yield from (sys.modules.get(".".join([*parents[:depth], name])) for name in names)


def _parts(value: Any, kind: type) -> list[Any]:
    if kind in (dict, list, tuple):
        return list(filter(callable, islice(value.values() if kind is dict else value, _MOST_ITEMS)))
    if kind is BuiltinMethodType:
        return [value.__self__]
    if kind is partial:
        return [value.func, *value.args, *value.keywords.values()]
    return [inspect.getattr_static(value, "__wrapped__", None)] if callable(value) else []


def _attribute(owner: Any, name: str) -> Any:
    """A method or a property comes bound, so that what it looks up on `self` is followed too."""
    found: Any = inspect.getattr_static(owner, name, None)
    if type(found) is MemberDescriptorType:
        return getattr(owner, name, None)
    inside = {property: "fget", cached_property: "func", classmethod: "__func__", staticmethod: "__func__"}
    found = getattr(found, inside[type(found)]) if type(found) in inside else found
    return MethodType(found, owner) if type(found) is FunctionType else found


def _names_in(function: Any) -> frozenset[str]:
    """A decorator's, and those of the function under it, which gets the same `self`."""
    codes = (getattr(each, "__code__", None) for each in (function, inspect.unwrap(function)))
    return _IMPLIED.union(*(part.co_names for code in codes if code for part in code_in(code)))


def _is_own(module: str | None, package: str) -> bool:
    top, file = _package(module), getattr(sys.modules.get(module or ""), "__file__", None) or ""
    is_library = top in sys.stdlib_module_names or top == "freshcall" or "-packages" in file
    return top == package or top == "__main__" or not is_library


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]
