"""Running a tool's own function, and saying what came of it."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from freshcall.core.doubt import with_doubt
from freshcall.core.log import warn
from freshcall.core.outcomes import DID_NOTHING, RESULTS, Outcome
from freshcall.core.parameters import Arguments
from freshcall.engine.call import Call
from freshcall.engine.frame import Frame
from freshcall.engine.steps import Flow, Run, Signal
from freshcall.engine.tool import Tool, WriteTool

ASYNC_TIMEOUT = 300.0
"""For async tools without a timeout. A `def` has none by default: it would have to leave its thread."""


class Answer(Struct):
    outcome: Outcome
    value: Any = None
    error: BaseException | None = None
    straggler: Signal | None = None
    """The function is still running on a thread. The signal's value will be (result, error)."""


def timeout_of(tool: Tool[Any]) -> float | None:
    return tool.policy.timeout or tool.upstream.timeout or (ASYNC_TIMEOUT if tool.is_async else None)


def take_turn(call: Call[Any]) -> Flow[Callable[[], None]]:
    """A place at the upstream."""
    upstream = call.tool.upstream
    loan = call.parent.loans.get(upstream) if call.parent else None
    leave: Callable[[], None] = yield from upstream.enter(call.caller.tenant, timeout_of(call.tool), loan)
    return leave


def ask_origin(
    call: Call[Any], arguments: Arguments, frame: Frame, leave: Callable[[], None]
) -> Flow[Answer]:
    """Never raises what the tool raised. Gives the place back once the function has really ended."""
    tool = call.tool
    function = call.as_written or tool.parameters.bound_to(tool.function, arguments)
    run = Run(function, tool.is_async, call.caller, timeout_of(tool), frame)
    value, error = None, None
    try:
        value = yield run
    except GeneratorExit:
        raise
    except BaseException as raised:
        error = raised
    finally:
        frame.is_open = False
        tool.is_sensitive |= frame.sensitive
        if run.straggler:
            run.straggler.listen(leave)
        else:
            leave()
    if not run.began:
        return Answer(Outcome.UNREACHABLE, error=error)
    answer = judged(tool, value, error)
    answer.straggler = run.straggler
    if answer.outcome not in RESULTS:
        tool.counts[f"origin_error:{answer.outcome}"] += 1
    return answer


def judged(tool: Tool[Any], value: Any, error: BaseException | None) -> Answer:
    try:
        outcome = _classified(tool, value, error) or _by_default(tool, value, error)
    except Exception as fault:
        warn("classify failed for %s with %s, so the call counts as failed.", tool.name, type(fault).__name__)
        outcome = Outcome.FAILED
    if error is not None and outcome in RESULTS:  # an exception cannot be handed out as a result
        outcome = Outcome.FAILED
    return Answer(outcome, value, error)


def _by_default(tool: Tool[Any], value: Any, error: BaseException | None) -> Outcome:
    outcome = tool.dialect.outcome(value) if error is None else tool.dialect.outcome_of_error(error)
    if outcome in DID_NOTHING and isinstance(tool, WriteTool):
        return with_doubt(outcome, value if error is None else error)
    return outcome


def _classified(tool: Tool[Any], value: Any, error: BaseException | None) -> Outcome | None:
    classify = tool.policy.classify
    if classify is None or not isinstance(error, Exception | None):
        return None
    if callable(classify):
        verdict = classify(value if error is None else error)
        return Outcome(verdict.replace("-", "_")) if verdict else None
    text = tool.dialect.text(value) if error is None else str(error)
    return next((outcome for outcome, pattern in classify.items() if re.search(pattern, text)), None)
