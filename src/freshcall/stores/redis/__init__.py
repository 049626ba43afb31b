"""The store on Redis or Valkey: one node, Sentinel or Cluster.

freshcall:{app}:head, :stamps                the stamp record; see lua/record.lua
freshcall:{app}:rows, :labels, :expiries     the ledger, in the same slot; see lua/rows.lua
freshcall:{app}:counts                       counters
freshcall:{app:key}:entry, :claim            spread over all slots, and the only keys with a TTL
"""

import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from urllib.parse import quote

from freshcall.core.errors import StoreDown
from freshcall.engine.ports import Batch, Changes, Claim, Cursor, Entry, Found, Row, Update
from freshcall.stores.redis import scripts, wire
from freshcall.stores.redis.client import Client, Command
from freshcall.stores.redis.failures import Full, Moving
from freshcall.stores.redis.url import parse

_LARGE = 1
"""What look.lua gives in place of an entry that has to be fetched by itself."""
_INSPECT_EVERY = 1.0
_ELSEWHERE = "or keep the ledger elsewhere with ledger="


class RedisStore:
    blocks = True
    is_shared = True
    is_remote = True

    def __init__(self, url: str, application: str) -> None:
        self._target = parse(url)
        self._prefix = "freshcall:{" + quote(application, safe="", errors="surrogatepass")
        *keys, self._counts = [
            f"{self._prefix}}}:{name}" for name in ("head", "stamps", "rows", "labels", "expiries", "counts")
        ]
        self._record, self._ledger = keys[:2], keys
        self._client = Client(self._target, keys[0])
        self._has_lost_a_node = False
        self._sound_until = -math.inf

    def look(self, cursor: Cursor, key: str, useless: int | None, claim: Claim | None) -> Found:
        try:
            if self._has_lost_a_node:  # or else each key of that node would make one more read wait
                self._client.ping_all()
                self._has_lost_a_node = False
            return self._look(cursor, self._entry_keys(key), useless, claim)
        except Moving:  # resharding costs a miss, not an outage
            return Found(self.catch_up(cursor))
        except StoreDown:
            self._has_lost_a_node = True
            raise

    def peek(self, key: str) -> Entry | None:
        return None

    def put(self, key: str, entry: Entry | None, seconds: float, claim: str | None) -> int:
        """Redis does not say what it evicts."""
        keys = self._entry_keys(key)
        releasing = [_script(scripts.RELEASE, keys[1:], claim)] if claim else []
        with suppress(Moving):
            if entry:
                value = wire.entry_id(entry.id) + entry.body
                setting = "SET", keys[0], value, "PX", wire.milliseconds(seconds)
                with suppress(Full):
                    self._client.run([(keys[0], setting), *releasing])
                    return 0
            if releasing:
                self._client.run(releasing)
        return 0

    def drop(self, prefix: str) -> None:
        literal = re.sub(r"[][*?\\]", r"\\\g<0>", prefix)
        self._client.delete_matching(self._entry_keys(f"{literal}*")[0])

    def catch_up(self, cursor: Cursor) -> Changes:
        return wire.changes_in(self._client.one(_script(scripts.CATCH_UP, self._record, *cursor)))

    def is_at(self, epoch: str, clock: int) -> bool:
        return False

    def agree(self, name: str, value: str, replace: bool) -> str:
        agreeing = _script(scripts.AGREE, self._record, name, value, int(replace))
        return str(self._client.one(agreeing, patiently=replace), errors="replace")

    def commit(self, cursor: Cursor, update: Update | None, batch: Batch | None) -> Changes | None:
        batch, client = batch or Batch(), self._client
        commands = [_script(scripts.COMMIT, self._ledger, *cursor, *wire.plan(update, batch))]
        if replicas := batch.durable and self._target.replicas:
            commands.append((self._ledger[0], ("WAIT", replicas, wire.milliseconds(client.long_wait / 2))))
        reply, *copies = client.run(commands, patiently=bool(update or batch.durable))
        if reply and copies and copies[0] < replicas:
            raise StoreDown(f"only {copies[0]} of {replicas} Redis replicas took the record")
        return wire.changes_in(reply) if reply else None

    def read(self, keys: Sequence[str]) -> list[Row | None]:
        found = self._client.one(_script(scripts.READ, self._ledger, *keys), patiently=True)
        return [wire.row_in(row) if row else None for row in found]

    def search(self, label: str, before: tuple[float, str] | None, limit: int) -> list[Row]:
        below = wire.sortable(before[0]) + before[1] if before else "~"
        found = self._client.one(_script(scripts.SEARCH, self._ledger, label, below, limit), patiently=True)
        return [wire.row_in(row) for row in found]

    def weakness(self) -> str | None:
        """A full Redis counts, so that operations do not take it ever further past its limit."""
        if time.monotonic() < self._sound_until:
            return None
        try:
            about = self._client.one(_script(scripts.INSPECT, self._ledger[:1]), patiently=True)
        except Full:
            return f"Redis is full; raise maxmemory, set maxmemory-policy to volatile-lru, {_ELSEWHERE}"
        if b"maxmemory_policy:allkeys" in about and b"\nmaxmemory:0\r" not in about:
            return f"Redis may evict the ledger; set maxmemory-policy to volatile-lru, {_ELSEWHERE}"
        if b"aof_enabled:1" not in about and not self._target.durable:
            return f"Redis would lose the ledger at a restart; set appendonly to yes, {_ELSEWHERE}"
        self._sound_until = time.monotonic() + _INSPECT_EVERY
        return None

    def count(self, amounts: Mapping[str, float]) -> None:
        pairs = chain.from_iterable((name, repr(amount)) for name, amount in amounts.items())
        self._client.one(_script(scripts.COUNT, [self._counts], *pairs))

    def counts(self) -> dict[str, float]:
        flat = self._client.one((self._counts, ("HGETALL", self._counts)), patiently=True)
        return {name.decode(): float(amount) for name, amount in zip(flat[::2], flat[1::2], strict=True)}

    def sweep(self) -> None:
        self._client.one(_script(scripts.SWEEP, self._ledger))

    def scrub(self) -> None:
        """Redis's files are the operator's to rewrite."""

    def close(self) -> None:
        self._client.close()

    def _look(self, cursor: Cursor, keys: list[str], useless: int | None, claim: Claim | None) -> Found:
        skipped = b"" if useless is None else wire.entry_id(useless)
        claiming = (claim.token, wire.milliseconds(claim.seconds)) if claim else ("", 0)
        looking = _script(scripts.LOOK, keys, skipped, *claiming)
        reply, (entry, rival) = self._client.run([_script(scripts.CATCH_UP, self._record, *cursor), looking])
        if entry == _LARGE:
            entry = self._client.one((keys[0], ("GET", keys[0])))
        return Found(
            wire.changes_in(reply),
            wire.entry_in(entry) if entry else None,
            rival and rival.decode(errors="replace"),
        )

    def _entry_keys(self, key: str) -> list[str]:
        return [f"{self._prefix}:{key}}}:entry", f"{self._prefix}:{key}}}:claim"]


def _script(name: str, keys: list[str], *arguments: bytes | str | int) -> Command:
    return keys[0], ("EVALSHA", name, len(keys), *keys, *arguments)
