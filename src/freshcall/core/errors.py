"""Everything that freshcall raises."""

from __future__ import annotations

from typing import Any, ClassVar


class FreshcallError(Exception):
    """The base of freshcall's own errors. A tool's exceptions pass through unchanged."""


class ConfigError(FreshcallError, ValueError):
    """A mistake in a policy, a config file or an input file."""


class FieldError(ConfigError):
    """Its message starts with a key, which the tables around that key extend."""

    @classmethod
    def under(cls, key: str, error: ConfigError) -> FieldError:
        return cls(f"{key}{'.' if isinstance(error, FieldError) else ': '}{error}")


class Unfaithful(FreshcallError):
    """A value cannot be keyed or stored so that it comes back the same."""


class PastLimit(Unfaithful):
    """It is too large or too deep."""


class StoreDown(FreshcallError):
    """A store failed or was too slow. What it was asked to do may or may not have happened."""


class WrongStore(StoreDown, ConfigError):
    """This process must not use the store: an error at start, and like an outage after that."""


class TimedOut(FreshcallError, TimeoutError):
    """A tool did not answer within its timeout."""


class ReplayedFailure(FreshcallError):
    """An operation was repeated, and its one run had raised. The message is the recorded one."""

    status: ClassVar[str] = "replayed"

    def __init__(self, message: str, operation_id: str | None = None) -> None:
        super().__init__(message)
        self.operation_id = operation_id


class Refused(FreshcallError):
    """The call did not run. The message tells a model what happened and what to do next."""

    code: str = "refused"
    """The cause, for programs."""

    def __init__(self, message: str, *, code: str | None = None, operation_id: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.operation_id = operation_id
        self.current: dict[str, Any] = {}
        """What the reads behind a refused write say now, by the name of the read."""


class NoCaller(Refused):
    code = "no_caller"


class NotAllowed(Refused):
    code = "not_allowed"


class UnknownTool(Refused):
    code = "unknown_tool"


class BadArguments(Refused, TypeError):
    code = "bad_arguments"


class Busy(Refused):
    """The upstream's concurrency limit was not freed in time."""

    code = "busy"


class OriginUnavailable(Refused):
    """The origin was rate-limited or down a moment ago, and `error_ttl` says not to ask yet."""

    code = "origin_unavailable"
    retry_after: float = 0.0


class StoreUnavailable(Refused):
    """The call needs the store in order to be safe."""

    code = "store_unavailable"


class SessionCancelled(Refused):
    code = "session_cancelled"


class ReceiptRefused(Refused):
    """`code` is `receipt_` and one of missing, unknown, mismatched, expired, spent and outdated."""

    code = "receipt_unknown"


class RequirementFailed(Refused):
    code = "requirement_failed"


class OperationConflict(Refused):
    """The operation ID belongs to another tool or other arguments, or is in the wrong state."""

    code = "operation_conflict"


class OperationRunning(Refused):
    code = "operation_running"


class OutcomeUnknown(Refused):
    code = "outcome_unknown"


class ApprovalPending(Refused):
    code = "approval_pending"


class ApprovalDenied(Refused):
    code = "approval_denied"
