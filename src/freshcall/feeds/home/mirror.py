"""The local copy of the entities, kept from the events of `subscribe_entities`. No I/O."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from freshcall.feeds.protocol import Disconnected

NO_READING = ("unknown", "unavailable")

_CREDENTIALS = ("access_token", "entity_picture", "entity_picture_local")
"""Cameras and media players put a token in these, which opens their pictures to anyone."""


class State(Struct, frozen=True):
    state: str
    attributes: dict[str, Any]
    changed_at: float
    """When `state` last changed."""
    updated_at: float

    @property
    def is_known(self) -> bool:
        return self.state not in NO_READING

    def shown(self) -> dict[str, Any]:
        attributes = msgspec.to_builtins(self.attributes)  # a copy, which the caller may change
        return {"state": self.state, "attributes": attributes, "last_changed": iso(self.changed_at)}


class Transition(NamedTuple):
    """None stands for an entity that does not exist."""

    entity: str
    old: State | None
    new: State | None


class _Fields(Struct):
    state: str | None = field(name="s", default=None)
    attributes: dict[str, Any] = field(name="a", default_factory=dict)
    changed_at: float | None = field(name="lc", default=None)
    updated_at: float | None = field(name="lu", default=None)


class _Dropped(Struct):
    attributes: list[str] = field(name="a", default_factory=list)


class _Diff(Struct):
    plus: _Fields = field(name="+", default_factory=_Fields)
    minus: _Dropped = field(name="-", default_factory=_Dropped)


class _Event(Struct, forbid_unknown_fields=True):
    added: dict[str, _Fields] = field(name="a", default_factory=dict)
    changed: dict[str, _Diff] = field(name="c", default_factory=dict)
    removed: list[str] = field(name="r", default_factory=list)


class Mirror:
    """One thread applies events. States are replaced whole, so any thread may read them.

    An event that cannot be applied raises `Disconnected`: only a new snapshot can tell what is true then.
    """

    def __init__(self, is_visible: Callable[[str], bool]) -> None:
        self.states: dict[str, State] = {}
        self._is_visible = is_visible

    def apply(self, raw: Any) -> Iterator[Transition]:
        try:
            event = msgspec.convert(raw, _Event)
        except msgspec.ValidationError:
            raise Disconnected("an event was malformed") from None
        for entity, fields in event.added.items():
            if self._is_visible(entity):
                yield self._put(entity, fields, None, [])
        for entity, diff in event.changed.items():
            if entity in self.states or self._is_visible(entity):
                yield self._put(entity, diff.plus, self.states.get(entity), diff.minus.attributes)
        for entity in event.removed:
            if old := self.states.pop(entity, None):
                yield Transition(entity, old, None)

    def _put(self, entity: str, fields: _Fields, base: State | None, dropped: list[str]) -> Transition:
        state = base.state if base and fields.state is None else fields.state
        changed_at = base.changed_at if base and fields.changed_at is None else fields.changed_at
        if state is None or changed_at is None:
            raise Disconnected("an event was incomplete")
        updated_at = fields.updated_at or fields.changed_at or (base.updated_at if base else changed_at)
        if (old := self.states.get(entity)) and updated_at < old.updated_at:
            raise Disconnected("an event was older than the state before it")
        attributes = (base.attributes if base else {}) | fields.attributes
        for name in (*dropped, *_CREDENTIALS):
            attributes.pop(name, None)
        self.states[entity] = new = State(state, attributes, changed_at, updated_at)
        return Transition(entity, old, new)


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
