"""The ways in which tools commonly report an error as text."""

import re

TRANSIENT = r"(?i:timed? ?out|unavailable|connection|\b5\d\d (?:internal|bad gateway|server))"
"""Within an error: the call may have taken effect, and says nothing about the data."""

_PATTERNS = (
    r"^Error:",
    r"^\s*(?i:error|failed|failure|exception|traceback)\b",
    r"^[\w.]+(?:Error|Exception)\b",
    r'^\{\s*"error"\s*:\s*(?:"[^"]|\{\s*"|true)',
    r'^\{\s*"(?:success|ok)"\s*:\s*false',
    r'^\{\s*"status"\s*:\s*"error"',
)
_first_match = re.compile("|".join(f"({pattern})" for pattern in _PATTERNS)).match


def error_pattern(text: str) -> str | None:
    """The pattern for `classify` that takes this result as an error."""
    match = _first_match(text)
    return _PATTERNS[match.lastindex - 1] if match and match.lastindex else None
