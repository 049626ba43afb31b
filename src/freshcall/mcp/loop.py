"""The event loop of the commands that talk to upstreams."""

import asyncio
import logging
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class _OneLine(logging.Formatter):
    """An exception's text may hold arguments and results, and clients keep standard error in a log file."""

    def format(self, record: logging.LogRecord) -> str:
        kind = record.exc_info and record.exc_info[0]
        return f"freshcall: {record.getMessage()}" + (f" ({kind.__name__})" if kind else "")


def log_to_standard_error() -> None:
    """Unless an application has set up logging itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])


def run(work: Coroutine[Any, Any, T]) -> T:
    """SIGTERM cancels the work as Ctrl-C does, so that writes record their outcomes and upstreams stop."""
    if sys.platform == "win32":
        return asyncio.run(work)
    import uvloop

    async def until_terminated() -> T:
        task = asyncio.ensure_future(work)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await task

    try:
        return uvloop.run(until_terminated())
    except asyncio.CancelledError:
        sys.exit(128 + signal.SIGTERM)
