"""The operation ID of a model's write: where in the conversation it was asked for."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from freshcall.core.errors import ApprovalPending, OperationRunning, Unfaithful
from freshcall.core.hashing import fingerprint, spelled_out
from freshcall.engine.call import Call

_MOST_REMEMBERED = 4096


class OperationIds:
    """Two refusals tell a model to send the same call again. That call, from a new place, keeps the ID."""

    def __init__(self) -> None:
        self._earlier: dict[Hashable, str] = {}
        """By the request that waits, and then by the ID of the place that took it up."""

    @contextmanager
    def naming(self, call: Call[Any], place: Callable[[], object] | None) -> Iterator[None]:
        if place is None:
            yield
            return
        own, request = f"call_{fingerprint(spelled_out(repr(place()), call.tool.name))}", _request(call)
        chosen = self._earlier.get(own) or self._earlier.get(request) or own
        if chosen != own:
            self._remember(own, chosen)
        call.options = replace(call.options, operation_id=chosen)
        try:
            yield
        except (ApprovalPending, OperationRunning):
            self._remember(request, chosen)
            raise
        except BaseException:
            self._forget(request, chosen)
            raise
        self._forget(request, chosen)

    def _remember(self, key: Hashable, operation_id: str) -> None:
        self._earlier[key] = operation_id
        for oldest in list(self._earlier)[:-_MOST_REMEMBERED]:
            self._earlier.pop(oldest, None)

    def _forget(self, request: Hashable, operation_id: str) -> None:
        if self._earlier.get(request) == operation_id:
            self._earlier.pop(request, None)


def _request(call: Call[Any]) -> Hashable:
    """Equal for the same write, whatever receipts it comes with."""
    with suppress(Unfaithful):  # the ledger refuses such arguments itself
        caller = call.caller
        return caller.tenant, caller.user, caller.session, call.tool.name, call.tool.key_of(call.arguments)
    return None
