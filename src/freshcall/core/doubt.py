"""Whether a write that seems to have done nothing may have acted in an earlier step.

A 4xx or a refused connection speaks only for the last request. A redirect or a retry means that there was
one before it.
"""

from collections.abc import Iterator
from types import FrameType
from typing import Any

from freshcall.core.outcomes import (
    MAY_STILL_ACT,
    OUTAGES,
    Outcome,
    handled_before,
    outcome_of_error,
    status_of,
    wrapped_errors,
)

_SEE_ELSEWHERE = (301, 302, 303)  # 307 and 308 ask for the same request again, so nothing was done
_REDIRECTING = {"resolve_redirects", *(f"http_error_{status}" for status in _SEE_ELSEWHERE)}


def with_doubt(outcome: Outcome, answer: Any) -> Outcome:
    """`answer` is the exception or value that gave `outcome`, which is one of `DID_NOTHING`."""
    errors = wrapped_errors(answer) if isinstance(answer, BaseException) else []
    if any(isinstance(error, PermissionError) and error.errno for error in errors):
        return Outcome.FAILED  # from the file system, at any point of the tool's work
    if any(map(_was_redirected, [answer, *errors[1:]])):
        return Outcome.UNAVAILABLE if outcome in OUTAGES else Outcome.FAILED
    if any(map(_was_retried, errors)):
        return Outcome.UNAVAILABLE
    for handled in map(handled_before, errors):
        if handled is None or any(handled is each for each in errors):
            continue
        if (doubt := outcome_of_error(handled)) in MAY_STILL_ACT:
            return doubt
    return outcome


def _was_redirected(answer: Any) -> bool:
    histories = [getattr(source, "history", None) for source in (answer, getattr(answer, "response", None))]
    for frame in _frames(answer):  # an error without a response says it only by where it was raised
        if frame.f_code.co_name in _REDIRECTING:
            return True
        if frame.f_globals.get("__name__", "").startswith(("httpx", "aiohttp")):
            histories.append(frame.f_locals.get("history"))
    steps = [step for history in histories if isinstance(history, list | tuple) for step in history]
    return any(status_of(step) in _SEE_ELSEWHERE for step in steps)


def _was_retried(error: BaseException) -> bool:
    """urllib3 tries again by calling itself, and keeps the failures so far in its `Retry`."""
    for frame in _frames(error):
        if frame.f_code.co_name == "urlopen":
            for attempt in getattr(frame.f_locals.get("retries"), "history", ()):
                if attempt.error is None or outcome_of_error(attempt.error) is not Outcome.UNREACHABLE:
                    return True
    return False


def _frames(answer: object) -> Iterator[FrameType]:
    from traceback import walk_tb  # kept out of start-up

    return (frame for frame, _ in walk_tb(getattr(answer, "__traceback__", None)))
