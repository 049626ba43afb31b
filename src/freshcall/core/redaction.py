"""`redact` and `keep`: cutting fields from a result before anyone, or any store, has it."""

from collections.abc import Iterable, Mapping
from typing import Any

from freshcall.core import classes
from freshcall.core.errors import ConfigError
from freshcall.core.packing import is_immutable
from freshcall.core.plain import as_text, parsed

Paths = dict[str, "Paths | None"]
"""Field names, each with the paths below it, or None where the path ends."""


class Redaction:
    """A bare name in `redact` is cut at any depth. Dotted paths start at the top and see through lists."""

    def __init__(self, redact: Iterable[str], keep: Iterable[str] | None) -> None:
        self._anywhere = {path for path in redact if "." not in path}
        self._redact = _tree(redact)
        self._keep = None if keep is None else _tree(keep)

    def __call__(self, value: Any) -> Any:
        """A cut copy. The origin may still hold the original, so that is left alone."""
        return self._cut(value, self._redact, self._keep)

    def _cut(self, value: Any, redact: Paths, keep: Paths | None) -> Any:
        kind = type(value)
        if isinstance(value, str):
            data = parsed(value)
            cut = value if data is value else self._cut(data, redact, keep)
            return value if cut == data else as_text(cut)
        if is_immutable(kind):
            return value
        if isinstance(value, Mapping):
            return self._fields(value, redact, keep)
        names = classes.field_names(kind)
        if names is not None and isinstance(value, tuple):
            left = self._fields(dict(zip(names, value, strict=True)), redact, keep)
            return tuple.__new__(kind, map(left.get, names))
        if names is not None:
            return self._record(value, redact, keep)
        if kind in (list, tuple, set, frozenset):
            return kind(self._cut(item, redact, keep) for item in value)
        raise ConfigError(
            f"redact and keep cannot see inside a {kind.__name__}, so the result is withheld; "
            "return plain data, a dataclass or a model"
        )

    def _fields(self, fields: Mapping[Any, Any], redact: Paths, keep: Paths | None) -> dict[Any, Any]:
        left = {}
        for key, value in fields.items():
            name = key if isinstance(key, str) else str(key)
            below = redact.get(name, {})
            if name in self._anywhere or below is None or (keep is not None and name not in keep):
                continue
            left[key] = self._cut(value, below, keep and keep[name])
        return left

    def _record(self, record: object, redact: Paths, keep: Paths | None) -> Any:
        """A typed record keeps its type, so a cut field is None."""

        def blanked(fields: Mapping[str, Any]) -> dict[str, Any]:
            return dict.fromkeys(fields) | self._fields(fields, redact, keep)

        state = classes.state_of(record)
        state |= blanked({name: part for name, part in state.items() if not name.startswith("__")})
        state |= {
            name: blanked(part) for name, part in state.items() if name[:2] == "__" and type(part) is dict
        }
        return classes.restore(type(record), state)


def _tree(paths: Iterable[str]) -> Paths:
    root: Paths = {}
    # Longest first, so that a path which ends higher up replaces those below it.
    for path in sorted(paths, key=len, reverse=True):
        *parents, last = path.replace("[*]", "").strip(".").split(".")
        node = root
        for parent in parents:
            node[parent] = node = node.get(parent) or {}
        node[last] = None
    return root
