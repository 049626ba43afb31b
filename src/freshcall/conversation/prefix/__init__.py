"""The prefix audit: where recorded requests stop matching each other, why, and what to do."""

from freshcall.conversation.prefix.audit import Audit, Comparison, audit
from freshcall.conversation.prefix.causes import CAUSES, Break
from freshcall.conversation.prefix.recording import BrokenLine, read_requests, record_requests

__all__ = [
    "CAUSES",
    "Audit",
    "Break",
    "BrokenLine",
    "Comparison",
    "audit",
    "read_requests",
    "record_requests",
]
