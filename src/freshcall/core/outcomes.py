"""What an origin's answer means. Clients' exceptions are known by shape and name, so none is imported."""

import re
import sys
from collections.abc import Mapping
from enum import StrEnum
from typing import Any


class Outcome(StrEnum):
    SUCCESS = "success"
    EMPTY = "empty"
    REJECTED = "rejected"
    """The origin said no and did nothing."""
    DENIED = "denied"
    RATE_LIMITED = "rate_limited"
    UNREACHABLE = "unreachable"
    """No connection was made, so nothing was sent."""
    UNAVAILABLE = "unavailable"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    FAILED = "failed"
    """Any other error."""


RESULTS = frozenset({Outcome.SUCCESS, Outcome.EMPTY})
OUTAGES = frozenset({Outcome.RATE_LIMITED, Outcome.UNREACHABLE, Outcome.UNAVAILABLE, Outcome.TIMEOUT})
DID_NOTHING = frozenset({Outcome.REJECTED, Outcome.DENIED, Outcome.RATE_LIMITED, Outcome.UNREACHABLE})
MAY_STILL_ACT = frozenset({Outcome.UNAVAILABLE, Outcome.TIMEOUT, Outcome.CANCELLED})

_BY_STATUS = {
    401: Outcome.DENIED,
    403: Outcome.DENIED,
    408: Outcome.TIMEOUT,
    409: Outcome.FAILED,  # often "already done", so it cannot count as "did nothing"
    429: Outcome.RATE_LIMITED,
    504: Outcome.TIMEOUT,
}
# The first row that matches a name among an exception's classes decides.
_BY_CLASS_NAME = (
    (
        Outcome.UNREACHABLE,
        r"ConnectionRefusedError|gaierror|Connect(Error|Timeout)|(ClientConnector|NewConnection)Error|PoolTimeout",
    ),
    (Outcome.TIMEOUT, r".*Timeout.*|DeadlineExceeded"),
    (
        Outcome.UNAVAILABLE,
        r".*Connection(Closed)?(Error)?|(Transport|Network|Protocol|URL|ChunkedEncoding|ClientPayload)Error"
        r"|(Operational|Interface|BrokenResource|ClosedResource|EOF|IncompleteRead)Error|IncompleteRead",
    ),
    (Outcome.DENIED, r"PermissionError"),
)
_ERROR_TEXT = r"\s*Error:"
_LONGEST_CHAIN = 8


def outcome_of_status(status: int) -> Outcome | None:
    """For an HTTP status; None below 400."""
    if not 400 <= status < 600:
        return None
    return _BY_STATUS.get(status, Outcome.REJECTED if status < 500 else Outcome.UNAVAILABLE)


def outcome_of_error(error: BaseException) -> Outcome:
    if not isinstance(error, Exception):
        return Outcome.CANCELLED
    if isinstance(error, ExceptionGroup):  # its other tasks may have acted, so it is never a rejection
        unsure = (outcome for outcome in map(outcome_of_error, error.exceptions) if outcome in MAY_STILL_ACT)
        return next(unsure, Outcome.FAILED)
    causes = wrapped_errors(error)
    for cause in causes:
        if outcome := outcome_of_status(status_of(cause)) or _by_class(cause):
            # requests and urllib have one class for a connection that was lost and one that was never made.
            never_made = outcome is Outcome.UNAVAILABLE and _by_class(causes[-1]) is Outcome.UNREACHABLE
            return Outcome.UNREACHABLE if never_made and not status_of(cause) else outcome
    # Raised while handling another error. That one may be from an earlier step, so only doubt carries over.
    handled = handled_before(error)
    doubt = Outcome.FAILED if handled is None else outcome_of_error(handled)
    return doubt if doubt in MAY_STILL_ACT else Outcome.FAILED


def outcome_of_value(value: Any) -> Outcome:
    if isinstance(value, str):
        if re.match(_ERROR_TEXT, value):
            return Outcome.FAILED
    elif isinstance(value, Mapping):
        if value.get("error"):
            return Outcome.FAILED
    elif hasattr(value, "raise_for_status"):
        return outcome_of_status(status_of(value)) or Outcome.SUCCESS
    empty = value is None or (isinstance(value, str | bytes | list | tuple | dict | set) and not value)
    return Outcome.EMPTY if empty else Outcome.SUCCESS


def wrapped_errors(error: BaseException) -> list[BaseException]:
    """The error, then the one that it stands for, and so on."""
    errors = [error]
    while len(errors) < _LONGEST_CHAIN:
        inner = [each for each in (errors[-1].__cause__, *errors[-1].args) if isinstance(each, BaseException)]
        if not inner:
            break
        errors.append(inner[0])
    return errors


def handled_before(error: BaseException) -> Exception | None:
    """What the tool was handling when it raised this; not what its caller is handling still."""
    handled = error.__context__
    return handled if isinstance(handled, Exception) and handled is not sys.exception() else None


def _by_class(error: BaseException) -> Outcome | None:
    names = [cls.__name__ for cls in type(error).__mro__]
    matching = (
        outcome for outcome, pattern in _BY_CLASS_NAME for name in names if re.fullmatch(pattern, name)
    )
    return next(matching, None)


def status_of(source: object) -> int:
    response = getattr(source, "response", None)
    candidates = [
        getattr(source, "status_code", None),
        getattr(source, "status", None),
        getattr(response, "status_code", None),
        response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None,
    ]
    return next((status for status in candidates if isinstance(status, int)), 0)
