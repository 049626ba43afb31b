"""A control's `require` table, as the expression that a write's policy takes."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from freshcall.core.errors import ConfigError


def expression_for(table: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    """The expression, and the entities and attributes that it reads."""
    required = dict(_flattened(table))
    return " && ".join(_test(*each) for each in required.items()) or None, list(required)


def as_reading(text: str) -> tuple[str, str | None]:
    """`climate.room`, or `climate.room.fan_mode` for an attribute."""
    if not (match := re.fullmatch(r"([a-z0-9_]+\.[a-z0-9_]+)(?:\.(.+))?", text.strip())):
        raise ConfigError(f"{text!r} is not one entity; write 'climate.room' or 'climate.room.fan_mode'")
    return match[1], match[2]


def _flattened(table: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `binary_sensor.window` as two tables."""
    for key, value in table.items():
        yield from (
            _flattened(value, f"{above}{key}.") if isinstance(value, Mapping) else [(above + key, value)]
        )


def _test(reading: str, wanted: Any) -> str:
    entity, attribute = as_reading(reading)
    choices = wanted if isinstance(wanted, list) else [wanted]
    kinds = (str, int, float, bool) if attribute else (str,)
    if not choices or not all(isinstance(choice, kinds) for choice in choices):
        raise ConfigError(f'require: {reading}: expected text in quotes, such as "off", or a list of them')
    if entity.startswith("binary_sensor.") and not attribute and not {"on", "off"}.issuperset(choices):
        raise ConfigError(
            f'require: {entity}: a binary sensor is "on" (open, detected) or "off" (closed, clear)'
        )
    path = f'entities."{entity}".' + (f"attributes.{json.dumps(attribute)}" if attribute else "state")
    literals = [json.dumps(choice, ensure_ascii=False).replace("`", r"\`") for choice in choices]
    tests = " || ".join(f"{path} == `{literal}`" for literal in literals)
    return tests if len(choices) == 1 else f"({tests})"
