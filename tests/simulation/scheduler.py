"""Virtual time, and a driver that carries out the engine's flows in it, on one thread."""

import math
from asyncio import CancelledError
from contextvars import copy_context
from functools import partial
from heapq import heappop, heappush
from inspect import isgenerator
from itertools import count

from freshcall.engine.steps import Ask, Run, Signal, Sleep, Spawn, Wait
from freshcall.gateway.driver import entered, timed_out


class Timeline:
    def __init__(self):
        self.now = 0.0
        self._events, self._order = [], count()

    def after(self, seconds, action, *arguments):
        heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def run(self, seconds=math.inf):
        """Let this much time pass, or else all that there is to do. An event may call this too."""
        until = self.now + seconds
        while self._events and self._events[0][0] <= until:
            self.now, _, action, arguments = heappop(self._events)
            action(*arguments)
        if until < math.inf:
            self.now = max(self.now, until)


class Task:
    """One flow in one process. It keeps to the rules of the asyncio driver."""

    def __init__(self, process, flow, context=None):
        self.ended = Signal()
        """Its value will be (result, error)."""
        self._process, self._timeline = process, process.timeline
        self._context = context or copy_context()
        self._waits = self._drive(flow)
        self._turn = 0
        self._is_asking = self._is_cancelled = False
        self._timeline.after(0, self._resume, 0)

    def cancel(self):
        self._is_cancelled = True
        if not self._is_asking:
            self._timeline.after(0, self._resume, self._turn)

    def _resume(self, turn):
        process, timeline = self._process, self._timeline
        if turn != self._turn or self.ended.is_set or not process.is_alive:
            return
        if timeline.now < process.paused_until:
            timeline.after(process.paused_until - timeline.now + 1e-9, self._resume, turn)
            return
        self._turn += 1
        try:
            signal, seconds = self._context.run(next, self._waits)
        except StopIteration as finished:
            self.ended.set(finished.value)
            return
        if signal:
            signal.listen(partial(timeline.after, 0, self._resume, self._turn))
        if seconds is not None:
            timeline.after(seconds, self._resume, self._turn)

    def _drive(self, flow):
        """Yields each (signal, seconds) to wait for."""
        reply = error = None
        while True:
            try:
                step = flow.throw(error) if error else flow.send(reply)
            except StopIteration as finished:
                return finished.value, None
            except (Exception, CancelledError) as raised:
                return None, raised
            try:
                reply, error = (yield from self._carry_out(step)), None
            except (Exception, CancelledError) as raised:
                error = raised

    def _carry_out(self, step):
        match step:
            case Ask():
                answered, self._is_asking = self._process.connection.send(step), True
                yield answered, None
                self._is_asking = False
                return _value_of(answered)
            case Spawn():
                return self._process.in_background(step.flow)
            case Run():
                self._heed_cancellation()
                return (yield from self._run(step))
            case Sleep():
                return (yield from self._wait(None, step.seconds))
            case Wait():
                return (yield from self._wait(step.signal, step.seconds))
        raise NotImplementedError(step)

    def _wait(self, signal, seconds):
        self._heed_cancellation()
        yield signal, seconds
        self._heed_cancellation()
        return bool(signal and signal.is_set)

    def _run(self, step):
        """A hook answers at once. A tool gives a flow, which stands for a thread or a coroutine."""
        with entered(step):
            value, context = step.function(), copy_context()
        if not isgenerator(value):
            return value
        tool = Task(self._process, value, context)
        try:
            if not (yield from self._wait(tool.ended, step.timeout)):
                raise timed_out(step)
        except (TimeoutError, CancelledError):
            if self._process.uses_threads:
                step.straggler = tool.ended
            else:
                tool.cancel()
            raise
        return _value_of(tool.ended)

    def _heed_cancellation(self):
        if self._is_cancelled:
            self._is_cancelled = False
            raise CancelledError


def _value_of(ended):
    value, error = ended.value
    if error:
        raise error
    return value
