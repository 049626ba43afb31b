"""What a tool's owner declares about it. `policy_fields` builds these from decorators and config files."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from freshcall.core.caller import Caller, Share
from freshcall.core.conditions import Condition
from freshcall.core.outcomes import Outcome
from freshcall.core.result import Confirmation
from freshcall.core.tags import Path, Template

Mode = Literal["on", "shadow", "off"]


class Literally(Struct, frozen=True):
    value: Any


Binding = Mapping[str, Path | Literally]
"""Another tool's arguments, each from a path into this write's arguments (or `result`), or a constant."""


class Attempt(Struct, frozen=True):
    """A write, as the `approve`, `reconcile` and `confirm` hooks see it."""

    tool: str
    arguments: Mapping[str, Any]
    caller: Caller
    operation_id: str
    result: Any = None


Hook = Callable[[Attempt], Any]


class Probe(Struct, frozen=True):
    """`reconcile` or `confirm` without code: a read, and what it shows once the write has taken effect."""

    read: str
    when: Condition
    arguments: Binding | None = None
    """None binds by name, here and below."""
    unless: Condition | None = None
    """What the read shows when the write never will take effect."""
    level: Confirmation = Confirmation.REPORTED


class Undo(Struct, frozen=True):
    write: str
    arguments: Binding | None = None


class Policy(Struct, frozen=True, kw_only=True):
    version: str | None = None
    schema_version: str | None = None
    permissions: frozenset[str] = frozenset()
    timeout: float | None = None
    cost: float = 0.0
    sensitive: bool = False
    classify: Callable[[Any], Any] | Mapping[Outcome, str] | None = None
    ignore: frozenset[str] = frozenset()
    inject: frozenset[str] = frozenset()


class ReadPolicy(Policy, frozen=True, kw_only=True):
    ttl: float
    depends_on: tuple[Template, ...] | None = None
    share: Share = "user"
    vary: frozenset[str] | None = None
    bucket: Mapping[str, float] = {}
    redact: frozenset[str] = frozenset()
    keep: frozenset[str] | None = None
    empty_ttl: float | None = None
    error_ttl: float = 0.0
    stale_if_error: float | None = None
    """None acts as 0, but tells `freshcall check` that nobody has decided."""
    refresh_ahead: float = 0.0
    mode: Mode = "on"
    rollout: float = 1.0
    verify: float = 0.0


class WritePolicy(Policy, frozen=True, kw_only=True):
    changes: tuple[Template, ...] | None = None
    receipt_from: Mapping[str, Binding | None] = {}
    receipt_ttl: float = 30.0
    require: Condition | None = None
    approve: bool | Hook = False
    approve_timeout: float = 120.0
    reconcile: Hook | Probe | None = None
    confirm: Hook | Probe | None = None
    confirm_timeout: float = 5.0
    undo: Undo | None = None
    pass_id_as: str | None = None


class Undeclared(WritePolicy, frozen=True, kw_only=True):
    """A tool that nobody described. It may change anything, so it holds and stamps like a write."""
