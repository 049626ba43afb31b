"""The library against its peers, varying one factor at a time from a hot 1 KB hit on SQLite."""

import asyncio
import itertools
import multiprocessing
import pickle
import tempfile
import time
from functools import partial

import cachetools
import diskcache
from dogpile.cache import make_region

from benchmarks.shapes import SHAPES, value_of
from benchmarks.timing import apart, hot, print_table, repeated
from freshcall import Caller, Gateway, acting_as
from freshcall.core.copying import copier_for
from freshcall.core.packing import pack, unpack

ANN = Caller(tenant="acme", user="ann")
OURS, MEMORY_PEER, DISK_PEER, SHARED, FLOOR = "freshcall", "dogpile", "diskcache", "cachetools", "floor"


class Field:
    """The same origin behind freshcall and each peer."""

    def __init__(self, folder, value, store=None):
        self.folder = tempfile.mkdtemp(dir=folder)
        self.gateway = Gateway("bench", store or f"sqlite:///{self.folder}/state.db", caller=ANN)
        self.disk = diskcache.Cache(self.folder)

        def origin(order_id):
            return value

        async def async_origin(order_id):
            return value

        policy = {"ttl": 3600, "depends_on": ["order:{order_id}"]}
        self.async_read = self.gateway.read(**policy)(async_origin)
        region = make_region().configure("dogpile.cache.memory_pickle", expiration_time=3600)
        self.reads = {
            OURS: self.gateway.read(**policy)(origin),
            MEMORY_PEER: region.cache_on_arguments()(origin),
            DISK_PEER: self.disk.memoize(expire=3600)(origin),
            SHARED: cachetools.cached(cachetools.TTLCache(1 << 20, 3600))(origin),
        }
        packed = pack(value)
        copier = copier_for(unpack(packed), len(packed))[0] or partial(unpack, packed)
        self.floor = repeated(lambda key: copier())
        for read in [*self.reads.values()] * 3:
            assert pickle.loads(pickle.dumps(read("A1"))) == value
        assert self.reads[OURS].call("A1").status == "hit"

    def hits(self, **replacements):
        return (
            {name: repeated(read) for name, read in self.reads.items()} | {FLOOR: self.floor} | replacements
        )


def row(label, times, rivals=(MEMORY_PEER, DISK_PEER)):
    ours, floor = times[OURS], times.get(FLOOR)
    best = min(times[name] for name in rivals if name in times)
    figures = [times.get(name) for name in (OURS, MEMORY_PEER, DISK_PEER, SHARED, FLOOR)]
    return [label, *figures, best / ours, floor and ours / floor]


def interfaces(folder, value):
    field, loop = Field(folder, value), asyncio.new_event_loop()
    gateway = field.gateway

    def awaited(call):
        async def many(count):
            for _ in range(count):
                await call()

        return lambda count: loop.run_until_complete(many(count))

    by_name = repeated(lambda key: gateway.call("origin", {"order_id": key}))
    yield row("**decorator, SQLite, hot, 1 KB**", hot(field.hits()))
    yield row("`gateway.call`", hot(field.hits(freshcall=by_name)))
    yield row("async decorator", hot(field.hits(freshcall=awaited(lambda: field.async_read("A1")))))
    acall = awaited(lambda: gateway.acall("async_origin", {"order_id": "A1"}))
    yield row("`gateway.acall`", hot(field.hits(freshcall=acall)))
    yield row("`memory://`", hot(Field(folder, value, "memory://").hits()))
    yield row("50 ms apart (against diskcache)", apart(field.hits()), [DISK_PEER])


def sizes_and_shapes(folder):
    for label, size in {"100 B": 100, "50 KB": 50_000, "1 MB": 1_000_000}.items():
        yield row(label, hot(Field(folder, value_of("records", size)).hits()))
    for shape, size in itertools.product(list(SHAPES)[1:], (1000, 50_000)):
        yield row(f"{shape}, {size // 1000} KB", hot(Field(folder, value_of(shape, size)).hits()))


def many_users(folder, value, count=100_000):
    """More than the memory bound holds, so most hits come from the store. Peers get the user in the key."""
    field = Field(folder, value)
    callers = [Caller(tenant="acme", user=f"user{n}") for n in range(count)]

    def ours(caller):
        with acting_as(caller):
            field.reads[OURS]("A1")

    contenders = {name: repeated(read, itertools.cycle(range(count))) for name, read in field.reads.items()}
    contenders[OURS] = repeated(ours, itertools.cycle(callers))
    for run in contenders.values():
        run(count)
    yield row("100,000 users (against diskcache)", hot(contenders), [DISK_PEER])


def _write_on_cue(folder, cues):
    gateway, disk = Gateway("bench", f"sqlite:///{folder}/state.db", caller=ANN), diskcache.Cache(folder)
    write = gateway.write(changes=["order:{order_id}"], name="write")(lambda order_id: None)
    while cue := cues.recv():
        name, key = cue
        cues.send(write(key) if name == OURS else disk.delete(key))


def with_writes(folder, value, keys=20, writes=100):
    """Another process changes one key after every 19 reads. Only the reads are timed, misses and all."""
    field, (cues, far_end) = Field(folder, value), multiprocessing.Pipe()
    writer = multiprocessing.get_context("spawn").Process(target=_write_on_cue, args=[field.folder, far_end])
    writer.start()
    spent = dict.fromkeys([OURS, DISK_PEER], 0.0)
    for turn, name in itertools.product(range(-3, writes), spent):
        read, key = field.reads[name], str(turn % keys)
        cues.send((name, key if name == OURS else read.__cache_key__(key)))
        cues.recv()
        time.sleep(0.011 * (name != OURS))  # the same pause as a freshcall write's
        start = time.perf_counter()
        for offset in range(19):
            read(str((turn + offset) % keys))
        spent[name] += (time.perf_counter() - start) * (turn >= 0)
    cues.send(None)
    writer.join()
    yield row(
        "5% writes from another process", {name: total / writes / 19 * 1e6 for name, total in spent.items()}
    )


def other_work(folder, value):
    for label, result in (("1 KB", value), ("50 KB", value_of("records", 50_000))):
        reads = Field(folder, result).reads
        misses = {name: repeated(read, map(str, itertools.count())) for name, read in reads.items()}
        yield row(f"miss, {label} (against diskcache)", hot(misses), [DISK_PEER])
    field = Field(folder, value)
    forget = repeated(lambda key: field.disk.delete(field.reads[DISK_PEER].__cache_key__(key)))
    write = field.gateway.write(changes=["order:{order_id}"], name="write")(lambda order_id: None)
    invalidate = repeated(lambda key: field.gateway.invalidate(tag=f"order:{key}"))
    yield row("write, instant origin", hot({OURS: repeated(write), DISK_PEER: forget}))
    yield row("invalidate", hot({OURS: invalidate, DISK_PEER: forget}))


def main():
    value = value_of("records", 1000)
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            *interfaces(folder, value),
            *sizes_and_shapes(folder),
            *many_users(folder, value),
            *with_writes(folder, value),
            *other_work(folder, value),
        ]
    peers = ["dogpile `memory_pickle`", "diskcache", "cachetools (shared object)"]
    print_table(["µs a call", OURS, *peers, "floor", "times faster", "times the floor"], rows)


if __name__ == "__main__":
    main()
