"""What the engine needs of a store: entries, stamps and a ledger.

Stores hold no rules. They keep records, apply a commit whole or not at all, and report changes. Every
method is synchronous, safe across threads, quick to time out, and fails only with `StoreDown`.
`freshcall.testing.contract` tests all that is said here.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

MOST_STAMPS = 50_000
"""About as many as a store keeps. Past that it raises the floor."""


class Cursor(NamedTuple):
    """How far a process has followed the stamps."""

    epoch: str = ""
    clock: int = 0


class Hold(Struct, frozen=True):
    """Keeps its marks from passing the check. Putting it again under the same ID renews or replaces it.

    - `timed`: in force until `seconds` after it was last put; then its marks are stamped and it is dropped.
    - `dormant`: not in force, unless it goes unrenewed for `seconds`; then it turns `standing`.
    - `standing`: in force until it is released or replaced.

    A hold in force that is replaced by a dormant one has its marks stamped.
    """

    id: str
    marks: tuple[int, ...]
    cause: str
    seconds: float
    kind: Literal["timed", "dormant", "standing"] = "timed"
    placed: int = 0
    """Set by the store: its clock when the hold was first put as this kind."""


class Update(Struct, frozen=True):
    """A change to the stamp record. It takes the next clock value, unless all it does is renew holds."""

    stamp: tuple[int, ...] = ()
    cause: str = ""
    holds: tuple[Hold, ...] = ()
    release: tuple[str, ...] = ()
    durable: bool = True
    """False for stamps that a dormant hold makes good if the machine loses power."""


class Changes(Struct):
    """The stamp record at one instant, as far as it is news to a cursor."""

    epoch: str
    clock: int
    floor: int
    """Stamps up to this clock value may have been forgotten."""
    after: int
    """The cursor's clock; or `clock`, when the cursor is of another epoch."""
    stamps: list[tuple[int, int, str]]
    """Mark, clock and cause of each mark last stamped later than `after`."""
    holds: list[Hold]
    """All that are in force."""
    released: dict[str, int] = {}
    """For each hold that this commit released, its `placed`."""


class Claim(Struct, frozen=True):
    """A short-lived note that some process is fetching an entry."""

    token: str
    seconds: float


class Entry(Struct, frozen=True):
    id: int
    body: bytes


class Found(Struct):
    changes: Changes
    entry: Entry | None = None
    rival: str | None = None
    """The token of someone else's claim."""


class Row(Struct, frozen=True):
    """A ledger record."""

    key: str
    body: bytes
    revision: str
    labels: tuple[str, ...] = ()
    """No two alike."""
    at: float = 0.0
    """Its place in searches."""
    lifetime: float | None = None
    """Seconds from being put until it is gone; None for ever."""
    age: float = 0.0
    """Set by the store: seconds since it was put."""


class Batch(Struct, frozen=True):
    put: Sequence[Row] = ()
    delete: Sequence[str] = ()
    expect: Mapping[str, str | None] = {}
    """The revision that each key must have, or None for no row."""
    durable: bool = False
    """Whether it must survive a power cut. Stamps always must."""


class Entries(Protocol):
    """Cached results. Any may be lost at any time."""

    def look(self, cursor: Cursor, key: str, useless: int | None, claim: Claim | None) -> Found:
        """Catch up, and get the entry unless its ID is `useless`.

        With no entry to give, report a rival's claim; failing that, take or renew `claim`.
        """

    def peek(self, key: str) -> Entry | None:
        """The entry, if it can be had without waiting for a lock or a network. This never fails."""

    def put(self, key: str, entry: Entry | None, seconds: float, claim: str | None) -> int:
        """Keep the entry, if any, and drop the claim with this token. Returns how many were evicted."""

    def drop(self, prefix: str) -> None:
        """Delete, for good, the entries whose keys start so."""


class Stamps(Protocol):
    """The stamp record, which is kept or lost whole. A lost or rewound one starts a new, random epoch.

    A cursor of the same epoch that is ahead of the clock shows a rewind. Any dormant and standing holds
    that the store still has carry over into the new epoch, as standing.
    """

    def catch_up(self, cursor: Cursor) -> Changes: ...

    def is_at(self, epoch: str, clock: int) -> bool:
        """True only if the store can tell, without ever blocking, that there is no news."""

    def agree(self, name: str, value: str, replace: bool) -> str:
        """The durable setting of this name; `value` if there was none. Replacing starts a new epoch."""


class Ledger(Protocol):
    """Rows that are never evicted."""

    def commit(self, cursor: Cursor, update: Update | None, batch: Batch | None) -> Changes | None:
        """Apply both in one atomic step, or neither (None) if a revision is not as expected."""

    def read(self, keys: Sequence[str]) -> list[Row | None]: ...

    def search(self, label: str, before: tuple[float, str] | None, limit: int) -> list[Row]:
        """Rows with the label, by `(at, key)` from the highest down, starting below `before`."""

    def weakness(self) -> str | None:
        """Why rows may be evicted or lost at a restart, with the fix; None if they are safe."""


class Store(Entries, Stamps, Ledger, Protocol):
    blocks: bool
    """Whether calls can wait on a disk or network, and so must stay off an event loop."""
    is_shared: bool
    """Whether another gateway may follow its stamps, so that writers must wait out the lease."""
    is_remote: bool
    """Whether it is outside this machine's file permissions, and so may not hold the secret."""

    def count(self, amounts: Mapping[str, float]) -> None:
        """Add to named counters."""

    def counts(self) -> dict[str, float]: ...

    def sweep(self) -> None:
        """Free the space of some expired entries and rows."""

    def scrub(self) -> None:
        """Overwrite what is left on disk of deleted data, where that is possible."""

    def close(self) -> None:
        """Let go of connections. A later call opens them again."""
