"""`redact` and `keep`: cutting fields from a result before anyone, or any store, has it."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from freshcall.core import classes
from freshcall.core.errors import ConfigError
from freshcall.core.packing import is_immutable

Paths = dict[str, "Paths | None"]
"""Field names, each with the paths below it, or None where the path ends."""


class Redaction:
    """A bare name in `redact` is cut at any depth. Dotted paths start at the top and see through lists."""

    def __init__(self, redact: Collection[str], keep: Collection[str] | None) -> None:
        self._anywhere = {path for path in redact if "." not in path}
        self._redact = _tree(redact)
        self._keep = None if keep is None else _tree(keep)
        self._named = {step for path in (*redact, *(keep or ())) for step in _steps(path)}
        last_steps = "|".join(re.escape(_steps(path)[-1]) for path in redact)
        self._as_key = re.compile(rf"""["']({last_steps})\\*["']\s*:""") if last_steps else None

    def __call__(self, value: Any) -> Any:
        """A cut copy. The origin may still hold the original, so that is left alone."""
        is_text = isinstance(value, str | bytes)
        if is_text and self._as_key and self._as_key.search(str(value)) and _json_in(value) is None:
            raise _withheld("text that names such a field but is not one JSON document")
        return self._cut(value, self._redact, self._keep)

    def _cut(self, value: Any, redact: Paths, keep: Paths | None) -> Any:
        kind = type(value)
        if isinstance(value, str | bytes):
            if (data := _json_in(value)) is None or (cut := self._cut(data, redact, keep)) == data:
                return value
            text = json.dumps(cut, ensure_ascii=False, separators=(",", ":"))
            return text if isinstance(value, str) else text.encode(errors="surrogatepass")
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
        raise _withheld(f"a {kind.__name__}")

    def _fields(
        self, fields: Mapping[Any, Any], redact: Paths, keep: Paths | None, aliases: Mapping[str, str] = {}
    ) -> dict[Any, Any]:
        left = {}
        for key, value in fields.items():
            name = aliases.get(key, key) if isinstance(key, str) else str(key)
            below = redact.get(name, {})
            if name in self._anywhere or below is None or (keep is not None and name not in keep):
                continue
            left[key] = self._cut(value, below, keep and keep[name])
        return left

    def _record(self, record: object, redact: Paths, keep: Paths | None) -> Any:
        """A typed record keeps its type, so a cut field is None."""
        aliases = {
            name: alias
            for name, alias in _aliases(type(record))
            if alias in self._named and name not in self._named
        }

        def blanked(fields: Mapping[str, Any]) -> dict[str, Any]:
            return dict.fromkeys(fields) | self._fields(fields, redact, keep, aliases)

        state = classes.state_of(record)
        state |= blanked({name: part for name, part in state.items() if not name.startswith("__")})
        state |= {
            name: blanked(part) for name, part in state.items() if name[:2] == "__" and type(part) is dict
        }
        return classes.restore(type(record), state)


def _withheld(what: str) -> ConfigError:
    return ConfigError(
        f"redact and keep cannot see inside {what}, so the result is withheld; "
        "return plain data, a dataclass or a model"
    )


def _json_in(text: str | bytes) -> Any:
    """With Python's own parser, which also takes the NaN that Python's own writer gives."""
    document = text.lstrip("\ufeff") if isinstance(text, str) else text.removeprefix(b"\xef\xbb\xbf")
    if document.lstrip()[:1] not in ("{", "[", b"{", b"["):
        return None
    try:
        return json.loads(document, strict=False)
    except (ValueError, RecursionError):
        return None


@classes.once_a_class
def _aliases(kind: Any) -> list[tuple[str, str]]:
    """The other names of a model's fields, which are the ones that its JSON shows."""
    pairs = list(
        zip(
            getattr(kind, "__struct_fields__", ()), getattr(kind, "__struct_encode_fields__", ()), strict=True
        )
    )
    for name, field in getattr(kind, "__pydantic_fields__", {}).items():
        pairs += [(name, field.alias), (name, field.serialization_alias)]
    return pairs


def _steps(path: str) -> list[str]:
    return path.replace("[*]", "").strip(".").split(".")


def _tree(paths: Iterable[str]) -> Paths:
    root: Paths = {}
    # Longest first, so that a path which ends higher up replaces those below it.
    for path in sorted(paths, key=len, reverse=True):
        *parents, last = _steps(path)
        node = root
        for parent in parents:
            node[parent] = node = node.get(parent) or {}
        node[last] = None
    return root
