"""The policy fields that the decorators take, for type checkers and editors. See docs/policies.md."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypedDict

from freshcall.core.caller import Share
from freshcall.core.policy import Hook, Mode
from freshcall.core.quantities import Duration

Names = str | Collection[str]


class _Fields(TypedDict, total=False):
    version: str | int
    schema_version: str | int
    permissions: Names
    timeout: Duration
    cost: float
    sensitive: bool
    classify: Callable[[Any], str | None] | Mapping[str, str]
    ignore: Names
    inject: Names


class ReadFields(_Fields, total=False):
    ttl: Duration
    depends_on: Names
    share: Share
    vary: Names
    bucket: Mapping[str, Duration]
    redact: Names
    keep: Names
    empty_ttl: Duration
    error_ttl: Duration
    stale_if_error: Duration
    refresh_ahead: Duration
    mode: Mode
    rollout: float
    verify: float


class WriteFields(_Fields, total=False):
    changes: Names
    receipt_from: Names | Mapping[str, Mapping[str, Any] | None]
    receipt_ttl: Duration
    require: str | Callable[..., Any]
    approve: bool | Hook
    approve_timeout: Duration
    reconcile: Hook | Mapping[str, Any]
    confirm: Hook | Mapping[str, Any]
    confirm_timeout: Duration
    undo: str | Mapping[str, Any]
    pass_id_as: str
