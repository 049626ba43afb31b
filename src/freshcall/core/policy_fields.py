"""From the fields that people write, on a decorator or in a file, to a checked policy."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from freshcall.core.conditions import Condition
from freshcall.core.errors import ConfigError, FieldError
from freshcall.core.outcomes import Outcome
from freshcall.core.policy import Binding, Literally, Policy, Probe, ReadPolicy, Undo, WritePolicy
from freshcall.core.quantities import seconds, suggestion
from freshcall.core.result import Confirmation
from freshcall.core.tags import Template

P = TypeVar("P", bound=Policy)
Converter = Callable[[Any], Any]


def build_policy(kind: type[P], fields: Mapping[str, Any]) -> P:
    """Raises `FieldError`."""
    given = {name: value for name, value in fields.items() if value is not None}
    this, other = ("read", WritePolicy) if kind is ReadPolicy else ("write", ReadPolicy)
    for name in given:
        if name not in kind.__struct_fields__ and name in other.__struct_fields__:
            advice = "a write is never cached" if this == "write" else "a read changes nothing"
            raise FieldError(f"{name}: does not apply to a {this} ({advice}); remove it, or change the kind")
    values = converted(given, {name: _CONVERTERS[name] for name in kind.__struct_fields__})
    if kind is ReadPolicy and "ttl" not in values:
        raise FieldError('ttl: a read must say how long its result may be reused, such as ttl = "30s"')
    if "require" in values and not values.get("receipt_from"):
        raise FieldError("require: tests the reads named in receipt_from, and there are none; add one")
    if "require" in values:
        converted({"require": len(values["receipt_from"])}, {"require": values["require"].check_takes})
    if values.get("refresh_ahead") and values["refresh_ahead"] >= values["ttl"]:
        raise FieldError("refresh_ahead: is the time before expiry, so it must be shorter than ttl")
    return kind(**values)


def converted(
    table: Any, converters: Mapping[str, Converter], required: Collection[str] = ()
) -> dict[str, Any]:
    """Each field of a table through its converter."""
    values = {}
    for name, value in as_table(table).items():
        if name not in converters:
            raise FieldError(f"{name}: unknown field; {suggestion(name, converters)}")
        try:
            values[name] = converters[name](value)
        except ConfigError as error:
            raise FieldError.under(name, error) from None
    for name in required:
        if name not in values:
            raise FieldError(f"{name}: is missing")
    return values


def expecting(what: str, accepts: Callable[[Any], bool]) -> Converter:
    def convert(value: Any) -> Any:
        if not accepts(value):
            raise ConfigError(f"expected {what}, not {value!r}")
        return value

    return convert


as_table = expecting("a table", lambda value: isinstance(value, Mapping))
as_text = expecting("text", lambda value: isinstance(value, str))
as_flag = expecting("true or false", lambda value: isinstance(value, bool))
as_count = expecting("a whole number above 0", lambda value: type(value) is int and value > 0)
_fraction = expecting("a number from 0 to 1", lambda value: type(value) in (int, float) and 0 <= value <= 1)
_dollars = expecting("dollars as a number", lambda value: type(value) in (int, float) and 0 <= value < 1e9)
_label = expecting("text or a whole number", lambda value: type(value) in (str, int))
_list = expecting("text or a list of text", lambda value: isinstance(value, list | tuple | set | frozenset))


def as_texts(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else [as_text(item) for item in _list(value)]


def one_of(*choices: str) -> Converter:
    def convert(value: Any) -> Any:
        word = as_text(value).strip().lower().replace("-", "_")
        if word not in choices:
            raise ConfigError(f"{value!r} is not a choice; {suggestion(word, choices)}")
        return choices[choices.index(word)]

    return convert


def positive_seconds(value: Any) -> float:
    if (amount := seconds(value)) < 1e-6:
        raise ConfigError("must be longer than 0")
    return amount


def imported(name: str) -> Any:
    """What "module:attribute" names."""
    import pkgutil

    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"cannot load {name!r}: {error}") from None


def as_callable(value: Any) -> Callable[..., Any]:
    function = imported(value) if isinstance(value, str) and ":" in value else value
    if not callable(function):
        raise ConfigError(f'expected a function, or its name as "module:function", not {value!r}')
    return function  # type: ignore[no-any-return]


def _names(value: Any) -> frozenset[str]:
    return frozenset(as_texts(value))


def _templates(value: Any) -> tuple[Template, ...]:
    return tuple(map(Template, sorted(as_texts(value))))


def _each(convert: Converter) -> Converter:
    return lambda table: converted(table, dict.fromkeys(as_table(table), convert))


def _pattern(value: Any) -> str:
    try:
        return str(re.compile(value if isinstance(value, re.Pattern) else as_text(value)).pattern)
    except re.error as error:
        raise ConfigError(f"{value!r} is not a regular expression: {error}") from None


def _classify(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return as_callable(value)
    return {one_of(*Outcome)(outcome): pattern for outcome, pattern in _each(_pattern)(value).items()}


def _condition(value: Any) -> Condition:
    is_expression = isinstance(value, str) and not re.fullmatch(r"[\w.]+:[\w.]+", value)
    return Condition(value if is_expression else as_callable(value))


def _source(value: Any) -> Any:
    if isinstance(value, Mapping):
        return Literally(**converted(value, {"value": lambda constant: constant}, ["value"]))
    return Template("{" + as_text(value).strip("{}") + "}").paths[0]


_binding: Callable[[Any], Binding] = _each(_source)


def _receipt_from(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _each(lambda binding: None if binding in (None, True) else _binding(binding))(value)
    return dict.fromkeys(as_texts(value))


def _probe_or_hook(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return as_callable(value)
    level = one_of(Confirmation.REPORTED, Confirmation.PHYSICAL)
    fields = {
        "read": as_text,
        "when": _condition,
        "unless": _condition,
        "arguments": _binding,
        "level": level,
    }
    return Probe(**converted(value, fields, ["read", "when"]))


def _undo(value: Any) -> Undo:
    if isinstance(value, str):
        return Undo(value)
    return Undo(**converted(value, {"write": as_text, "arguments": _binding}, ["write"]))


_CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(["ttl", "empty_ttl", "error_ttl", "stale_if_error", "refresh_ahead"], seconds),
    **dict.fromkeys(["approve_timeout", "confirm_timeout"], seconds),
    **dict.fromkeys(["timeout", "receipt_ttl"], positive_seconds),
    **dict.fromkeys(["permissions", "ignore", "inject", "vary", "redact", "keep"], _names),
    **dict.fromkeys(["depends_on", "changes"], _templates),
    **dict.fromkeys(["version", "schema_version"], lambda value: str(_label(value))),
    **dict.fromkeys(["rollout", "verify"], _fraction),
    **dict.fromkeys(["reconcile", "confirm"], _probe_or_hook),
    "cost": _dollars,
    "sensitive": as_flag,
    "classify": _classify,
    "share": one_of("user", "tenant", "public"),
    "mode": one_of("on", "shadow", "off"),
    "bucket": _each(positive_seconds),
    "receipt_from": _receipt_from,
    "require": _condition,
    "approve": lambda value: value if isinstance(value, bool) else as_callable(value),
    "undo": _undo,
    "pass_id_as": as_text,
}
