"""Tag templates, such as `order:{order_id}` and `sku:{result.items[*].sku}`.

Whatever cannot be filled in widens to the family (`order:*`), because outdating too much is safe.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from enum import Enum
from itertools import product
from math import prod
from typing import Any

from freshcall.core.errors import ConfigError

EVERY_TAG = "*"
MOST_TAGS = 256
"""A template that would give more than this widens."""

_PLACEHOLDER = r"\{([^{}]*)\}"
_PATH = r"[\w-]+(?:\.[\w-]+|\[(?:\*|\d{1,9})\])*"
_IDLE_ZEROS = r"(?<![0-9])0+(?=[0-9])|(?<=[0-9])(?:\.0+)+$"
_STEP = r"[\w-]+|\*"

Path = tuple[str, ...]


def normal(tag: str) -> str:
    """`family:member` or `family:*`, trimmed and case-folded; `*` where even the family is open."""
    if not tag.isascii():
        import unicodedata

        tag = unicodedata.normalize("NFKC", tag)  # macOS and Windows spell an accent differently
    family, _, member = (part.strip() for part in tag.casefold().partition(":"))
    if "0" in member:  # an origin that parses a number takes "007", "7.0" and 7 as one
        member = re.sub(_IDLE_ZEROS, "", member)
    if "*" in family or not family:
        return EVERY_TAG
    return f"{family}:*" if "*" in member or not member else f"{family}:{member}"


class Template:
    def __init__(self, text: str) -> None:
        self.text = text
        parts = re.split(_PLACEHOLDER, text)
        self._literals, placeholders = parts[::2], [part.strip() for part in parts[1::2]]
        if not text.strip() or any("{" in part or "}" in part for part in self._literals):
            raise ConfigError(f"{text!r} is not a tag; write one like 'order:{{order_id}}'")
        for placeholder in placeholders:
            if not re.fullmatch(_PATH, placeholder):
                raise ConfigError(
                    f"{{{placeholder}}} in {text!r} is not a path; "
                    "write one like {order_id}, {items[*].sku} or {result.user_id}"
                )
        self.paths: list[Path] = [tuple(re.findall(_STEP, placeholder)) for placeholder in placeholders]
        self.needs_result = any(path[0] == "result" for path in self.paths)

    def __repr__(self) -> str:
        return f"Template({self.text!r})"

    def fill(self, roots: Mapping[str, Any]) -> set[str]:
        """The tags for these arguments, with `caller` and, once it is known, `result` among them."""
        choices = [set(map(_spelled, follow(roots, path))) for path in self.paths]
        if prod(map(len, choices)) > MOST_TAGS:
            choices = [texts if len(texts) == 1 else {"*"} for texts in choices]
        return {
            normal(
                "".join(literal + text for literal, text in zip(self._literals, (*texts, ""), strict=True))
            )
            for texts in product(*choices)
        }


def fill_all(
    templates: Iterable[Template], roots: Mapping[str, Any], needing_result: bool | None = None
) -> set[str]:
    """The tags of all templates, or of just those that do, or do not, need the result."""
    chosen = [template for template in templates if needing_result in (None, template.needs_result)]
    return {tag for template in chosen for tag in template.fill(roots)}


def follow(root: Any, path: Path) -> list[Any]:
    """Every value at a path, with None for each dead end. A list at the end counts as its items."""
    values = [root]
    for step in path:
        values = [found for value in values for found in _step(value, step)]
    return [item for value in values for item in (_step(value, "*") if _is_list(value) else [value])]


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset)


def _step(value: Any, step: str) -> Iterable[Any]:
    if step == "*":
        items = value.values() if isinstance(value, Mapping) else value if _is_list(value) else ()
        return items or [None]
    if isinstance(value, Mapping):
        return [value.get(step)]
    if step.isdecimal():
        return value[int(step) :][:1] or [None] if isinstance(value, list | tuple) else [None]
    try:
        return [getattr(value, step)]
    except Exception:  # a property can raise anything, and the write may have run by now
        return [None]


def _spelled(value: Any) -> str:
    """One spelling for what an origin would take as one identifier."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and value.bit_length() > 1000:
        return "*"
    if isinstance(value, str | int | float) or type(value) is date or type(value).__name__ == "UUID":
        return str(value).strip() or "*"
    return "*"
