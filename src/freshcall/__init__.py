"""Safe reuse of reads, and writes that run once, for the tools of LLM agents."""

from freshcall.core.caller import Caller, acting_as, current_caller
from freshcall.core.errors import ConfigError, FreshcallError, Refused, ReplayedFailure, TimedOut
from freshcall.core.limits import Limits
from freshcall.core.outcomes import Outcome
from freshcall.core.policy import Attempt
from freshcall.core.result import Acknowledgement, Confirmation, Result, Status
from freshcall.gateway.facade import Gateway

__all__ = [
    "Acknowledgement",
    "Attempt",
    "Caller",
    "ConfigError",
    "Confirmation",
    "FreshcallError",
    "Gateway",
    "Limits",
    "Outcome",
    "Refused",
    "ReplayedFailure",
    "Result",
    "Status",
    "TimedOut",
    "acting_as",
    "current_caller",
]
