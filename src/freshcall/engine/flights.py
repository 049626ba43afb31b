"""One fetch per key: the fetches in flight in this process, and their claims in the store."""

from threading import Lock, get_ident

from freshcall.engine.call import Key
from freshcall.engine.ports import Claim, Cursor
from freshcall.engine.steps import Signal

CLAIM_SECONDS = 3.0
"""A claim is renewed while its fetch runs, so this is how long a crash delays the others."""
LONGEST_JOIN = 60.0
UNSHARED = object()
"""A flight's value when its result cannot be handed on, so that waiting again would be useless."""


class Flight:
    def __init__(self) -> None:
        self.thread = get_ident()
        self.landed = Signal()
        """Its value is the `Kept` result, `UNSHARED`, or None after a failure."""
        self.cursor: Cursor | None = None
        """Where the stamps were when the origin was asked."""
        self.claimed: tuple[str, int | None, Claim] | None = None
        """The arguments of the `look` that took its claim."""


class Flights:
    def __init__(self) -> None:
        self._flights: dict[Key, Flight] = {}
        self._lock = Lock()

    def lead(self, key: Key, flight: Flight, instead_of: Flight | None = None) -> Flight:
        """Make `flight` the one to join, unless another is ahead of it. Returns whichever that is."""
        with self._lock:
            if self._flights.get(key) in (None, instead_of):
                self._flights[key] = flight
            return self._flights[key]

    def land(self, key: Key, flight: Flight, value: object) -> None:
        with self._lock:
            if self._flights.get(key) is flight:
                del self._flights[key]
        flight.landed.set(value)

    def all(self) -> list[Flight]:
        with self._lock:
            return list(self._flights.values())


def claim_at(cursor: Cursor, nonce: str) -> Claim:
    """The token says where the stamps were, so that others can tell whether to wait for it."""
    return Claim(f"{nonce}:{cursor.clock}:{cursor.epoch}", CLAIM_SECONDS)


def cursor_of(token: str) -> Cursor:
    _, clock, epoch = token.split(":", 2)
    return Cursor(epoch, int(clock))
