"""Errors as HTTP shows them: `application/problem+json` (RFC 9457), with a `code` for programs."""

import math
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from starlette.responses import Response

from freshcall.core.errors import Refused
from freshcall.core.log import warn
from freshcall.core.outcomes import Outcome
from freshcall.core.plain import plain
from freshcall.gateway.facade import Gateway
from freshcall.mcp.presenting import refusal_details
from freshcall.server.responses import encoded

PROBLEM_JSON = "application/problem+json"

STATUS_OF_REFUSAL = {
    "bad_arguments": 422,
    "not_allowed": 403,
    "approval_denied": 403,
    "unknown_tool": 404,
    "unknown_operation": 404,
    "receipt_missing": 428,
    "requirement_failed": 412,
    "busy": 429,
    "origin_unavailable": 503,
    "store_unavailable": 503,
    "ledger_unsafe": 503,
}
"""Any other refusal of a receipt is 412, and the rest are 409."""

STATUS_OF_OUTCOME = {Outcome.RATE_LIMITED: 429, Outcome.UNREACHABLE: 503}
"""Any other failure of a tool is 424. A 502 or 504 would make load balancers send a write again."""


class Problem(Exception):
    def __init__(
        self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None, **more: Any
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.headers = status, code, dict(headers or {})
        self.more = {name: value for name, value in more.items() if value is not None}

    def response(self) -> Response:
        title = HTTPStatus(self.status).phrase
        body = {"title": title, "status": self.status, "code": self.code, "detail": str(self), **self.more}
        return Response(encoded(plain(body)), self.status, self.headers, PROBLEM_JSON)


def problem_of_refusal(gateway: Gateway, refusal: Refused, status: int | None = None) -> Problem:
    code = refusal.code
    status = status or STATUS_OF_REFUSAL.get(code, 412 if code.startswith("receipt_") else 409)
    wait = math.ceil(getattr(refusal, "retry_after", 1))
    headers = {"Retry-After": str(wait)} if status in (429, 503) else None
    return Problem(status, detail=str(refusal), headers=headers, **refusal_details(gateway, refusal))


def unauthenticated(detail: str) -> Problem:
    return Problem(401, "unauthenticated", detail)


def unexpected(error: Exception) -> Problem:
    """The exception's text is left out, since it may hold arguments and results."""
    kind, place = type(error).__name__, traceback.extract_tb(error.__traceback__)[-1]
    warn("A request failed with %s at %s:%s.", kind, place.filename, place.lineno)
    return Problem(500, "internal_error", f"The gateway failed with {kind}. Its log says where.")
