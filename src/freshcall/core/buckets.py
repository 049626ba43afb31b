"""`bucket`: rounding a time argument down, so that calls a moment apart ask the same question."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECONDS_FROM = 10**11  # as seconds this is the year 5138; as milliseconds, 1973


def round_down(value: Any, seconds: float) -> Any:
    """A datetime, ISO 8601 text or Unix time, in the form that it came in. Anything else is unchanged."""
    if isinstance(value, datetime):
        # By the value's own wall clock, so that a day starts at its local midnight.
        return value - (value.replace(tzinfo=UTC) - _EPOCH) % timedelta(seconds=seconds)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        step = seconds * 1000 if value >= _MILLISECONDS_FROM else seconds
        return value - value % (step if type(value) is float else max(int(step), 1))
    if isinstance(value, str) and value[10:11] in ("T", " "):
        try:
            text = round_down(datetime.fromisoformat(value), seconds).isoformat(value[10])
        except (ValueError, OverflowError):
            return value
        return text.replace("+00:00", "Z") if value.endswith("Z") else text
    return value
