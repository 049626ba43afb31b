"""The engine's one way to the store: it keeps the view current, and knows when the store is down."""

import math
from collections.abc import Callable, Collection
from threading import Lock, get_ident
from typing import Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.clock import Clock
from freshcall.core.errors import StoreDown, WrongStore
from freshcall.core.hashing import Hasher, fingerprint, random_token, spelled_out
from freshcall.core.log import warn
from freshcall.core.marks import EVERYTHING, Mark
from freshcall.engine.ports import Batch, Changes, Claim, Cursor, Found, Hold, Store, Update
from freshcall.engine.steps import Ask, Flow, Signal, Sleep, Wait
from freshcall.engine.view import LEASE, LEASE_WAIT, Objection, View

T = TypeVar("T")

_LONGEST_SHARED_WAIT = 1.0


class Holding(Struct, frozen=True):
    """A `Hold` whose marks are not hashed yet."""

    id: str
    marks: Collection[Mark]
    cause: str
    seconds: float
    kind: Literal["timed", "dormant", "standing"] = "timed"


class Change(Struct, frozen=True):
    """An `Update` whose marks are not hashed yet, with the ledger's part of the same commit."""

    stamp: Collection[Mark] = ()
    cause: str = ""
    holds: Collection[Holding] = ()
    release: Collection[str] = ()
    batch: Batch | None = None
    hashed: tuple[int, ...] = ()
    """More marks to stamp."""
    durable: bool = True


class Link:
    def __init__(self, application: str, store: Store, clock: Clock, secret: str | None) -> None:
        self.application = application
        self.store = store
        self.clock = clock
        self.view = View()
        self.down = False
        """While true, reads leave the store alone. Only `Debts.recover` clears it."""
        self.hasher = Hasher(secret or random_token(32), application)
        self._secret_is_given = secret is not None
        self._standing: tuple[Hold, ...] = ()
        self._catching_up = (-math.inf, 0, Signal())
        """The latest catch-up for a read: when it was asked for, on which thread, and its end."""
        self.lock = Lock()

    def forget_parent(self) -> None:
        self.lock, self._catching_up = Lock(), (-math.inf, 0, Signal())

    def is_current(self, monotonic: float, wall: float) -> bool:
        """Whether the view may decide a call that began at these times."""
        view = self.view
        if self.down:
            return False
        if monotonic < view.monotonic_until and wall < view.wall_until:
            return True
        if self.store.is_at(view.epoch, view.clock):
            view.lease_from(monotonic, wall)
            return True
        return False

    def ask(self, method: Callable[..., T], *arguments: Any) -> Flow[T]:
        try:
            answer: T = yield Ask(method, arguments)
        except StoreDown as error:
            self.mark_down(error)
            raise
        return answer

    def mark_down(self, error: StoreDown) -> None:
        if not self.down:
            warn("The store is down, so reads go to the origin until it is back: %s", error)
        self.down = True

    def catch_up(self, since: int | None = None) -> Flow[None]:
        """With `since`, also fetch the stamps back to that clock value."""
        asked = self._now()
        yield from self._absorb((yield from self.ask(self.store.catch_up, self._cursor(since))), asked)

    def catch_up_unless_down(self) -> Flow[None]:
        """For reads, which never wait for a store that is known to be down."""
        if self.down:
            raise StoreDown("it has not come back yet")
        yield from self.catch_up()

    def be_current(self, monotonic: float, wall: float) -> Flow[None]:
        """For a read that began at these times. A crowd that finds the lease over shares one round trip."""
        asked, thread, ended = self._catching_up
        is_under_way = monotonic < asked + LEASE and not (ended.is_set or self.down)
        if is_under_way and not self.is_current(monotonic, wall):
            yield Wait(ended, _LONGEST_SHARED_WAIT, thread)
        if self.is_current(monotonic, wall):
            return
        self._catching_up = (self.clock.monotonic(), get_ident(), ended := Signal())
        try:
            yield from self.catch_up_unless_down()
        finally:
            ended.set()

    def look(self, key: str, useless: int | None, claim: Claim | None) -> Flow[Found]:
        asked = self._now()
        found = yield from self.ask(self.store.look, self._cursor(), key, useless, claim)
        yield from self._absorb(found.changes, asked)
        return found

    def check(self, epoch: str, since: int, marks: tuple[int, ...]) -> Flow[Objection | None]:
        """The view's answer, after fetching older stamps if it needs them."""
        objection = self.view.objection(epoch, since, marks)
        if objection and objection.kind == "unseen":
            yield from self.catch_up(since)
            return self.view.objection(epoch, since, marks)
        return objection

    def commit(self, change: Change) -> Flow[Changes | None]:
        """None if a ledger row was not as expected, and then nothing has changed."""
        asked, hasher = self._now(), self.hasher
        holds = tuple(Hold(h.id, hasher.marks(h.marks), h.cause, h.seconds, h.kind) for h in change.holds)
        stamp = hasher.marks(change.stamp) + change.hashed
        update = Update(stamp, change.cause, holds, tuple(change.release), change.durable)
        needed = update if update.stamp or holds or update.release else None
        changes = yield from self.ask(self.store.commit, self._cursor(), needed, change.batch)
        if changes is None:
            return None
        yield from self._absorb(changes, asked)
        if hasher is not self.hasher and (change.stamp or change.holds):
            # The store has another secret by now, so those marks meant nothing to anyone.
            again = Change({EVERYTHING}, "a change of secret", change.holds)
            yield from self.commit(again)
            yield from self.wait_out_lease(self.clock.monotonic())
        return changes

    def wait_out_lease(self, since: float) -> Flow[None]:
        """Return once every process must have seen what the store had taken by the monotonic `since`."""
        while self.store.is_shared and (left := since + LEASE_WAIT - self.clock.monotonic()) > 1e-7:
            yield Sleep(left)

    def agree_on_secret(self, overrule: bool = False) -> Flow[None]:
        """Raises `WrongStore` if this process would hash differently from the others on the store."""
        secret = self.hasher.secret
        ours = (
            f"given:{fingerprint(spelled_out('secret', secret))}"
            if self._secret_is_given
            else f"kept:{secret}"
        )
        agreed = yield from self.ask(self.store.agree, "secret", ours, overrule)
        if agreed == ours:
            return
        if self._secret_is_given or not agreed.startswith("kept:"):
            raise WrongStore(
                "this store was set up with a different secret; give every process the same secret= or "
                "FRESHCALL_SECRET, or run `freshcall invalidate --new-secret` to change it on purpose"
            )
        with self.lock:
            if self.hasher.secret == secret:
                self.hasher = Hasher(agreed.removeprefix("kept:"), self.application)

    def _absorb(self, changes: Changes, asked: tuple[float, float]) -> Flow[None]:
        if changes.epoch != self.view.epoch:
            try:
                yield from self.agree_on_secret()
            except WrongStore as error:
                self.mark_down(error)
                raise
            if self._standing:  # a dead feed cannot put its own hold back
                again = Update(holds=self._standing)
                changes = (yield from self.ask(self.store.commit, self._cursor(), again, None)) or changes
        with self.lock:
            self.view = self.view.after(changes, *asked)
            if self.view.clock == changes.clock and (changes.holds or self._standing):
                self._standing = tuple(
                    replace(h, kind="standing") for h in changes.holds if h.kind != "timed"
                )

    def _cursor(self, since: int | None = None) -> Cursor:
        view = self.view
        return Cursor(view.epoch, view.clock if since is None else min(since, view.clock))

    def _now(self) -> tuple[float, float]:
        return self.clock.monotonic(), self.clock.wall()
