"""`redact` and `keep`: cutting fields from a result before anyone, or any store, has it."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from freshcall.core import classes
from freshcall.core.errors import ConfigError
from freshcall.core.packing import is_immutable

Paths = dict[str, "Paths | None"]
"""Field names, each with the paths below it, or None where the path ends."""

_WITHHELD = "[withheld: this text has fields to cut, but is not JSON]"
_ANY_KEY = re.compile(r"""["']\w+\\*["']\s*:""")
_WHOLE_LIST = re.compile(r"""\A\ufeff?\s*+(?=\[\s*[\["{])""")
_OBJECT = re.compile(r'(?=\{\s*")')
# Python's own parser takes the NaN that Python's own writer gives. Numbers stay as they were written.
_decode_at = json.JSONDecoder(parse_float=msgspec.Raw, parse_constant=msgspec.Raw, strict=False).raw_decode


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
        if (cut := self._cut(value, self._redact, self._keep)) is _WITHHELD:
            raise _withheld("text that has fields but is not JSON")
        return cut

    def _cut(self, value: Any, redact: Paths, keep: Paths | None) -> Any:
        kind = type(value)
        if isinstance(value, str):
            return self._text(value, redact, keep)
        if isinstance(value, bytes):
            cut = self._text(value.decode(errors="surrogateescape"), redact, keep)
            return cut if cut is _WITHHELD else cut.encode(errors="surrogateescape")
        if is_immutable(kind) or kind is msgspec.Raw:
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

    def _text(self, text: str, redact: Paths, keep: Paths | None) -> str:
        if "{" not in text and ":" not in text:
            return text
        uncuttable, parts = self._as_key if keep is None else _ANY_KEY, []
        for piece, data in _pieces(text):
            if data is None and uncuttable and uncuttable.search(piece):
                return _WITHHELD
            is_whole = data is None or (cut := self._cut(data, redact, keep)) == data
            try:
                parts.append(piece if is_whole else msgspec.json.encode(cut).decode())
            except UnicodeError:
                return _WITHHELD
        return text if (joined := "".join(parts)) == text else joined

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


def _pieces(text: str) -> Iterator[tuple[str, Any]]:
    """Text in order, each piece with the JSON that it holds, or else None."""
    done = 0
    with suppress(ValueError, RecursionError):  # whatever follows is plain text
        while found := _WHOLE_LIST.match(text, done) or _OBJECT.search(text, done):
            data, end = _decode_at(text, found.end())
            yield text[done : found.end()], None
            yield text[found.end() : end], data
            done = end
    yield text[done:], None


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
