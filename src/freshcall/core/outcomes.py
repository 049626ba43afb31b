"""What an origin's answer means. Clients' exceptions are known by shape and name, so none is imported."""

import re
from collections.abc import Iterator, Mapping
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
    (Outcome.UNREACHABLE, r"ConnectionRefusedError|Connect(Error|Timeout)|ClientConnectorError|PoolTimeout"),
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
    for cause in _causes(error):
        if outcome := outcome_of_status(_status(cause)):
            return outcome
        names = [cls.__name__ for cls in type(cause).__mro__]
        for outcome, pattern in _BY_CLASS_NAME:
            if any(re.fullmatch(pattern, name) for name in names):
                return outcome
    # Raised while handling another error. That one may be from an earlier step, so only doubt carries over.
    handled = error.__context__
    doubt = outcome_of_error(handled) if isinstance(handled, Exception) else Outcome.FAILED
    return doubt if doubt in MAY_STILL_ACT else Outcome.FAILED


def outcome_of_value(value: Any) -> Outcome:
    if isinstance(value, str):
        if re.match(_ERROR_TEXT, value):
            return Outcome.FAILED
    elif isinstance(value, Mapping):
        if value.get("error"):
            return Outcome.FAILED
    elif hasattr(value, "raise_for_status"):
        return outcome_of_status(_status(value)) or Outcome.SUCCESS
    empty = value is None or (isinstance(value, str | bytes | list | tuple | dict | set) and not value)
    return Outcome.EMPTY if empty else Outcome.SUCCESS


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        yield error
        error = error.__cause__


def _status(source: object) -> int:
    response = getattr(source, "response", None)
    candidates = [
        getattr(source, "status_code", None),
        getattr(source, "status", None),
        getattr(response, "status_code", None),
        response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None,
    ]
    return next((status for status in candidates if isinstance(status, int)), 0)
