"""Values to bytes and back, with their exact types. MessagePack, with an extension for what it lacks.

Types are matched exactly, never by `isinstance`: a subclass that came back as its base would make a hit
differ from a miss. Whatever is not listed here raises `Unfaithful`.
"""

import gc
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime, time, timedelta, timezone
from enum import Enum
from functools import lru_cache
from operator import attrgetter, length_hint
from typing import Any

import msgspec
from msgspec.msgpack import Decoder, Encoder, Ext

from freshcall.core import classes
from freshcall.core.errors import PastLimit, Unfaithful

SCALARS: frozenset[type] = frozenset({str, int, float, bool, bytes, type(None)})

# Immutable types that are rebuilt from their text. Named, not imported: if one occurs it is loaded already.
_TEXTUAL = {
    "decimal": ("Decimal",),
    "uuid": ("UUID",),
    "fractions": ("Fraction",),
    "zoneinfo": ("ZoneInfo",),
    "pathlib": ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"),
    "ipaddress": ("IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network"),
    "pydantic.networks": ("AnyUrl", "AnyHttpUrl", "HttpUrl", "FileUrl"),
    "builtins": ("complex",),
}
_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_BY_FIELDS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    datetime: attrgetter(*_DATE, *_TIME),
    date: attrgetter(*_DATE),
    time: attrgetter(*_TIME),
    timedelta: attrgetter("days", "seconds", "microseconds"),
}
_NATIVE = SCALARS | {list, dict}
_SEQUENCES = (tuple, set, frozenset)
_MAPPINGS = (dict, OrderedDict, Counter)
_TEXT_KEYS = frozenset({str})
_EXTENSION = 1

_encode = Encoder().encode
encode_sorted = Encoder(order="deterministic").encode


def pack(value: object, *, size: int = sys.maxsize, depth: int = 200, canonical: bool = False) -> bytes:
    """With `canonical`, values that differ only in the order of a dict or set give the same bytes."""
    try:
        try:
            if not canonical and is_native(value, size, depth):
                packed = _encode(value)
            else:
                packed = _Packer(SCALARS, size, depth, canonical).pack(value)
        except OverflowError:  # an integer past 64 bits: rare, so only now is each one looked at
            packed = _Packer(SCALARS - {int}, size, depth, canonical).pack(value)
    except UnicodeEncodeError:
        raise Unfaithful("text that is not valid Unicode") from None
    except RuntimeError as error:  # too deep for the stack, or changed by another thread meanwhile
        raise Unfaithful(f"a value that could not be walked ({type(error).__name__})") from None
    if len(packed) > size:
        raise PastLimit(f"over {size:,} bytes")
    return packed


def unpack(packed: bytes) -> Any:
    try:
        return _decode(packed)
    except Unfaithful:
        raise
    except Exception as error:  # damaged bytes can fail inside any constructor
        raise Unfaithful(f"stored bytes that do not decode ({type(error).__name__})") from None


def unpack_loosely(packed: bytes) -> Any:
    """Like `unpack`, but a record whose class is gone comes back as a dict, and an enum as its value."""
    return _decode_loosely(packed)


def is_native(value: object, size: int = sys.maxsize, depth: int = 200) -> bool:
    """Whether it is within the limits and needs no extension. A level at a time, so the loops run in C."""
    level = [value]
    for _ in range(depth):
        if not _NATIVE.issuperset(map(type, level)) or (size := size - sum(map(length_hint, level))) < 0:
            return False
        if not (level := gc.get_referents(*level)):  # the items, and the keys unless all are text
            return True
    return False


def all_immutable(values: Iterable[Any]) -> bool:
    return all(map(is_immutable, set(map(type, values))))


@classes.once_a_class
def is_immutable(kind: type) -> bool:
    return kind in SCALARS or kind in _BY_FIELDS or issubclass(kind, Enum) or bool(_textual_module(kind))


@classes.once_a_class
def _textual_module(kind: type) -> str | None:
    module = kind.__module__.partition("._")[0]
    return module if kind.__name__ in _TEXTUAL.get(module, ()) else None


class _Packer:
    def __init__(self, scalars: frozenset[type], size: int, depth: int, canonical: bool) -> None:
        self._scalars = scalars
        self._size = size
        self._items_left = size  # an item takes a byte at least; this stops shared subtrees from exploding
        self._depth = depth
        self._canonical = canonical
        self._encode = encode_sorted if canonical else _encode

    def pack(self, value: object) -> bytes:
        return self._encode(value if type(value) in self._scalars else self._tree(value, 1))

    def _tree(self, value: Any, depth: int) -> Any:
        kind, scalars = type(value), self._scalars
        if kind is list:
            return self._items(value, depth)
        if kind is dict and _TEXT_KEYS.issuperset(map(type, value)):
            if self._is_flat(value.values(), depth):
                return value
            return {k: v if type(v) in scalars else self._tree(v, depth + 1) for k, v in value.items()}
        return Ext(_EXTENSION, self._encode(self._extension(kind, value, depth)))

    def _items(self, items: Collection[Any], depth: int) -> Any:
        if self._is_flat(items, depth):
            return items
        return [item if type(item) in self._scalars else self._tree(item, depth + 1) for item in items]

    def _is_flat(self, items: Collection[Any], depth: int) -> bool:
        self._items_left -= len(items)
        if self._items_left < 0:
            raise PastLimit(f"over {self._size:,} bytes")
        if depth > self._depth:
            raise PastLimit(f"nested deeper than {self._depth} levels")
        return self._scalars.issuperset(map(type, items))

    def _unordered(self, trees: Iterable[Any]) -> list[Any]:
        return sorted(trees, key=self._encode) if self._canonical else list(trees)

    def _extension(self, kind: Any, value: Any, depth: int) -> list[Any]:
        """The name of a builder in `_BUILDERS`, then its arguments."""
        name = kind.__name__
        if kind in _SEQUENCES:
            items = self._items(value, depth)
            return [name, items if kind is tuple else self._unordered(items)]
        if kind in _MAPPINGS:
            pairs = [self._items(pair, depth) for pair in value.items()]
            return [name, pairs if kind is OrderedDict else self._unordered(pairs)]
        if kind in _BY_FIELDS:
            return [name, *self._items(_BY_FIELDS[kind](value), depth)]
        if isinstance(value, Enum):
            return ["enum", classes.name_of(kind), *self._items([value.value], depth)]
        if module := _textual_module(kind):
            if kind(text := str(value)) != value and value == value:
                raise Unfaithful(f"a {name} that its text does not describe")
            return ["textual", module, name, text]
        if kind is int:
            return [name, hex(value)]
        if kind is bytearray:
            return [name, value]
        if kind is deque:
            return [name, self._items(list(value), depth), value.maxlen]
        if kind is timezone:
            return [name, *self._items(value.__getinitargs__(), depth)]
        if name == "TzInfo" and kind.__module__.startswith("pydantic_core"):
            return [name, value.utcoffset(None).total_seconds()]
        if (fields := classes.field_names(kind)) is None:
            raise Unfaithful(f"a value of type {name}")
        if issubclass(kind, tuple):
            return ["named tuple", classes.name_of(kind), fields, self._items(list(value), depth)]
        return ["record", classes.name_of(kind), self._tree(classes.state_of(value), depth)]


@lru_cache
def _textual(module: str, name: str) -> Any:
    if name not in _TEXTUAL[module]:
        raise Unfaithful("a stored type is unknown")
    return getattr(__import__(module, fromlist=[name]), name)


def _fields_alone(name: str, state: dict[str, Any]) -> dict[str, Any]:
    return {**{k: v for k, v in state.items() if not k.startswith("__")}, **state.get("__dict__", {})}


_BUILDERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (*_SEQUENCES, dict, OrderedDict, bytearray, deque)},
    **{kind.__name__: kind for kind in (date, timedelta, timezone)},
    "datetime": lambda *fields: datetime(*fields[:-1], fold=fields[-1]),
    "time": lambda *fields: time(*fields[:-1], fold=fields[-1]),
    "Counter": lambda pairs: Counter(dict(pairs)),
    "int": lambda digits: int(digits, 16),
    "TzInfo": lambda offset: __import__("pydantic_core").TzInfo(offset),
    "textual": lambda module, name, text: _textual(module, name)(text),
    "enum": lambda name, value: classes.named(name)(value),
    "named tuple": lambda name, fields, items: tuple.__new__(classes.named(name), items),
    "record": lambda name, state: classes.restore(classes.named(name), state),
}
_WITHOUT_CLASS: dict[str, Callable[..., Any]] = {
    "enum": lambda name, value: value,
    "named tuple": lambda name, fields, items: dict(zip(fields, items, strict=True)),
    "record": _fields_alone,
}


def _build(code: int, data: memoryview) -> Any:
    builder, *arguments = _decode(data)
    return _BUILDERS[builder](*arguments)


def _build_loosely(code: int, data: memoryview) -> Any:
    builder, *arguments = _decode_loosely(data)
    try:
        return _BUILDERS[builder](*arguments)
    except (Unfaithful, TypeError, ValueError, msgspec.MsgspecError):
        return _WITHOUT_CLASS[builder](*arguments) if builder in _WITHOUT_CLASS else arguments


_decode = Decoder(ext_hook=_build).decode
_decode_loosely = Decoder(ext_hook=_build_loosely).decode
