"""Record classes and enums: naming them in stored bytes, and taking instances apart and back together.

A name is resolved only among classes that this process has already imported, so stored bytes can never
import a module or call anything but a known record's constructor.
"""

import os
import sys
import zlib
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec import Struct

from freshcall.core.errors import Unfaithful

T = TypeVar("T")

_names: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_unreachable: WeakValueDictionary[str, type] = WeakValueDictionary()


def once_a_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return lru_cache(maxsize=1024)(function)


@once_a_class
def field_names(cls: type) -> tuple[str, ...] | None:
    """The fields of a dataclass, named tuple, or Pydantic, msgspec or attrs model; otherwise None."""
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", None)
    if cls.__new__ is not object.__new__:  # a built-in base holds state that no slot shows
        return None
    for listing in ("__struct_fields__", "__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__"):
        if (fields := getattr(cls, listing, None)) is not None:
            return tuple(getattr(field, "name", field) for field in fields)
    return None


def name_of(cls: type) -> str:
    """A name that means this class, with these fields, and no other."""
    if (name := _names.get(cls)) is None:
        name = _public_name(cls)
        if _imported(name) is not cls:
            # Defined in a function, or since replaced: only this process can know which one is meant.
            name = f"{name}:{os.urandom(8).hex()}"
            _unreachable[name] = cls
        name = _names.setdefault(cls, name)
    return name


def named(name: str) -> Any:
    cls = _imported(name) or _unreachable.get(name)
    if not isinstance(cls, type) or not (issubclass(cls, Enum) or field_names(cls) is not None):
        raise Unfaithful("a stored class is unknown to this process")
    if name != _public_name(cls) and name != name_of(cls):
        raise Unfaithful(f"the fields of {cls.__name__} have changed")
    return cls


@once_a_class
def _public_name(cls: type) -> str:
    module = cls.__module__.replace("__mp_main__", "__main__")  # the main script, in a spawned process
    return f"{module}:{cls.__qualname__}:{zlib.crc32(repr(field_names(cls)).encode()):x}"


def _imported(name: str) -> object:
    module, _, rest = name.partition(":")
    found: object = sys.modules.get(module)
    qualified = rest.rpartition(":")[0]
    generic, is_parametrized, _ = qualified.partition("[")
    for part in generic.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # getattr could run a module's lazy importer
    if is_parametrized and isinstance(found, type):  # Pydantic makes a subclass for `Page[Order]`
        made: list[type] = type.__subclasses__(found)
        matching = [each for each in made if each.__qualname__ == qualified]
        return matching[0] if len(matching) == 1 else None
    return found


@once_a_class
def slots_of(cls: type) -> dict[str, Any]:
    """The descriptor of each place where an instance keeps state, its `__dict__` among them."""
    return {
        name: descriptor
        for base in reversed(cls.__mro__)
        for name, descriptor in vars(base).items()
        if type(descriptor) is MemberDescriptorType
        or (name == "__dict__" and type(descriptor) is GetSetDescriptorType)
    }


def state_of(record: object) -> dict[str, Any]:
    kind: type = type(record)
    state = {}
    for name, descriptor in slots_of(kind).items():
        try:
            state[name] = descriptor.__get__(record)
        except AttributeError:
            continue  # a slot that was never set
    return state


def restore(cls: type, state: dict[str, Any]) -> Any:
    """An instance with exactly this state, whatever its validators would make of it."""
    if issubclass(cls, Struct):  # these can only be allocated by their constructor
        record: object = cls(**{name: state[name] for name in cls.__struct_fields__})
    else:
        record = object.__new__(cls)
    slots = slots_of(cls)
    for name, value in state.items():
        slots[name].__set__(record, value)
    return record
