"""What a flow can ask its driver to do. A step's failure is thrown into the flow."""

from collections.abc import Callable, Generator
from threading import Lock
from typing import Any, TypeVar

from msgspec import Struct

from freshcall.core.caller import Caller
from freshcall.engine.frame import Frame

T = TypeVar("T")


class Signal:
    """Something that happens once, which flows on any thread or event loop can wait for."""

    def __init__(self) -> None:
        self.is_set = False
        self.value: Any = None
        self._listeners: list[Callable[[], object]] = []
        self._lock = Lock()

    def set(self, value: Any = None) -> None:
        with self._lock:
            if not self.is_set:
                self.value, self.is_set = value, True
            listeners, self._listeners = self._listeners, []
        for listener in listeners:
            listener()

    def listen(self, listener: Callable[[], object]) -> None:
        with self._lock:
            if not self.is_set:
                self._listeners.append(listener)
                return
        listener()


class Ask(Struct):
    """Call a method of the store. Never interrupted, so the flow always learns what came of it."""

    method: Callable[..., Any]
    arguments: tuple[Any, ...] = ()


class Run(Struct):
    """Call the user's code as `caller`, and await what it returns if that is awaitable."""

    function: Callable[[], Any]
    is_async: bool
    caller: Caller | None = None
    timeout: float | None = None
    frame: Frame | None = None
    began: bool = False
    """Set by the driver. While false, an interruption means that nothing ran."""
    straggler: Signal | None = None
    """Set by the driver when it gives up on a thread that runs on. Its value will be (result, error)."""


class Sleep(Struct):
    seconds: float


class Wait(Struct):
    """Answered with whether the signal was set in time."""

    signal: Signal
    seconds: float | None
    set_on: int | None = None
    """The thread that will set it. A driver that would block that very thread answers False at once."""


class Spawn(Struct):
    """Carry out another flow in the background."""

    flow: "Flow[Any]"
    outlives_loop: bool = False
    """Whether it must go on when the caller's event loop ends."""


class Together(Struct):
    """Carry out several flows at once. Answered with their results, in order."""

    flows: "list[Flow[Any]]"


Step = Ask | Run | Sleep | Wait | Spawn | Together
Flow = Generator[Step, Any, T]
