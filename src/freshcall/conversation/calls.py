"""One of the model's tool calls, taken through the gateway and put into words."""

from __future__ import annotations

from copy import deepcopy
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from freshcall.conversation.entries import Answered, Call
from freshcall.conversation.formats import format_of
from freshcall.conversation.notices import timestamp
from freshcall.conversation.results import shortened, unpacked
from freshcall.conversation.terms import Terms
from freshcall.conversation.toolset import wire_name
from freshcall.core.caller import Caller
from freshcall.core.errors import (
    ApprovalPending,
    BadArguments,
    NotAllowed,
    OperationRunning,
    OutcomeUnknown,
    Refused,
    ReplayedFailure,
    StoreUnavailable,
    UnknownTool,
)
from freshcall.core.policy_fields import as_texts
from freshcall.core.result import Status
from freshcall.engine.execution import OUTCOME_UNKNOWN
from freshcall.engine.steps import Flow
from freshcall.engine.tool import WriteTool
from freshcall.gateway import shown
from freshcall.gateway.model_calls import Reply, reply_to
from freshcall.usage.events import ToolUsed

_INTERRUPTED = f"Error: the application stopped while this call was under way. {OUTCOME_UNKNOWN}"
# These say "did not run" without having asked the ledger, so they say nothing about an earlier attempt.
_BEFORE_THE_LEDGER = (UnknownTool, NotAllowed, BadArguments, StoreUnavailable)


class Done(NamedTuple):
    answer: Answered
    used: ToolUsed


class Calls:
    """The tools that one caller is offered at one moment."""

    def __init__(self, terms: Terms, caller: Caller) -> None:
        self._terms, self._gateway, self._caller = terms, terms.gateway, caller
        wanted = ["*"] if terms.tools is None else as_texts(terms.tools)
        self.tools = {
            wire_name(tool.name): tool
            for tool in terms.gateway.toolbox.visible_to(caller)
            if any(fnmatchcase(tool.name, pattern) for pattern in wanted)
        }

    def forbidden(self, names: set[str], otherwise: set[str]) -> set[str]:
        """Those that need a permission which the caller lacks. For tools that are gone, `otherwise` says."""
        toolbox = self._gateway.toolbox
        allowed = {wire_name(tool.name) for tool in toolbox.visible_to(self._caller)}
        return (names.intersection(map(wire_name, toolbox.tools)) | otherwise) - allowed

    def is_write(self, call: Call) -> bool:
        return isinstance(self.tools.get(call.name), WriteTool)

    def is_declared_write(self, call: Call) -> bool:
        return isinstance(tool := self.tools.get(call.name), WriteTool) and tool.is_declared

    def are_same(self, first: Call, second: Call) -> bool:
        """Whatever receipts they came with."""
        if first.name != second.name or isinstance(first.arguments, str) or isinstance(second.arguments, str):
            return False
        added = dict.fromkeys(shown.added_parameters(self.tools[first.name]).values())
        return first.arguments | added == second.arguments | added

    def run(self, call: Call, operation_id: str | None = None, again: bool = False) -> Flow[Done]:
        """`again`: the call was started before, and nobody recorded how it went."""
        if again and operation_id is None:
            return self._done(call, _INTERRUPTED, "error", is_error=True, unsettled=True)
        reply = yield from self._reply_to(call, operation_id)
        error, result = reply.error, reply.result
        text, images = unpacked(
            self.tools.get(call.name), reply, format_of(self._terms.provider).takes_images
        )
        # The history goes with every later request, so one huge result would end the conversation.
        text = shortened(text, self._terms.max_result_length) or ("(image)" if images else "(no output)")
        resumable = isinstance(error, ApprovalPending | OperationRunning)
        if again and isinstance(error, _BEFORE_THE_LEDGER):
            error, text, resumable = None, _INTERRUPTED, True
        if result and result.status in (Status.MISS, Status.BYPASS):  # it stays long after it was true
            text += f"\n[freshcall] Observed {timestamp(result.observed_at.timestamp())}."
        unknown = isinstance(error, OutcomeUnknown) or (self.is_write(call) and OUTCOME_UNKNOWN in text)
        return self._done(
            call,
            text,
            result.status if result else _status_of(error),
            is_error=reply.is_error,
            operation_id=operation_id,
            sources=list(map(wire_name, error.current)) if isinstance(error, Refused) else [call.name],
            images=images,
            unsettled=resumable or unknown,
            resumable=resumable,
        )

    def skip(self, call: Call, why: str) -> Answered:
        text = f"Error: not run, because {why}."
        return self._done(call, text, "refused", is_error=True).answer

    def _reply_to(self, call: Call, operation_id: str | None) -> Flow[Reply]:
        if (tool := self.tools.get(call.name)) is None:
            return _refusal(UnknownTool(f"No tool named {call.name[:200]!r} is available to this user."))
        if isinstance(call.arguments, str):
            return _refusal(BadArguments(f"The arguments for {call.name} are not a JSON object. Try again."))
        said = deepcopy(call.arguments)  # a tool that changes its arguments must not change the history
        options: dict[str, Any] = {"operation_id": operation_id, "handles": self._terms.inject}
        return (yield from reply_to(self._gateway, tool.name, said, self._caller, **options))

    def _done(self, call: Call, text: str, status: str, **flags: Any) -> Done:
        at, tool = self._gateway.engine.link.clock.wall(), self.tools.get(call.name)
        answer = Answered(call.id, call.name, text.encode(errors="replace").decode(), **flags, at=at)
        # A tool that is not offered may still be a write that was refused.
        is_write = isinstance(tool or self._gateway.toolbox.tools.get(call.name), WriteTool)
        return Done(answer, ToolUsed(is_write, str(status), tool.policy.cost if tool else 0.0))


def _refusal(error: Refused) -> Reply:
    return Reply(shown.error_text(error), True, error=error)


def _status_of(error: Exception | None) -> str:
    if isinstance(error, ReplayedFailure):
        return Status.REPLAYED
    return "refused" if isinstance(error, Refused) else "error"
