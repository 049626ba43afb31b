"""The store in one process's memory."""

import math
from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from itertools import islice, takewhile
from threading import RLock

from msgspec.structs import replace

from freshcall.core.clock import Clock
from freshcall.engine.ports import MOST_STAMPS, Batch, Changes, Claim, Cursor, Entry, Found, Row, Update
from freshcall.stores import forking
from freshcall.stores.head import Head

_ENTRY_WEIGHT = 400


class MemoryStore:
    blocks = False
    is_remote = False

    def __init__(self, clock: Clock | None = None, budget: int = 64 << 20, is_shared: bool = True) -> None:
        self.is_shared = is_shared
        self._clock = clock or Clock()
        # With one gateway, its own memory tier already holds every entry.
        self._budget = budget if is_shared else 0
        self._lock = RLock()
        self._settings: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._ledger = _Rows()
        self.lose_cache()
        forking.guard(self)

    def lose_cache(self) -> None:
        """Forget the entries and the stamp record, as a flush would."""
        with self._lock:
            self._head = Head.new()
            self._stamps: dict[int, tuple[int, str]] = {}  # in the order of their clocks
            self._entries: OrderedDict[str, tuple[Entry, float]] = OrderedDict()
            self._claims: dict[str, tuple[str, float]] = {}
            self._weight = 0

    def look(self, cursor: Cursor, key: str, useless: int | None, claim: Claim | None) -> Found:
        with self._lock:
            changes, now = self.catch_up(cursor), self._clock.wall()
            if (entry := self.peek(key)) and entry.id != useless:
                return Found(changes, entry)
            token, until = self._claims.get(key, ("", 0.0))
            if now < until and (claim is None or claim.token != token):
                return Found(changes, rival=token)
            if claim:
                self._claims[key] = claim.token, now + claim.seconds
            return Found(changes)

    def peek(self, key: str) -> Entry | None:
        entry, expires = self._entries.get(key, (None, 0.0))
        return entry if self._clock.wall() < expires else None

    def put(self, key: str, entry: Entry | None, seconds: float, claim: str | None) -> int:
        with self._lock:
            if key in self._claims and self._claims[key][0] == claim:
                del self._claims[key]
            if entry is None or not self._budget:
                return 0
            self._remove(key)
            self._entries[key] = entry, self._clock.wall() + seconds
            self._weight += len(entry.body) + _ENTRY_WEIGHT
            before = len(self._entries)
            while self._weight > self._budget:
                self._remove(next(iter(self._entries)))
            return before - len(self._entries)

    def drop(self, prefix: str) -> None:
        with self._lock:
            for key in [key for key in self._entries if key.startswith(prefix)]:
                self._remove(key)

    def _remove(self, key: str) -> None:
        if key in self._entries:
            self._weight -= len(self._entries.pop(key)[0].body) + _ENTRY_WEIGHT

    def catch_up(self, cursor: Cursor) -> Changes:
        changes = self.commit(cursor, None, None)
        assert changes
        return changes

    def is_at(self, epoch: str, clock: int) -> bool:
        with self._lock:
            head = self._head
            return head.clock == clock and head.epoch == epoch and self._clock.wall() < head.next_deadline()

    def agree(self, name: str, value: str, replace: bool) -> str:
        with self._lock:
            if replace:
                self._settings[name] = value
                self._head, self._stamps = Head.new(self._head), {}
            return self._settings.setdefault(name, value)

    def commit(self, cursor: Cursor, update: Update | None, batch: Batch | None) -> Changes | None:
        with self._lock:
            head, now = self._head, self._clock.wall()
            if batch and not self._ledger.apply(batch, now):
                return None
            released: dict[str, int] = {}
            if update or head.next_deadline() <= now:
                stamps, released = head.apply(update or Update(), now)
                for mark, clock, cause in stamps:
                    self._stamps.pop(mark, None)
                    self._stamps[mark] = clock, cause
                self._trim()
            after = head.after(cursor)
            news = takewhile(lambda item: item[1][0] > after, reversed(self._stamps.items()))
            changes = head.changes(cursor, [(mark, *stamp) for mark, stamp in news], now)
            changes.released = released
            return changes

    def _trim(self) -> None:
        if len(self._stamps) > MOST_STAMPS:
            for mark in list(islice(self._stamps, len(self._stamps) - MOST_STAMPS * 4 // 5)):
                self._head.floor = self._stamps.pop(mark)[0]

    def read(self, keys: Sequence[str]) -> list[Row | None]:
        with self._lock:
            return [self._ledger.get(key, self._clock.wall()) for key in keys]

    def search(self, label: str, before: tuple[float, str] | None, limit: int) -> list[Row]:
        with self._lock:
            return self._ledger.search(label, before, limit, self._clock.wall())

    def weakness(self) -> str | None:
        return None

    def count(self, amounts: Mapping[str, float]) -> None:
        with self._lock:
            self._counts.update(amounts)

    def counts(self) -> dict[str, float]:
        with self._lock:
            return dict(self._counts)

    def sweep(self) -> None:
        with self._lock:
            now = self._clock.wall()
            self._ledger.sweep(now)
            for key in [key for key, (_, expires) in self._entries.items() if expires <= now]:
                self._remove(key)
            self._claims = {key: claim for key, claim in self._claims.items() if now < claim[1]}

    def scrub(self) -> None:
        """Nothing is on disk."""

    def close(self) -> None:
        """Nothing is open."""

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self) -> None:
        self._lock.release()


class _Rows:
    def __init__(self) -> None:
        self._rows: dict[str, tuple[Row, float]] = {}
        self._by_label: dict[str, list[tuple[float, str]]] = {}
        self._expiries: list[tuple[float, str]] = []

    def get(self, key: str, now: float) -> Row | None:
        row, put_at = self._rows.get(key, (None, 0.0))
        if row is None or (row.lifetime is not None and now >= put_at + row.lifetime):
            return None
        return replace(row, age=now - put_at)

    def search(self, label: str, before: tuple[float, str] | None, limit: int, now: float) -> list[Row]:
        index = self._by_label.get(label, [])
        places = reversed(range(bisect_left(index, before or (math.inf, ""))))
        return list(islice(filter(None, (self.get(index[place][1], now) for place in places)), limit))

    def apply(self, batch: Batch, now: float) -> bool:
        self.sweep(now)
        for key, revision in batch.expect.items():
            if (self._rows[key][0].revision if key in self._rows else None) != revision:
                return False
        for key in batch.delete:
            self._remove(key)
        for row in batch.put:
            self._remove(row.key)
            self._rows[row.key] = row, now
            for label in row.labels:
                insort(self._by_label.setdefault(label, []), (row.at, row.key))
            if row.lifetime is not None:
                heappush(self._expiries, (now + row.lifetime, row.key))
        return True

    def sweep(self, now: float) -> None:
        while self._expiries and self._expiries[0][0] <= now:
            key = heappop(self._expiries)[1]
            if self.get(key, now) is None:
                self._remove(key)

    def _remove(self, key: str) -> None:
        row, _ = self._rows.pop(key, (None, 0.0))
        for label in row.labels if row else ():
            index = self._by_label[label]
            del index[bisect_left(index, (row.at, key))]  # type: ignore[union-attr]
            if not index:
                del self._by_label[label]
