"""Time, behind one seam so that tests and simulations can supply their own."""

import time
from collections.abc import Callable


class Clock:
    """The system's clocks, in seconds."""

    wall: Callable[[], float]
    monotonic: Callable[[], float]

    def __init__(self) -> None:
        self.wall = time.time
        self.monotonic = time.monotonic

    def skip(self, seconds: float) -> bool:
        """Let time pass without waiting, if this clock can. The real one cannot."""
        return False
