"""Carries out flows by blocking."""

import time
from collections.abc import Awaitable
from functools import partial
from inspect import isawaitable
from threading import Event, get_ident
from typing import Any, NoReturn, TypeVar

from freshcall.core.caller import ACTING
from freshcall.core.clock import Clock
from freshcall.core.errors import TimedOut
from freshcall.engine.frame import FRAME
from freshcall.engine.steps import Ask, Flow, Run, Signal, Sleep, Step, Together, Wait
from freshcall.gateway.threads import background_loop, in_thread

T = TypeVar("T")


def drive(flow: Flow[T], clock: Clock) -> T:
    reply: Any = None
    error: BaseException | None = None
    stop: StopIteration | None = None
    while True:
        try:
            step = flow.send(reply) if error is None else flow.throw(error)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        except RuntimeError as raised:
            # A tool's own StopIteration is wrapped on its way out of a generator.
            if isinstance(raised.__cause__, StopIteration) and raised.__cause__ is stop:
                raise stop from None
            raise
        try:
            reply, error = _carry_out(step, clock), None
        except BaseException as raised:
            error = raised
            stop = raised if isinstance(raised, StopIteration) else stop


def _carry_out(step: Step, clock: Clock) -> Any:
    if isinstance(step, Ask):
        return step.method(*step.arguments)
    if isinstance(step, Run):
        return _run(step)
    if isinstance(step, Sleep):
        if not clock.skip(step.seconds):
            time.sleep(step.seconds)
        return None
    if isinstance(step, Wait):
        return step.set_on != get_ident() and _wait(step.signal, step.seconds)
    if isinstance(step, Together):
        return _together(step, clock)
    return in_thread(partial(drive, step.flow, clock))


def _together(step: Together, clock: Clock) -> list[Any]:
    if len(step.flows) == 1:  # on this thread, as a single call would be
        return [drive(step.flows[0], clock)]
    threads = [in_thread(partial(drive, flow, clock)) for flow in step.flows]
    for ended in threads:
        _wait(ended, None)
    return [_value_of(ended) for ended in threads]


def _run(step: Run) -> Any:
    with entered(step):
        if step.timeout is None or step.is_async:
            value = step.function()
        else:
            step.straggler = ended = in_thread(step.function)
            if not _wait(ended, step.timeout):
                raise timed_out(step)
            value = outcome_of(step)
        return _await(value, step) if isawaitable(value) else value


def _await(awaitable: Awaitable[T], step: Run) -> T:
    import asyncio

    from freshcall.gateway.async_driver import within_timeout

    loop = background_loop()
    if asyncio._get_running_loop() is loop:
        getattr(awaitable, "close", bool)()
        raise RuntimeError("an async tool must use `await gateway.acall(...)` to call another async tool")
    future = asyncio.run_coroutine_threadsafe(within_timeout(awaitable, step), loop)
    try:
        if (error := future.exception()) is not None:
            _raise_as_it_was(error)
        return future.result()
    finally:
        future.cancel()


def _wait(signal: Signal, seconds: float | None) -> bool:
    event = Event()
    signal.listen(event.set)
    return event.wait(seconds)


class entered:
    """The context in which the user's code runs. A `contextmanager` would write to its exceptions."""

    def __init__(self, step: Run) -> None:
        self._step = step

    def __enter__(self) -> None:
        step = self._step
        self._caller, self._frame = ACTING.set(step.caller), FRAME.set(step.frame or FRAME.get())
        step.began = True

    def __exit__(self, *details: object) -> None:
        ACTING.reset(self._caller)
        FRAME.reset(self._frame)


def outcome_of(step: Run) -> Any:
    """Of a step whose thread has ended, and so is no straggler after all."""
    assert step.straggler
    ended, step.straggler = step.straggler, None
    return _value_of(ended)


def _value_of(ended: Signal) -> Any:
    value, error = ended.value
    if error is not None:
        _raise_as_it_was(error)
    return value


def _raise_as_it_was(error: BaseException) -> NoReturn:
    """`raise` would put what this thread is handling in place of what the tool was handling."""
    context = error.__context__
    try:
        raise error
    finally:
        BaseException.__setattr__(error, "__context__", context)


def timed_out(step: Run) -> TimedOut:
    return TimedOut(f"No answer within {step.timeout:g} s.")
