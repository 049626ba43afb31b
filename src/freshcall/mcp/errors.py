"""How a request to an upstream fails without an answer. The outcome decides if a write may run again."""

from freshcall.core.errors import FreshcallError
from freshcall.core.outcomes import Outcome, outcome_of_status


class UpstreamError(FreshcallError):
    outcome: Outcome


class UpstreamUnreachable(UpstreamError):
    outcome = Outcome.UNREACHABLE

    def __init__(self, upstream: str, why: str) -> None:
        super().__init__(f"The upstream {upstream!r} is not available: {why}. Nothing was sent to it.")


class UpstreamLost(UpstreamError):
    outcome = Outcome.UNAVAILABLE

    def __init__(self, upstream: str) -> None:
        super().__init__(
            f"The upstream {upstream!r} stopped or disconnected before it answered, and may have acted on "
            "the request. The next call connects to it again."
        )


class UpstreamStatus(UpstreamError):
    def __init__(self, upstream: str, status_code: int) -> None:
        super().__init__(f"The upstream {upstream!r} answered with HTTP status {status_code}.")
        self.status_code = status_code
        self.outcome = outcome_of_status(status_code) or Outcome.FAILED
