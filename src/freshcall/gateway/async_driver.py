"""Carries out flows on an event loop."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any, TypeVar

from freshcall.core.clock import Clock
from freshcall.engine.steps import Ask, Flow, Run, Signal, Sleep, Step, Together, Wait
from freshcall.gateway.driver import drive, entered, outcome_of, timed_out
from freshcall.gateway.store_threads import StoreThreads
from freshcall.gateway.threads import in_thread

T = TypeVar("T")

_background: set[asyncio.Task[Any]] = set()


async def adrive(flow: Flow[T], clock: Clock, threads: StoreThreads | None) -> T:
    """A cancellation is held back while the store is asked, so that a flow can always put things in order."""
    reply: Any = None
    error: BaseException | None = None
    held_back: asyncio.CancelledError | None = None
    while True:
        try:
            step = flow.send(reply) if error is None else flow.throw(error)
        except BaseException as ended:
            if held_back:
                raise held_back from None
            if isinstance(ended, StopIteration):
                return ended.value  # type: ignore[no-any-return]
            raise
        if isinstance(step, Ask) and threads:
            answered = threads.ask(step)
            while not answered.is_set:
                try:
                    await _signalled(answered)
                except asyncio.CancelledError as cancellation:
                    held_back = cancellation
            reply, error = answered.value
        elif held_back and isinstance(step, Run | Sleep | Wait | Together):
            error, held_back = held_back, None
        else:
            try:
                reply, error = await _carry_out(step, clock, threads), None
            except GeneratorExit:
                raise
            except BaseException as raised:
                error = raised


async def _carry_out(step: Step, clock: Clock, threads: StoreThreads | None) -> Any:
    if isinstance(step, Ask):
        return step.method(*step.arguments)
    if isinstance(step, Run):
        with entered(step):
            return await within_timeout(_run(step), step)
    if isinstance(step, Sleep):
        return await asyncio.sleep(0 if clock.skip(step.seconds) else step.seconds)
    if isinstance(step, Wait):
        with suppress(TimeoutError):
            async with asyncio.timeout(step.seconds):
                await _signalled(step.signal)
        return step.signal.is_set
    if isinstance(step, Together):
        return await asyncio.gather(*(adrive(flow, clock, threads) for flow in step.flows))
    if step.outlives_loop:
        return in_thread(partial(drive, step.flow, clock))
    _background.add(task := asyncio.create_task(adrive(step.flow, clock, threads)))
    return task.add_done_callback(_background.discard)


async def _run(step: Run) -> Any:
    if step.is_async:
        return await step.function()
    step.straggler = in_thread(step.function)
    await _signalled(step.straggler)
    value = outcome_of(step)
    return await value if isawaitable(value) else value


async def within_timeout(awaitable: Awaitable[T], step: Run) -> T:
    try:
        async with asyncio.timeout(step.timeout) as deadline:
            return await awaitable
    except TimeoutError:
        if deadline.expired():
            raise timed_out(step) from None
        raise


def _signalled(signal: Signal) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def resolve() -> None:
        if not future.done():
            future.set_result(None)

    def wake() -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(resolve)

    signal.listen(wake)
    return future
