"""Conditions on what a read returned: a callable, or a JMESPath expression.

Touching a field that is missing, null, "unknown" or "unavailable" fails the whole condition. Otherwise
`state != 'open'` would pass for a sensor that has dropped off the network.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from freshcall.core.classes import field_names
from freshcall.core.errors import ConfigError
from freshcall.core.log import warn
from freshcall.core.plain import plain

_NO_READING = ("unknown", "unavailable")
_LITERAL_AS_FIELD = r'[=!]=\s*("|(true|false|null)\b)'


class _NotKnown(BaseException):
    """Not an Exception, so that no `except` in a condition turns it into a pass."""


class Condition:
    def __init__(self, test: str | Callable[..., Any]) -> None:
        self.test = test
        self.text = test if isinstance(test, str) else getattr(test, "__name__", "its condition")
        if inspect.iscoroutinefunction(test):
            raise ConfigError("a condition only looks at values that are already read; make it a plain def")
        if isinstance(test, str):
            import jmespath

            if re.search(_LITERAL_AS_FIELD, test):
                raise ConfigError(
                    f"{test!r} compares with a field of that name; write text as 'text', "
                    "and other values in backticks, as in `true`"
                )

            try:
                self._expression = jmespath.compile(test)
            except (jmespath.exceptions.JMESPathError, RecursionError) as error:
                problem = str(error).partition("\n")[0]
                raise ConfigError(f"{problem} write an expression like \"state == 'closed'\"") from None

    def check_takes(self, reads: int) -> None:
        if inspect.isfunction(self.test):
            try:
                inspect.signature(self.test).bind(*[None] * reads)
            except TypeError:
                raise ConfigError(f"must take one argument for each read, which makes {reads}") from None

    def holds(self, values: Mapping[str, Any], arguments: Mapping[str, Any]) -> bool:
        """`values` are by the name of the read. An expression sees a single one without its name."""
        try:
            if callable(self.test):
                verdict = self.test(*map(_known, values.values()))
                return bool(verdict) and not hasattr(verdict, "__await__")
            root = next(iter(values.values())) if len(values) == 1 else dict(values)
            return _evaluate(self._expression.parsed, _reading(plain(root)), arguments) is True
        except _NotKnown:
            return False
        except Exception as error:
            warn("The condition %s raised %s, so it is not met.", self.text, type(error).__name__)
            return False


def _evaluate(tree: Any, root: Any, arguments: Mapping[str, Any]) -> Any:
    from jmespath.visitor import TreeInterpreter

    class Strict(TreeInterpreter):
        def visit(self, node: Any, *context: Any) -> Any:
            if node["type"] == "function_expression" and node["value"] == "argument":
                return _reading(plain(arguments.get(self.visit(node["children"][0], *context))))
            value = super().visit(node, *context)
            return value if node["type"] == "literal" else _reading(value)

    return Strict().visit(tree, root)


def _reading(value: Any) -> Any:
    if value is None or (isinstance(value, str) and value.strip().lower() in _NO_READING):
        raise _NotKnown
    return value


def _known(value: Any) -> Any:
    if isinstance(_reading(value), Mapping):
        return _KnownFields(value)
    if type(value) in (list, tuple):
        return type(value)(map(_known, value))
    return value if field_names(type(value)) is None else _KnownAttributes(value)


class _KnownFields(dict[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return _known(super().get(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key]

    def values(self) -> Any:
        return [self[key] for key in self]

    def items(self) -> Any:
        return [(key, self[key]) for key in self]


class _KnownAttributes:
    def __init__(self, record: object) -> None:
        self._record = record

    def __getattribute__(self, name: str) -> Any:
        record = object.__getattribute__(self, "_record")
        return type(record) if name == "__class__" else _known(getattr(record, name, None))

    def __eq__(self, other: object) -> bool:
        return bool(object.__getattribute__(self, "_record") == other)
