"""What a framework tool's Python code says about its results and its errors."""

import inspect
from collections.abc import Callable, Collection
from traceback import walk_tb
from typing import Any

from freshcall.core.packing import is_immutable
from freshcall.core.versions import closure_of, code_in


def carries_handle(code: Any) -> bool:
    """Whether it holds something, such as a connection, that a fingerprint cannot tell from another."""
    return not _is_plain(code, set())


def _is_plain(value: Any, seen: set[int]) -> bool:
    if id(value) in seen or is_immutable(type(value)):
        return True
    seen.add(id(value))
    if type(value) in (tuple, frozenset):
        return all(_is_plain(item, seen) for item in value)
    if not inspect.isfunction(value):
        return False
    closed_over = list(closure_of(value))
    if any(each is None for each in closed_over):  # perhaps a handle that is not assigned yet
        return False
    if "<locals>" in value.__qualname__:  # a factory can also hand it over in a default, such as `Depends`
        closed_over += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return all(_is_plain(each, seen) for each in closed_over)


def mentions(function: Callable[..., Any] | None, names: Collection[str]) -> bool:
    """Whether its own body uses one of these, which is how a tool gets context without a parameter."""
    code = getattr(function and inspect.unwrap(function), "__code__", None)
    parts = code_in(code) if code else ()
    return any(name in names for part in parts for name in (*part.co_names, *part.co_freevars))


def is_raised_before_the_tool(error: BaseException, package: str) -> bool:
    """Whether it has passed through no code but the framework's and ours, so that nothing was done."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return all(module.partition(".")[0] in (package, "freshcall") for module in modules)


def takes_more_than(function: Callable[..., Any] | None, described: Collection[str]) -> bool:
    """Whether it has a parameter that the model does not fill. Unknown code may have."""
    return function is None or any(
        parameter.name not in described and parameter.kind is not parameter.VAR_KEYWORD
        for parameter in inspect.signature(function).parameters.values()
    )
