"""The promises' stories, told to freshcall and to its peers.

Each peer is used as its documentation first shows, and then again with the options that it documents for
a key of one's own, for results not to keep, for locking and for copying.
"""

import asyncio
import logging
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cachetools
import cashews
import diskcache
from dogpile.cache import make_region

from benchmarks.timing import print_table
from freshcall import Caller, Gateway, acting_as, current_caller


def own_key(order_id):
    return f"{current_caller().user}:{order_id}"


def is_result(value, *details, **more):
    return not str(value).startswith("Error:")


class Peer:
    """`read` caches a function of an order ID. `write` runs a change, and then deletes that order's entry."""

    careful = False

    def write(self, function, read):
        def write(order_id, operation_id=None):
            result = function(order_id)
            self.forget(read, order_id)
            return result

        return write


class Freshcall:
    def __init__(self, redis=None):
        self.gateway = Gateway("stories", redis or f"sqlite:///{tempfile.mkdtemp()}/state.db", secret="s")

    def read(self, function):
        return self.gateway.read(ttl=60, depends_on="order:{order_id}")(function)

    def write(self, function, read):
        write = self.gateway.write(changes="order:{order_id}")(function)
        return lambda order_id, operation_id=None: write.using(operation_id=operation_id)(order_id)


class Cachetools(Peer):
    def __init__(self, redis=None):
        if redis:
            raise NotImplementedError

    def read(self, function):
        options = (
            {"key": own_key, "condition": threading.Condition()}
            if self.careful
            else {"lock": threading.Lock()}
        )
        return cachetools.cached(cachetools.TTLCache(100, 60), **options)(function)

    def forget(self, read, order_id):
        read.cache.pop(read.cache_key(order_id), None)


class Diskcache(Cachetools):
    def read(self, function):
        self.cache = diskcache.Cache()
        if not self.careful:
            return self.cache.memoize(expire=60)(function)
        locked = diskcache.barrier(self.cache, diskcache.Lock)(self.cache.memoize(expire=60)(function))
        return self.cache.memoize(expire=60)(locked)

    def forget(self, read, order_id):
        self.cache.delete(read.__cache_key__(order_id))


class Dogpile(Peer):
    def __init__(self, redis=None):
        backend = "dogpile.cache.redis" if redis else "dogpile.cache.memory_pickle"
        self.region = make_region().configure(backend, 60, arguments={"url": redis} if redis else {})

    def read(self, function):
        options = {"function_key_generator": lambda *_: own_key, "should_cache_fn": is_result}
        return self.region.cache_on_arguments(**options if self.careful else {})(function)

    def forget(self, read, order_id):
        read.invalidate(order_id)


class Cashews(Peer):
    def __init__(self, redis=None):
        self.loop, self.cache = asyncio.new_event_loop(), cashews.Cache()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.cache.setup(redis or "mem://", **{"pickle_type": "default"} if self.careful else {})

    def read(self, function):
        options = {"key": "{@:get(user)}:{order_id}", "condition": is_result, "lock": True}

        async def read(order_id):
            return await asyncio.to_thread(function, order_id)

        with cashews.key_context(user=""):  # or it refuses the template
            read = self.cache(ttl=60, **options if self.careful else {"key": "order:{order_id}"})(read)

        async def as_user(order_id):
            with cashews.key_context(user=current_caller().user):
                return await read(order_id)

        return lambda order_id: self._run(as_user(order_id))

    def forget(self, read, order_id):
        self._run(self.cache.delete(own_key(order_id) if self.careful else f"order:{order_id}"))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()


def elsewhere(function, *arguments):
    def run():
        with acting_as(Caller("acme", "ann")):
            return function(*arguments)

    return ThreadPoolExecutor(1).submit(run)


def other_user(kind):
    """A tool takes its user from the context, and a second user calls it"""
    read, answers = kind().read(lambda order_id: current_caller().user), []
    for user in ("ann", "bob"):
        with acting_as(Caller("acme", user)):
            answers.append(read("A1"))
    return answers == ["ann", "bob"]


def read_after_write(kind):
    """A read after a write"""
    cache, state = kind(), {}
    read = cache.read(lambda order_id: dict(state))
    read("A1"), cache.write(lambda order_id: state.update(new=1), read)("A1")
    return read("A1") == state


def racing_fill(kind):
    """A slow read began before the write, and ends after it"""
    cache, state, has_read, has_written = kind(), {}, threading.Event(), threading.Event()
    read = cache.read(lambda order_id: (dict(state), has_read.set(), has_written.wait())[0])
    slow = elsewhere(read, "A1")
    (
        has_read.wait(),
        cache.write(lambda order_id: state.update(new=1), read)("A1"),
        has_written.set(),
        slow.result(),
    )
    return read("A1") == state


def mutated_result(kind):
    """The caller changes a nested part of its result"""
    read = kind().read(lambda order_id: {"items": [1]})
    read("A1"), read("A1")["items"].clear()
    return read("A1") == {"items": [1]}


def cached_error(kind):
    """The tool returns "Error: ..." once, and then recovers"""
    answers = iter(["Error: busy", "fine"])
    read = kind().read(lambda order_id: next(answers))
    return [read("A1"), read("A1")][1] == "fine"


def repeated_write(kind):
    """One operation is delivered twice"""
    cache, runs = kind(), []
    write = cache.write(lambda order_id: runs.append(1), cache.read(lambda order_id: 0))
    write("A1", "op-7"), write("A1", "op-7")
    return len(runs) == 1


def stampede(kind):
    """Eight callers miss at once"""
    runs = []
    read = kind().read(lambda order_id: (runs.append(1), time.sleep(0.2), "done")[2])
    for each in [elsewhere(read, "A1") for _ in range(8)]:
        each.result()
    return len(runs) == 1


def store_down(kind):
    """A read while Redis is down"""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cache = kind(f"redis://127.0.0.1:{closed.getsockname()[1]}")
        try:
            return cache.read(lambda order_id: "fine")("A1") == "fine"
        except Exception:
            return False


def verdict(story, kind):
    try:
        with acting_as(Caller("acme", "ann")):
            if story(kind):
                return "right"
            return "with an option" if story(type("Careful", (kind,), {"careful": True})) else "**wrong**"
    except NotImplementedError:
        return "no Redis store"


def main():
    logging.disable()  # the caches log the outages that the stories stage
    kinds = [Freshcall, Dogpile, Diskcache, Cachetools, Cashews]
    stories = [other_user, read_after_write, racing_fill, mutated_result, cached_error, repeated_write]
    stories += [stampede, store_down]
    rows = [[story.__doc__, *(verdict(story, kind) for kind in kinds)] for story in stories]
    print_table(["", *(kind.__name__.lower() for kind in kinds)], rows)


if __name__ == "__main__":
    main()
