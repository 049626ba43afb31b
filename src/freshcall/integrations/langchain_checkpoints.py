"""By default LangGraph saves a step while the next one runs. A crash in between would lose the model's
request for a write that has happened, and the model would ask again. So a write waits for the save."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from freshcall.core.versions import closure_of

_PAUSE = 0.002  # graphs within graphs mix threads' futures and event loops', so neither is waited on itself


def wait_until_saved(config: Any) -> None:
    while _is_saving(config, blocked=_running_loop()):
        time.sleep(_PAUSE)


async def await_saved(config: Any) -> None:
    while _is_saving(config, blocked=None):
        await asyncio.sleep(_PAUSE)


def _is_saving(config: Any, blocked: asyncio.AbstractEventLoop | None) -> bool:
    """Raises what a save raised. One on the `blocked` loop could never end, and is passed over."""
    for save in _saves(config):
        if save.done():
            save.result()
        elif not (isinstance(save, asyncio.Future) and save.get_loop() is blocked):
            return True
    return False


def _saves(config: Any) -> Iterator[Any]:
    """The latest of this graph, and of each that it runs in."""
    while loop := _graph_loop(config.get("configurable", {}).get("__pregel_call")):
        if save := getattr(loop, "_put_checkpoint_fut", None):
            yield save
        config = loop.config


def _graph_loop(call: Any) -> Any:
    for each in (call, *closure_of(call)):  # a node with a timeout gets it wrapped
        if schedule := getattr(each, "keywords", {}).get("schedule_task"):
            return getattr(schedule, "__self__", None)
    return None


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
