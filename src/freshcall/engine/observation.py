"""What a read yields, as it is stored and as it is kept in memory."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from freshcall.core.outcomes import Outcome
from freshcall.core.packing import unpack
from freshcall.engine.ports import Entry


class Observation(Struct, frozen=True, array_like=True, gc=False):
    id: int
    """Random. Stamping it retires this observation alone."""
    epoch: str
    clock: int
    """From before the origin was asked, as is `observed_at`."""
    oldest: int
    """The earliest clock among it and the reads that it called."""
    marks: tuple[int, ...]
    """What it depends on."""
    observed_at: float
    expires_at: float
    packed: bytes | None = None
    """The value. None where this only notes an outage."""
    outcome: Outcome = Outcome.SUCCESS
    seconds: float = 0.0
    """How long the origin took."""
    uses: dict[str, str] | None = None
    """The identity of each read that it called."""
    outage: Outcome | None = None
    outage_until: float = 0.0

    def entry(self) -> Entry:
        body = msgspec.msgpack.encode(self)
        return Entry(self.id, body + crc32(body).to_bytes(4, "little"))


_INTACT = crc32(bytes(4))
"""The CRC of any bytes that end in their own CRC."""

_decode = msgspec.msgpack.Decoder(Observation).decode


def observation_in(entry: Entry) -> Observation | None:
    """None for damaged bytes, or those of a release with another layout."""
    try:
        return _decode(memoryview(entry.body)[:-4]) if crc32(entry.body) == _INTACT else None
    except (msgspec.DecodeError, UnicodeError, TypeError):
        return None


class Kept:
    """An observation in the memory tier."""

    __slots__ = ("copy", "is_private", "observation", "renderings", "times", "uses", "watched", "weight")

    def __init__(self, observation: Observation, key_mark: int, is_private: bool = False) -> None:
        self.observation = observation
        self.watched = (*observation.marks, observation.id, key_mark)
        self.is_private = is_private
        """Whether it must stay in this process."""
        self.copy: Callable[[], Any] = partial(unpack, observation.packed or b"")
        self.times: tuple[datetime, datetime] | None = None
        """When it was observed and when it expires, once a `Result` has needed them."""
        self.uses = 0
        self.weight = 0
        self.renderings: dict[object, bytes] | None = None
