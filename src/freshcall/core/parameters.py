"""A tool's parameters: binding a call's arguments to names, and reducing them to a key."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from hashlib import blake2b
from itertools import takewhile
from typing import Any

from freshcall.core.errors import BadArguments, PastLimit, Unfaithful
from freshcall.core.limits import Limits
from freshcall.core.packing import SCALARS, encode_sorted, pack

Arguments = dict[str, Any]

_LONGEST_PLAIN_KEY = 200
_Kind = inspect.Parameter


class Parameters:
    """The parameters of a tool that takes one JSON object. `Signature` is the same for a Python function."""

    def __init__(self, schema: Mapping[str, Any] | None = None) -> None:
        properties = (schema or {}).get("properties") or {}
        self.names: Collection[str] = tuple(properties)
        self.required: Collection[str] = tuple((schema or {}).get("required") or ())
        self.open = schema is None or bool(schema.get("additionalProperties"))
        """Whether names other than `names` may occur."""
        self.defaults: Arguments = {
            name: details["default"]
            for name, details in properties.items()
            if isinstance(details, Mapping) and "default" in details
        }
        self.implied = self.defaults
        """Key material for what a call does not spell out."""
        self.constant: Arguments = {}
        """Defaults that cannot be keyed. While an argument *is* its default, it needs no key."""

    def complete(self, arguments: Mapping[str, Any]) -> Arguments:
        return dict(arguments)

    def bound_to(self, function: Callable[..., Any], arguments: Arguments) -> Callable[[], Any]:
        return partial(function, arguments)

    def deciding(self, arguments: Arguments, left_out: Collection[str]) -> Arguments:
        """The arguments that tell this call from another."""
        return {
            name: value
            for name, value in arguments.items()
            if name not in left_out and not (name in self.constant and self.constant[name] is value)
        }

    def key_maker(self, left_out: Collection[str], limits: Limits) -> Callable[[Arguments], bytes]:
        """A function from arguments to their key, which raises `Unfaithful` and names the argument."""
        implied, constant, size, depth = self.implied, self.constant, limits.argument_size, limits.depth + 1
        past_limits = (
            f"arguments over {size:,} bytes, or nested deeper than {limits.depth} levels (see limits)"
        )

        def canonical(arguments: Arguments) -> bytes:
            try:
                return pack(arguments, size=size, depth=depth, canonical=True)
            except PastLimit:
                raise PastLimit(past_limits) from None
            except Unfaithful as error:
                name = next((name for name, value in arguments.items() if not _keyable(value, depth)), None)
                advice = "list a handle in inject=[...] to leave it out of the key"
                raise Unfaithful(f"argument {name!r} is {error}; {advice}") from None

        def key(arguments: Arguments) -> bytes:
            if implied or left_out or constant:
                arguments = self.deciding(implied | arguments, left_out)
            try:
                for value in arguments.values():
                    if type(value) not in SCALARS:
                        packed = canonical(arguments)
                        break
                else:
                    packed = encode_sorted(arguments)
            except (OverflowError, UnicodeError, TypeError):
                packed = canonical(arguments)
            if len(packed) <= _LONGEST_PLAIN_KEY and len(packed) <= size:
                return packed
            if len(packed) > size:
                raise PastLimit(past_limits)
            return b"#" + blake2b(packed, digest_size=32).digest()

        return key


class Signature(Parameters):
    bind: Callable[..., Arguments]
    """Takes what the function takes, and returns it by name, with the defaults filled in."""

    def __init__(self, function: Callable[..., Any], name: str, optional: str | None = None) -> None:
        super().__init__()
        self._name = name
        self.listed = [
            parameter.replace(default=None) if parameter.name == optional else parameter
            for parameter in inspect.signature(function).parameters.values()
        ]
        self.names = [p.name for p in self.listed if p.kind is not _Kind.VAR_KEYWORD]
        self.open = len(self.names) < len(self.listed)
        self.implied = _already_bound(function)
        self.defaults = {p.name: p.default for p in self.listed if p.default is not _Kind.empty}
        self.constant = {
            name: value
            for name, value in self.defaults.items()
            if name not in self.implied and not _keyable(value)
        }
        self._positional = [p.name for p in self.listed if p.kind < _Kind.VAR_POSITIONAL]
        self._rest = next((p.name for p in self.listed if p.kind is _Kind.VAR_POSITIONAL), None)
        self.required = [name for name in self.names if name not in self.defaults and name != self._rest]
        only_positional = {p.name for p in self.listed if p.kind is _Kind.POSITIONAL_ONLY}
        self._leading = list(
            takewhile(lambda name: name in only_positional or name in self.required, self._positional)
        )
        self.bind = self._binder()

    def _binder(self) -> Callable[..., Arguments]:
        """Let the interpreter bind, through a function of the same shape: `Signature.bind` takes 2 µs."""
        shape = inspect.Signature([_Kind(p.name, p.kind) for p in self.listed])
        extra = [f"**_apart({p.name})" for p in self.listed if p.kind is _Kind.VAR_KEYWORD]
        entries = ", ".join(extra + [f"{name!r}: {name}" for name in self.names])
        source = f"lambda {str(shape)[1:-1]}: {{{entries}}}"  # nothing but identifiers goes into it
        binder: Any = eval(source, {"_apart": self._apart})
        binder.__qualname__ = self._name
        binder.__kwdefaults__ = {k: v for k, v in self.defaults.items() if k not in self._positional}
        optional: list[Any] = []
        for name in reversed(self._positional):
            if name not in self.defaults:
                break
            optional.insert(0, self.defaults[name])
        binder.__defaults__ = tuple(optional)
        return binder  # type: ignore[no-any-return]

    def complete(self, arguments: Mapping[str, Any]) -> Arguments:
        named = {**self.defaults, **arguments}
        if missing := [name for name in self.required if name not in named]:
            raise BadArguments(f"{self._name} needs the argument {missing[0]!r}. Call it again with that.")
        if not self.open and (unknown := [name for name in arguments if name not in self.names]):
            takes = ", ".join(self.names) or "none"
            raise BadArguments(f"{self._name} has no argument {unknown[0]!r}. Its arguments are: {takes}.")
        if self._rest:
            named[self._rest] = tuple(named.get(self._rest, ()))
        return named

    def bound_to(self, function: Callable[..., Any], arguments: Arguments) -> Callable[[], Any]:
        """Defaults are left out, because a decorator beneath may fill those arguments in itself."""
        left, defaults = dict(arguments), self.defaults
        rest = left.pop(self._rest) if self._rest else ()
        positional = [left.pop(name) for name in (self._positional if rest else self._leading)]
        keywords = {
            name.removeprefix("**"): value
            for name, value in left.items()
            if name not in defaults or value is not defaults[name]
        }
        return partial(function, *positional, *rest, **keywords)

    def _apart(self, keywords: Arguments) -> Arguments:
        """`**kwargs` may repeat the name of a positional-only parameter, or of `*args`."""
        return {
            f"**{name}" if name in self.names or name[:2] == "**" else name: keywords[name]
            for name in keywords
        }


def _already_bound(function: Callable[..., Any]) -> Arguments:
    """What a method, partial or callable object carries with it. It decides the result like any argument."""
    if isinstance(function, partial):
        positional = {"partial": function.args} if function.args else {}
        return _already_bound(function.func) | positional | function.keywords
    owner = getattr(function, "__self__", None)
    if inspect.isroutine(function) and not (owner is None or inspect.ismodule(owner)):
        return (
            {"cls": f"{owner.__module__}.{owner.__qualname__}"}
            if isinstance(owner, type)
            else {"self": owner}
        )
    if hasattr(function, "__wrapped__"):
        return _already_bound(function.__wrapped__)
    return {} if inspect.isroutine(function) or isinstance(function, type) else {"self": function}


def packed_by_name(arguments: Arguments) -> bytes:
    """Canonical, with the name of its type in place of each argument that cannot be keyed."""
    loose = {name: value if _keyable(value) else (type(value).__name__,) for name, value in arguments.items()}
    return pack(loose, canonical=True)


def _keyable(value: object, depth: int = 100) -> bool:
    try:
        pack(value, size=Limits().argument_size, depth=depth - 1)
    except Unfaithful:
        return False
    return True
