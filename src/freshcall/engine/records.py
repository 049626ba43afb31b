"""How operations are laid out as ledger rows.

Keys and labels are hashed without the secret, so that changing the secret loses no operation.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from freshcall.core.errors import StoreDown
from freshcall.core.hashing import fingerprint, random_token, spelled_out
from freshcall.core.operation import PENDING, UNSETTLED, Operation, State
from freshcall.engine.link import Link
from freshcall.engine.ports import Row
from freshcall.engine.steps import Flow

T = TypeVar("T")

ABANDONED_AFTER = 10.0
"""Seconds without a pulse before a running operation counts as unknown."""
TWIN_WINDOW = 600.0
"""Seconds for which an unknown outcome blocks the same write under other IDs."""


class Pulse(Struct, frozen=True):
    """Renewed while an operation runs, and kept for `TWIN_WINDOW` if it ends unknown."""

    operation_key: str
    beating: bool = True


class Record(Struct, frozen=True):
    """An operation as it was read."""

    key: str
    revision: str
    operation: Operation
    silent_for: float = math.inf
    """Seconds since the process that runs its function was last heard from."""

    @property
    def is_alive(self) -> bool:
        return self.silent_for < ABANDONED_AFTER

    @property
    def state(self) -> State:
        abandoned = self.operation.state is State.RUNNING and not self.is_alive
        return State.UNKNOWN if abandoned else self.operation.state


class Records:
    def __init__(self, link: Link, retention: float) -> None:
        self.link = link
        self.retention = retention

    def name(self, kind: str, *parts: str) -> str:
        """A key or a label."""
        return f"{kind}:{fingerprint(spelled_out(self.link.application, *parts))}"

    def key(self, tenant: str, user: str, operation_id: str) -> str:
        return self.name("op", tenant, user, operation_id)

    def owner_labels(self, tenant: str, user: str) -> tuple[str, ...]:
        """For any row about a user, so that erasing the user finds it."""
        return (self.name("about", user, tenant), self.name("about", user))

    def twin_label(self, kind: str, operation: Operation) -> str:
        return self.name(kind, operation.tenant, operation.user, operation.digest)

    def row(self, operation: Operation, key: str | None = None) -> Row:
        """Without a key it is an audit record alone, and takes up no operation ID."""
        labels = [self.name("all"), self.name("id", operation.id), self.name("state", operation.state)]
        if not operation.erased:
            labels += [self.name("tool", operation.tool), self.name("tenant", operation.tenant)]
            labels.append(self.name("by", operation.user))
            labels += self.owner_labels(operation.tenant, operation.user)
        if key and operation.state in PENDING and operation.id_from == "gateway":
            labels.append(self.twin_label("pending", operation))
        lifetime = operation.updated_at + self.retention - self.link.clock.wall()
        return Row(
            key or f"op:{random_token(16)}",
            encode(operation),
            random_token(),
            tuple(labels),
            operation.created_at,
            None if operation.state in UNSETTLED else max(lifetime, 1.0),
        )

    def pulse(self, key: str, operation: Operation, beating: bool = True) -> Row:
        labels = (self.twin_label("twin", operation),)
        return Row(pulse_key(key), encode(Pulse(key, beating)), random_token(), labels, lifetime=TWIN_WINDOW)

    def read(self, keys: Sequence[str]) -> Flow[list[Row | None]]:
        return (yield from self.link.ask(self.link.store.read, keys)) if keys else []

    def search(self, label: str, limit: int, before: tuple[float, str] | None = None) -> Flow[list[Row]]:
        return (yield from self.link.ask(self.link.store.search, label, before, limit))

    def get(self, keys: Sequence[str]) -> Flow[list[Record | None]]:
        rows = yield from self.read([*keys, *map(pulse_key, keys)])
        return [
            record_in(row, pulse) if row else None
            for row, pulse in zip(rows, rows[len(keys) :], strict=False)
        ]


def pulse_key(key: str) -> str:
    return f"pulse:{key}"


def record_in(row: Row, pulse: Row | None) -> Record:
    silent_for = pulse.age if pulse and decode(pulse, Pulse).beating else math.inf
    return Record(row.key, row.revision, decode(row, Operation), silent_for)


encode = msgspec.msgpack.Encoder().encode


def decode(row: Row, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(row.body, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        raise StoreDown("a ledger record is damaged") from None
