"""Updates and batches as the scripts take them, and their replies as the engine takes them."""

import math
import struct
from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.msgpack import Decoder, encode

from freshcall.core.errors import StoreDown
from freshcall.engine.ports import MOST_STAMPS, Batch, Changes, Entry, Hold, Row, Update

T = TypeVar("T")

_Hold = tuple[str, str, str, float, Literal["timed", "standing"], int, float]
_CHANGES = Decoder(tuple[str, int, int, int, list[str], list[_Hold], list[tuple[str, int]]])
_ROW = Decoder(tuple[str, str, tuple[str, ...], str, float, float])
_SIGN = 1 << 63
_ALL_BITS = (1 << 64) - 1


def plan(update: Update | None, batch: Batch) -> list[bytes]:
    """Bodies travel apart, because Lua's MessagePack has no bytes. False stands for None there."""
    stamping = update and (
        _spaced(islice(set(update.stamp), MOST_STAMPS + 1)),  # this many outdate all; more only stall Redis
        update.cause,
        [(hold.id, _spaced(hold.marks), hold.cause, hold.seconds, hold.kind) for hold in update.holds],
        update.release,
    )
    expect = {key: False if revision is None else revision for key, revision in batch.expect.items()}
    rows = [
        (
            row.key,
            row.revision,
            row.labels,
            sortable(row.at),
            math.inf if row.lifetime is None else row.lifetime,
        )
        for row in batch.put
    ]
    return [encode((stamping or False, expect, batch.delete, rows)), *[row.body for row in batch.put]]


def changes_in(reply: bytes) -> Changes:
    epoch, clock, floor, after, stamped, held, released = _decoded(_CHANGES, reply)
    changes = Changes(epoch, clock, floor, after, [], [], dict(released))
    try:
        if stamped:
            latest = {}  # they come oldest first, and a mark once for each cause
            for member, score in zip(stamped[::2], stamped[1::2], strict=True):
                mark, _, cause = member.partition(" ")
                latest[mark] = int(mark), int(float(score)), cause
            changes.stamps = list(latest.values())
        for name, marks, cause, seconds, kind, placed, _ in held:
            changes.holds.append(Hold(name, tuple(map(int, marks.split())), cause, seconds, kind, placed))
    except ValueError:
        raise StoreDown("the stamp record in Redis is damaged") from None
    return changes


def row_in(reply: Any) -> Row:
    key, revision, labels, at, lifetime, age = _decoded(_ROW, reply[0])
    return Row(
        key, reply[1], revision, labels, _unsorted(at), None if lifetime == math.inf else lifetime, age
    )


def entry_id(number: int) -> bytes:
    return number.to_bytes(8, signed=True)


def entry_in(reply: bytes) -> Entry:
    return Entry(int.from_bytes(reply[:8], signed=True), reply[8:])


def milliseconds(seconds: float) -> int:
    return max(math.ceil(seconds * 1000), 1)


def sortable(number: float) -> str:
    """Sixteen characters that sort as the numbers do."""
    bits = int.from_bytes(struct.pack(">d", number + 0.0))
    return f"{bits ^ (_ALL_BITS if bits & _SIGN else _SIGN):016x}"


def _unsorted(text: str) -> float:
    bits = int(text, 16)
    return float(struct.unpack(">d", (bits ^ (_SIGN if bits & _SIGN else _ALL_BITS)).to_bytes(8))[0])


def _spaced(marks: Iterable[int]) -> str:
    return " ".join(map(str, sorted(set(marks))))


def _decoded(decoder: "Decoder[T]", packed: bytes) -> T:
    try:
        return decoder.decode(packed)
    except (msgspec.DecodeError, UnicodeError):
        raise StoreDown("a record in Redis is damaged") from None
