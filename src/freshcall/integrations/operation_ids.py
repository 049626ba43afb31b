"""The operation ID of a model's write: where in the conversation it was asked for."""

import math
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace

from freshcall.core.errors import ApprovalPending, ConfigError, OperationRunning, Unfaithful
from freshcall.core.hashing import fingerprint, spelled_out
from freshcall.engine.call import Call

_MOST_REMEMBERED = 4096
_STILL_THE_SAME_REQUEST = 600.0
"""Seconds. Later than that, an equal write is a new wish, and no retry of one that was running."""

_LONG_WORD = re.compile(r"(?=[a-zA-Z-]*\d)[a-zA-Z\d-]{20,}")
_FEWEST_SYMBOLS = 10

_ENCLOSING: ContextVar[tuple[str, str | None] | None] = ContextVar("freshcall.operation", default=None)


@contextmanager
def only_once(call: Call[Any]) -> Iterator[None]:
    """Behind two adapters, a write would wait for itself."""
    this = call.tool.name, call.options.operation_id
    if call.options.operation_id and _ENCLOSING.get() == this:
        raise ConfigError(f"{call.tool.name} is behind two of freshcall's adapters; remove one.")
    token = _ENCLOSING.set(this)
    try:
        yield
    finally:
        _ENCLOSING.reset(token)


def is_unique(call_id: str, tool: str) -> bool:
    """OpenAI's and Anthropic's IDs and UUIDs are. Those made of a counter or the tool's name recur."""
    words = _LONG_WORD.findall(call_id.replace(tool, " "))
    return any(len(set(word)) >= _FEWEST_SYMBOLS for word in words)


class OperationIds:
    """Two refusals tell a model to send the same call again. That call, from a new place, keeps the ID."""

    def __init__(self) -> None:
        self._earlier: dict[Hashable, tuple[str, float]] = {}
        """An ID and until when it holds: by the request that waits, then by the place that took it up."""

    @contextmanager
    def naming(self, call: Call[Any], place: Callable[[], object] | None) -> Iterator[None]:
        if place is None:
            yield
            return
        own, request = f"call_{fingerprint(spelled_out(repr(place()), call.tool.name))}", _request(call)
        chosen = self._recall(own, call) or self._recall(request, call) or own
        if chosen != own:
            self._remember(own, chosen)
        call.options = replace(call.options, operation_id=chosen)
        try:
            yield
        except ApprovalPending:
            self._remember(request, chosen)
            raise
        except OperationRunning:
            self._remember(request, chosen, call.wall + _STILL_THE_SAME_REQUEST)
            raise
        except BaseException:
            self._forget(request, chosen)
            raise
        self._forget(request, chosen)

    def _recall(self, key: Hashable, call: Call[Any]) -> str | None:
        operation_id, until = self._earlier.get(key, (None, math.inf))
        return operation_id if call.wall < until else None

    def _remember(self, key: Hashable, operation_id: str, until: float = math.inf) -> None:
        self._earlier[key] = operation_id, until
        for oldest in list(self._earlier)[:-_MOST_REMEMBERED]:
            self._earlier.pop(oldest, None)

    def _forget(self, request: Hashable, operation_id: str) -> None:
        if operation_id in self._earlier.get(request, ()):
            self._earlier.pop(request, None)


def _request(call: Call[Any]) -> Hashable:
    """Equal for the same write, whatever receipts it comes with."""
    with suppress(Unfaithful):  # the ledger refuses such arguments itself
        caller = call.caller
        return caller.tenant, caller.user, caller.session, call.tool.name, call.tool.key_of(call.arguments)
    return None
