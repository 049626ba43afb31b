"""A flow in two parts, so that other calls can be replayed while its origin is at work."""

from typing import TypeVar

from freshcall.engine.steps import Flow, Run, Step

T = TypeVar("T")


def until_origin(flow: Flow[T]) -> Flow[Step]:
    """Gives the step that asks the origin. The steps before it go to a store in memory, and cannot fail."""
    step = next(flow)
    while not isinstance(step, Run):
        step = flow.send((yield step))
    return step


def resumed(flow: Flow[T], step: Step) -> Flow[T]:
    try:
        while True:
            try:
                reply = yield step
            except Exception as error:
                step = flow.throw(error)
            else:
                step = flow.send(reply)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
