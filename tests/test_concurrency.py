"""One fetch per key, limits on calls in flight, and cancellation."""

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshcall import Gateway, Refused
from freshcall.core.errors import StoreDown
from freshcall.engine.steps import Ask
from freshcall.gateway.store_threads import StoreThreads
from tests.faults import eventually, unpluggable
from tests.shop import ANN, ZOE, Shop


class Slow:
    """An async origin that answers when told to."""

    def __init__(self, gateway, **policy):
        self.started, self.answers = 0, asyncio.Queue()

        @gateway.read(ttl=60, **policy)
        async def read():
            self.started += 1
            if isinstance(answer := await self.answers.get(), Exception):
                raise answer
            return answer

        self.read = read

    async def until_started(self, count):
        async with asyncio.timeout(20):
            while self.started < count:
                await asyncio.sleep(0.002)


@pytest.mark.anyio
async def test_the_first_wave_shares_one_origin_call(place):
    gateway, calls, gate = place.gateway(caller=ANN), [], asyncio.Semaphore(4)

    @gateway.read(ttl=60)
    async def lucky():
        calls.append(1)
        await asyncio.sleep(0.05)
        return [random.random()]

    async def let_through():
        async with gate:
            return await lucky()

    numbers = await asyncio.gather(*(let_through() for _ in range(8)))
    assert (len(calls), numbers, len(set(map(id, numbers)))) == (1, [numbers[0]] * 8, 8)


def test_so_do_threads_in_several_processes(place):
    shop = Shop()
    shop.during_read = lambda: time.sleep(0.2)
    processes = [shop.on(place.gateway(caller=ANN)) for _ in range(3)]
    with ThreadPoolExecutor(9) as pool:
        results = list(pool.map(lambda tools: tools.get_order.call("A1").status, processes * 3))
    assert (sorted(results), shop.calls["get_order"]) == (["hit"] * 8 + ["miss"], 1)


@pytest.mark.anyio
@pytest.mark.parametrize("fate", ["error", "cancellation"])
async def test_a_leaders_fate_is_not_its_joiners(place, fate):
    slow = Slow(place.gateway(caller=ANN))
    leader = asyncio.create_task(slow.read())
    await slow.until_started(1)
    joiners = asyncio.gather(slow.read(), slow.read())
    await asyncio.sleep(0.02)
    slow.answers.put_nowait(ValueError()) if fate == "error" else leader.cancel()
    await slow.until_started(2)
    slow.answers.put_nowait("fine")
    assert (await joiners, slow.started) == (["fine"] * 2, 2)
    assert leader.cancelled() or isinstance(leader.exception(), ValueError)


@pytest.mark.anyio
@pytest.mark.parametrize("same_process", [True, False])
async def test_nobody_joins_a_fetch_that_a_change_has_overtaken(place, same_process):
    gateway = place.gateway(caller=ANN)
    slow = Slow(gateway, version="1")
    later = slow if same_process else Slow(place.gateway(caller=ANN), version="1")
    first = asyncio.create_task(slow.read())
    await slow.until_started(1)
    gateway.invalidate()
    second = asyncio.create_task(later.read())
    await later.until_started(1 + same_process)
    slow.answers.put_nowait("old"), later.answers.put_nowait("new")
    assert [await first, await second, await slow.read()] == ["old", "new", "new"]


@pytest.mark.anyio
async def test_a_blocking_call_does_not_wait_for_a_task_on_its_own_loop(place):
    gateway, release = place.gateway(caller=ANN), threading.Event()
    entered = []
    read = gateway.read(ttl=9, name="read")(lambda: entered.append(1) or len(entered) > 1 or release.wait(30))
    task = asyncio.create_task(gateway.acall("read"))
    await asyncio.to_thread(eventually, lambda: entered)
    assert read.call().status == "miss"
    release.set()
    await task


@pytest.mark.parametrize("store_is_down", [False, True])
def test_max_concurrency_holds(store_is_down):
    gateway, running, peaks = Gateway("shop", "memory://", caller=ANN), [], []
    unpluggable(gateway).is_down = store_is_down
    gateway.upstream(max_concurrency=3)

    @gateway.read(ttl=9)
    def read(n):
        running.append(n), peaks.append(len(running)), time.sleep(0.03), running.remove(n)

    with ThreadPoolExecutor(12) as pool:
        list(
            pool.map(lambda n: read(n) if n % 2 else asyncio.run(gateway.acall("read", {"n": n})), range(24))
        )
    assert (len(peaks), max(peaks)) == (24, 3)


@pytest.mark.anyio
@pytest.mark.parametrize("limit", [1, 3])
async def test_it_holds_for_the_calls_that_a_tool_makes_too(limit):
    gateway, running, peaks = Gateway("shop", "memory://", caller=ANN), [], []
    gateway.upstream(max_concurrency=limit, timeout=20)

    @gateway.read(ttl=9)
    async def item(n):
        running.append(n), peaks.append(len(running))
        await asyncio.sleep(0.001)
        running.remove(n)

    @gateway.read(ttl=9)
    async def page():
        await asyncio.sleep(0.001)
        await asyncio.gather(*map(item, range(20)))

    await asyncio.wait_for(asyncio.gather(page(), item(0)), 10)
    assert max(peaks) == limit


@pytest.mark.anyio
async def test_a_blocking_call_does_not_queue_behind_tasks_on_its_own_loop():
    gateway = Gateway("shop", "memory://", caller=ANN)
    gateway.upstream(max_concurrency=1)
    slow = Slow(gateway)
    task = asyncio.create_task(slow.read())
    await slow.until_started(1)
    with pytest.raises(Refused, match="too many calls"):
        gateway.read(ttl=9, name="blocking")(lambda: 1)()
    slow.answers.put_nowait("fine")
    assert await task == "fine"


@pytest.mark.anyio
async def test_nor_behind_those_that_wait_for_another_threads_place():
    gateway, inside, release = Gateway("shop", "memory://", caller=ANN), threading.Event(), threading.Event()
    gateway.upstream(max_concurrency=1)
    blocking = gateway.read(ttl=9, name="blocking")(lambda n: inside.set() or release.wait(30))
    holder = asyncio.create_task(asyncio.to_thread(blocking, 1))
    await asyncio.to_thread(inside.wait)
    waiter = asyncio.create_task(gateway.acall("blocking", {"n": 2}))
    await asyncio.sleep(0)
    with pytest.raises(Refused, match="too many calls"):
        blocking(3)
    release.set()
    await asyncio.gather(holder, waiter)


@pytest.mark.anyio
async def test_waiting_tenants_take_turns():
    gateway, order = Gateway("shop", "memory://"), []
    gateway.upstream(max_concurrency=1)

    @gateway.read(ttl=9)
    async def read(n):
        order.append(n)
        await asyncio.sleep(0)

    callers = [ANN] * 10 + [ZOE]
    await asyncio.gather(
        *(gateway.acall("read", {"n": n}, caller=caller) for n, caller in enumerate(callers))
    )
    assert order.index(10) == 2


@pytest.mark.anyio
async def test_a_cancelled_write_is_unknown_before_its_caller_goes_on(place):
    gateway, sent = place.gateway(caller=ANN), asyncio.Event()

    @gateway.write()
    async def pay():
        sent.set()
        await asyncio.sleep(30)

    task = asyncio.create_task(pay())
    await sent.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    with pytest.raises(Refused, match="unknown"):
        await pay()


@pytest.mark.anyio
@pytest.mark.parametrize("turns", range(8))
async def test_a_write_cancelled_at_any_moment_ran_or_is_free_to_run(tmp_path, turns):
    gateway, runs = Gateway("shop", f"sqlite:///{tmp_path}/state.db", caller=ANN), []

    @gateway.write()
    async def pay():
        runs.append(1)

    task = asyncio.create_task(pay.using(operation_id="op")())
    await asyncio.sleep(turns * 0.001)
    task.cancel()
    await asyncio.wait([task])
    await pay.using(operation_id="op")()
    assert len(runs) == 1


@pytest.mark.anyio
async def test_a_write_cancelled_over_and_over_is_still_seen_through(place):
    gateway, sent, release = place.gateway(caller=ANN), threading.Event(), threading.Event()
    gateway.write(name="pay")(lambda: sent.set() or release.wait(30))
    task = asyncio.create_task(gateway.acall("pay", operation_id="op"))
    await asyncio.to_thread(sent.wait)
    while task.cancel():
        await asyncio.sleep(0)
    release.set()
    eventually(lambda: gateway.operations.get("op").state == "succeeded")


@pytest.mark.anyio
async def test_a_burst_takes_few_threads_and_is_no_outage(tmp_path):
    gateway, before = Gateway("shop", f"sqlite:///{tmp_path}/state.db", caller=ANN), threading.active_count()

    @gateway.read(ttl=60, depends_on="a:{n}")
    async def read(n):
        return threading.active_count()

    results = await asyncio.gather(*map(read.call, range(500)))
    assert {result.status for result in results} == {"miss"}
    assert max(result.value for result in results) < before + 20


def test_a_queue_for_the_store_does_not_sit_out_each_timeout():
    threads, release, calls = StoreThreads(1), threading.Event(), []

    def look():
        calls.append(release.wait(30))
        raise StoreDown("too slow")

    answers = [threads.ask(Ask(look)) for _ in range(5)]
    release.set()
    eventually(lambda: answers[-1].is_set)
    assert (calls, {str(answer.value[1]) for answer in answers}) == ([True], {"too slow"})
