"""Durations, sizes and names as people type them."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta

from freshcall.core.errors import ConfigError

Duration = float | str | timedelta

_SECONDS = {
    name: seconds
    for names, seconds in {
        "ms millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 604800,
    }.items()
    for name in names.split()
}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_LONGEST = 100 * 365 * 86400  # keeps every expiry time within what datetime can hold
_TERM = r"(\d+(?:\.\d+)?) *([a-z]+) *"


def seconds(value: object) -> float:
    """A number of seconds, a `timedelta`, or text such as "30s" and "1h 30m"."""
    amount = value.total_seconds() if isinstance(value, timedelta) else _amount(value, _SECONDS)
    if not 0 <= amount <= _LONGEST:
        raise ConfigError(f'{value!r} is not a duration; write seconds, or "500ms", "30s", "5m", "2h", "7d"')
    return amount


def size(value: object) -> int:
    """A number of bytes, or text such as "64MiB"."""
    amount = _amount(value, _BYTES)
    if not 0 < amount < math.inf:
        raise ConfigError(f'{value!r} is not a size; write bytes, or "500KB", "64MiB", "1GiB"')
    return int(amount)


def _amount(value: object, units: Mapping[str, float]) -> float:
    """The quantity in its base unit, or NaN."""
    if isinstance(value, bool) or not isinstance(value, int | float | str) or len(str(value)) > 64:
        return math.nan
    text = str(value).strip().lower()
    if re.fullmatch(f"(?:{_TERM})+", text):
        return sum(float(number) * units.get(unit, math.nan) for number, unit in re.findall(_TERM, text))
    try:
        return float(text)
    except ValueError:
        return math.nan


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The second half of an error message: the nearest choice, or all of them."""
    import difflib

    names = sorted(map(str, choices))
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names[:40])}" if names else "there are none"
