"""Decorated calls over Redis against its peers, on a server of its own on loopback."""

import asyncio
import itertools
import pickle
import time
from contextlib import contextmanager
from threading import get_ident

import aiocache
import cashews
import redis
import redis_cache
from dogpile.cache import make_region

from benchmarks.shapes import value_of
from benchmarks.timing import apart, hot, print_table, repeated
from freshcall import Caller, Gateway
from freshcall.stores.redis import client, node
from tests.redis_servers import SECRET, Cluster, Sentinels, Server

ANN = Caller(tenant="acme", user="ann")
OURS, FLOOR = "freshcall", "bare GET"
POLICY = {"ttl": 3600, "depends_on": ["order:{order_id}"]}
_names = (f"bench-{number}" for number in itertools.count())


def new_keys():
    return map(f"{next(_names)}-{{}}".format, itertools.count())


def open_gateway(url):
    return Gateway(next(_names), url, secret=SECRET, caller=ANN)


def sync_reads(server, value):
    def origin(order_id):
        return value

    origin.__name__ = origin.__qualname__ = name = next(_names)
    region = make_region().configure("dogpile.cache.redis", 3600, {"url": server.url})
    plain = redis.Redis.from_url(server.url)
    plain.set(name, pickle.dumps(value))
    return {
        OURS: open_gateway(server.url).read(**POLICY)(origin),
        "dogpile": region.cache_on_arguments()(origin),
        "python-redis-cache": redis_cache.RedisCache(plain).cache(ttl=3600)(origin),
        FLOOR: lambda order_id: pickle.loads(plain.get(name)),
    }


def async_reads(server, value):
    async def origin(order_id):
        return value

    origin.__name__ = origin.__qualname__ = next(_names)
    cache = cashews.Cache()
    cache.setup(server.url)
    settings = {"cache": aiocache.Cache.REDIS, "port": server.port, "ttl": 3600}
    return {
        OURS: open_gateway(server.url).read(**POLICY)(origin),
        "aiocache": aiocache.cached(**settings, serializer=aiocache.serializers.PickleSerializer())(origin),
        "cashews": cache(ttl=3600)(origin),
    }


def awaited(loop, read, keys=None, at_once=1):
    async def many(count):
        for _ in range(count):
            await read(next(keys) if keys else "A1")

    async def together(count):
        await asyncio.gather(*(many(count) for _ in range(at_once)))

    return lambda count: loop.run_until_complete((many if at_once == 1 else together)(count))


def row(label, times):
    best = min(each for name, each in times.items() if name not in (OURS, FLOOR))
    return [label, *times.values(), best / times[OURS]]


def sync_rows(server):
    for label, size in {"1 KB": 1000, "50 KB": 50_000}.items():
        reads = sync_reads(server, value := value_of("records", size))
        assert all(read("A1") == value for read in [*reads.values()] * 3)
        hits = {name: repeated(read) for name, read in reads.items()}
        yield row(f"hit, hot, {label}", hot(hits))
        yield row(f"hit, 50 ms apart, {label}", apart(hits))
        yield row(f"miss, {label}", hot({name: repeated(read, new_keys()) for name, read in reads.items()}))


def async_rows(server, loop):
    reads = async_reads(server, value := value_of("records", 1000))
    assert all(loop.run_until_complete(read("A1")) == value for read in [*reads.values()] * 3)
    hits = {name: awaited(loop, read) for name, read in reads.items()}
    yield row("hit, hot, 1 KB", hot(hits))
    yield row("hit, 50 ms apart, 1 KB", apart(hits))
    yield row("miss, 1 KB", hot({name: awaited(loop, read, new_keys()) for name, read in reads.items()}))
    crowds = {name: awaited(loop, read, at_once=64) for name, read in reads.items()}
    yield row("64 hits at once, 50 ms apart, 1 KB", apart(crowds))


@contextmanager
def counted_round_trips():
    """Those made by this thread's calls; commands that are sent together are one."""
    trips, exchange, thread = [], node.exchange, get_ident()

    def counting(commands, *settings):
        trips.extend([commands] if get_ident() == thread else [])
        return exchange(commands, *settings)

    node.exchange = client.exchange = counting
    try:
        yield trips
    finally:
        node.exchange = client.exchange = exchange


def round_trips(url, calls=20):
    gateway, keys = open_gateway(url), new_keys()
    read = gateway.read(**POLICY, name="read")(lambda order_id: 1)
    write = gateway.write(changes=POLICY["depends_on"], name="write")(lambda order_id: 1)
    kinds = {
        "hit, 50 ms apart": (lambda: time.sleep(0.05), lambda: read("A1")),
        "miss, hot": (list, lambda: read(next(keys))),
        "miss, 50 ms apart": (lambda: time.sleep(0.05), lambda: read(next(keys))),
        "miss after a write": (lambda: (write("A1"), time.sleep(0.02)), lambda: read("A1")),
        "write": (list, lambda: write("B1")),
        "operation": (list, lambda: write.using(operation_id=next(keys))("B1")),
        "replay": (list, lambda: write.using(operation_id="done")("B1")),
    }
    counts = {}
    for kind, (prepare, call) in kinds.items():
        call()
        counts[kind] = 0.0
        for _ in range(calls):
            prepare()
            with counted_round_trips() as trips:
                call()
            counts[kind] += len(trips) / calls
    return counts


def main():
    with Server("--appendonly", "no") as server:
        header = ["µs a call", OURS, "dogpile", "python-redis-cache", FLOOR, "times faster"]
        print_table(header, list(sync_rows(server)))
        header = ["µs a call, async", OURS, "aiocache", "cashews", "times faster"]
        print_table(header, list(async_rows(server, asyncio.new_event_loop())))
    counts = {}
    for name, deployment in {"one node": Server, "Sentinel": Sentinels, "Cluster": Cluster}.items():
        with deployment() as running:
            counts[name] = round_trips(running.url)
    rows = [[kind, *(each[kind] for each in counts.values())] for kind in counts["one node"]]
    print_table(["round trips a call", *counts], rows)


if __name__ == "__main__":
    main()
