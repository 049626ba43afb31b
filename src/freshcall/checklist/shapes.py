"""The field names in a tool's arguments or result, as nested dicts. Lists are seen through."""

import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from freshcall.core.classes import field_names
from freshcall.telemetry.recorded import Recorded

Shape = dict[str, Any]

_DEEPEST = 12
_MOST_STEPS = 20_000
"""For one shape. Definitions that refer to each other can spell out far more paths than they have bytes."""
_RECORDED_LINES = 10_000

Parts = Callable[[Any], Iterable[tuple[str | None, Any]]]
"""What is inside something: each part with its field's name, or with None if it is on the same level."""


def of_schema(schema: Any) -> Shape:
    def parts(node: Any) -> Iterator[tuple[str | None, Any]]:
        if isinstance(node, list):
            yield from ((None, each) for each in node)
        elif isinstance(node, dict):
            if isinstance(properties := node.get("properties"), dict):
                yield from properties.items()
            nested = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
            yield from ((None, node[keyword]) for keyword in nested if keyword in node)
            if isinstance(reference := node.get("$ref"), str):
                target = schema
                for step in reference.split("/")[1:]:
                    target = target.get(step) if isinstance(target, dict) else None
                yield None, target

    return _shape(schema, parts)


def of_type(hint: Any) -> Shape:
    def parts(kind: Any) -> Iterator[tuple[str | None, Any]]:
        yield from ((None, argument) for argument in typing.get_args(kind))
        if isinstance(kind, type):
            hints = type_hints(kind)
            names = hints if typing.is_typeddict(kind) else field_names(kind) or ()
            yield from ((name, hints.get(name)) for name in names)

    return _shape(hint, parts)


def of_recording(path: Path) -> dict[str, Shape]:
    """Of each tool's results, from the start of a recording. Most tools describe theirs nowhere else."""
    results: dict[str, list[Any]] = {}
    with path.open("rb") as file:
        for line in islice(file, _RECORDED_LINES):
            try:
                call = msgspec.json.decode(line, type=Recorded)
            except (ValueError, RecursionError, msgspec.DecodeError):
                continue
            results.setdefault(call.tool, []).append(call.result)

    def parts(value: Any) -> Iterable[tuple[str | None, Any]]:
        if isinstance(value, dict):
            return value.items()
        return [(None, each) for each in value] if isinstance(value, list) else ()

    return {tool: _shape(values, parts) for tool, values in results.items()}


def type_hints(annotated: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(annotated)
    except Exception:  # a name that only type checkers can see
        return dict(getattr(annotated, "__annotations__", {}))


def paths(shape: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for name, below in shape.items():
        yield (name,)
        yield from ((name, *path) for path in paths(below))


def _shape(root: Any, parts: Parts) -> Shape:
    """Breadth first, so that the limits leave out only what is deepest."""
    shape: Shape = {}
    queue: list[tuple[Any, Shape, tuple[int, ...]]] = [(root, shape, ())]
    for node, into, above in queue:
        if len(queue) < _MOST_STEPS and len(above) < _DEEPEST and id(node) not in above:
            for name, part in parts(node):
                queue.append((part, into if name is None else into.setdefault(name, {}), (*above, id(node))))
    return shape
