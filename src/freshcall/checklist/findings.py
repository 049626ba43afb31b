"""What the checklist can find."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Level = Literal["error", "warning"]

RULES = {
    "upstream": "every upstream lists its tools",
    "unclassified": "every tool is declared a read or a write",
    "cached-write": "no write or destructive tool is cached",
    "wide-sharing": "personal data is not shared between users",
    "long-ttl": "personal data is not kept for long",
    "sensitive-field": "secrets are redacted, or stay out of the store",
    "unstamped-tag": "something changes each tag that a read depends on",
    "unused-tag": "some read depends on each tag that is changed",
    "undecided": "empty results and outages have been thought about",
    "store": "the store is reachable, durable, and keeps the ledger",
    "untried": "each read was tried in shadow mode or on some users",
    "wrong-hits": "shadow mode and verify found no wrong hits",
}

_MOST_NAMED = 5


class Finding(Struct, frozen=True):
    rule: str
    level: Level
    subject: str
    """A tool, upstream or feed, or "store"."""
    problem: str
    fix: str


def listed(names: Iterable[str]) -> str:
    ordered = sorted(set(names))
    more = f" and {len(ordered) - _MOST_NAMED} more" if len(ordered) > _MOST_NAMED else ""
    return ", ".join(ordered[:_MOST_NAMED]) + more
