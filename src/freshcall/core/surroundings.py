"""What decides a Python tool's results besides its code and arguments: the values around it."""

import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from types import FunctionType, ModuleType
from typing import Any

from freshcall.core.errors import Unfaithful
from freshcall.core.hashing import fingerprint
from freshcall.core.packing import is_immutable, pack
from freshcall.core.versions import bare, closure_of, code_in, packed_if_plain, version_of

_ADDRESSES = ("base_url", "url", "dsn")
"""Where HTTP clients and database drivers say what they are connected to."""


def surroundings_of(function: Any) -> str:
    """A fingerprint of the globals and environment variables that it names, and of its handles' addresses."""
    return fingerprint(pack([*map(_address, _carried(function)), *_named_by(function, set())]))


def carries_the_same(function: Any, other: Any) -> bool:
    return all(ours is theirs for ours, theirs in zip_longest(_carried(function), _carried(other)))


def has_the_same_code(function: Any, other: Any) -> bool:
    ours, theirs = (getattr(_innermost(each), "__code__", None) for each in (function, other))
    return ours is theirs


def closes_over_handle(function: Any) -> bool:
    """Whether it holds something, such as a connection, that no fingerprint can tell from another."""
    return any(
        not (callable(value) or type(value) is ModuleType or type(value).__name__.endswith("Logger"))
        and not (packed_if_plain(value) or _address(value))
        for value in closure_of(_innermost(function))
    )


def fingerprint_of_held(function: Any) -> str | None:
    """Of all that it and the functions within it hold. None if that may change, or is a handle."""
    try:
        return fingerprint(pack(list(_held(function, set()))))
    except Unfaithful:
        return None


def constants_of(function: Any) -> dict[str, Any]:
    """The immutable values that it closes over, by name."""
    inner = _innermost(function)
    names = inner.__code__.co_freevars if type(inner) is FunctionType else ()
    return {
        name: value for name, value in zip(names, closure_of(inner), strict=True) if is_immutable(type(value))
    }


def _innermost(function: Any) -> Any:
    return bare(inspect.unwrap(function))


def _carried(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [*function.args, *function.keywords.values(), *_carried(function.func)]
    if hasattr(function, "__wrapped__") and not inspect.ismethod(function):
        return _carried(function.__wrapped__)
    owner = getattr(function, "__self__", None) if inspect.isroutine(function) else function
    return [owner, *closure_of(function), *(getattr(function, "__defaults__", None) or ())]


def _held(value: Any, seen: set[int]) -> Iterator[Any]:
    if is_immutable(type(value)):
        yield value
    elif type(value) in (tuple, frozenset):
        items = [pack(list(_held(item, seen))) for item in value]
        yield items if type(value) is tuple else sorted(items)
    elif type(value) is not FunctionType or any(each is None for each in closure_of(value)):
        raise Unfaithful("a handle, or a variable that may get one later")
    elif id(value) not in seen:
        seen.add(id(value))
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        if "<locals>" not in value.__qualname__:  # only a factory hands over a handle in one
            defaults = tuple(each for each in defaults if is_immutable(type(each)))
        yield version_of(value)
        yield from _held((*closure_of(value), *defaults), seen)


def _named_by(function: Any, seen: set[int]) -> Iterator[Any]:
    """Also through the functions of its own module that it calls."""
    function = _innermost(function)
    if type(function) is not FunctionType or id(function) in seen:
        return
    seen.add(id(function))
    codes, module = list(code_in(function.__code__)), function.__globals__
    names = {name for code in codes for name in code.co_names}
    if not names.isdisjoint(("environ", "getenv")):
        texts = {
            each for code in codes for each in code.co_consts if type(each) is str and each.isidentifier()
        }
        yield [ascii(os.environ.get(text)) for text in sorted(texts)]
    for name in sorted(names.intersection(module)):
        if type(value := module[name]) is not FunctionType:
            yield packed_if_plain(value) or _address(value)
        elif getattr(_innermost(value), "__globals__", None) is module:
            yield from _named_by(value, seen)


def _address(handle: object) -> str | None:
    for name in _ADDRESSES:
        with suppress(Exception):  # it may be a lazy proxy
            address = getattr(handle, name)
            if type(address) is str or "url" in type(address).__name__.lower():
                return ascii(str(address))
    return None
