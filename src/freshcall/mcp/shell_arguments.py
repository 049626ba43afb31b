"""A tool's arguments from a command line, where everything is text."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from freshcall.core.errors import ConfigError
from freshcall.core.quantities import suggestion
from freshcall.mcp.wire import Json

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}


def arguments_for(schema: Json, whole: str | bytes | None, pairs: Sequence[str]) -> Json:
    """`whole` is a JSON object, and `pairs` are NAME=VALUE."""
    try:
        arguments = {} if whole is None else msgspec.json.decode(whole, type=Json)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ConfigError(f'--args: expected a JSON object, such as {{"id": 7}} ({error})') from None
    properties = schema.get("properties") or {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise ConfigError(f"--arg: write NAME=VALUE, not {pair!r}")
        if not pair.isascii() and pair.encode(errors="replace").decode() != pair:
            raise ConfigError(f"--arg {name!a}: is not text in the shell's encoding")
        if name in arguments:
            raise ConfigError(f"--arg {name}: is given twice; write a list as {name}='[1, 2]'")
        if name not in properties and properties and not schema.get("additionalProperties"):
            raise ConfigError(f"--arg {name}: the tool has no such argument; {suggestion(name, properties)}")
        arguments[name] = _typed(name, text, _types(properties.get(name), schema))
    return arguments


def _typed(name: str, text: str, types: set[str]) -> Any:
    """Text stays text wherever the schema allows it, so that an ID such as 007 or 1e3 is not changed."""
    if "string" in types:
        return text
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        value = msgspec.json.decode(text)
        if not types or any(type(value) in _PYTHON_TYPES.get(kind, ()) for kind in types):
            return value
    if not types:
        return text
    raise ConfigError(f"--arg {name}: expected JSON of type {' or '.join(sorted(types))}, not {text!r}")


def _types(described: Any, schema: Json, depth: int = 0) -> set[str]:
    if not isinstance(described, dict) or depth > 8:
        return set()
    if isinstance(reference := described.get("$ref"), str):
        definitions = schema.get("$defs") or schema.get("definitions") or {}
        return _types(definitions.get(reference.rpartition("/")[2]), schema, depth + 1)
    if named := described.get("type"):
        return {named} if isinstance(named, str) else set(named)
    if any(isinstance(choice, str) for choice in described.get("enum", ())):
        return {"string"}
    choices = [
        _types(choice, schema, depth + 1) for key in ("anyOf", "oneOf") for choice in described.get(key, ())
    ]
    return set().union(*choices) if all(choices) else set()
