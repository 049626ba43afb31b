"""Who a call is for."""

from collections.abc import Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, NoReturn

from freshcall.core.packing import all_immutable, pack

Share = Literal["user", "tenant", "public"]
_NARROWEST_FIRST: tuple[Share, ...] = ("user", "tenant", "public")


class Sharing(NamedTuple):
    """Which callers may have the same result."""

    share: Share = "user"
    vary: frozenset[str] | None = None
    """The keys of `Caller.context` that matter; None for all."""

    def narrowed_by(self, other: "Sharing") -> "Sharing":
        vary = None if self.vary is None or other.vary is None else self.vary | other.vary
        return Sharing(min(self.share, other.share, key=_NARROWEST_FIRST.index), vary)


@dataclass(frozen=True, slots=True)
class Caller:
    """An identity. Everything but `session` is part of each cache key."""

    tenant: str = ""
    user: str = ""
    permissions: Collection[str] = frozenset()
    permission_version: str | int | None = None
    data_version: str | int | None = None
    locale: str | None = None
    session: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict, hash=False)
    scopes: dict[Sharing, bytes] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What `scope` has worked out so far."""

    def __post_init__(self) -> None:
        permissions = [self.permissions] if isinstance(self.permissions, str) else self.permissions or ()
        for name, value in (
            ("tenant", identifier(self.tenant)),
            ("user", identifier(self.user)),
            ("session", identifier(self.session) or None),
            ("permissions", frozenset(permissions)),
            ("context", MappingProxyType(dict(self.context or {}))),
        ):
            object.__setattr__(self, name, value)

    def fields(self) -> dict[str, Any]:
        """What `Caller(**fields)` makes an equal caller from."""
        named = {name: getattr(self, name) for name in self.__match_args__}
        return named | {"context": dict(self.context)}

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Caller, tuple(self.fields().values())

    def scope(self, sharing: Sharing) -> bytes:
        """Equal for two callers exactly when they may share a result. Raises `Unfaithful`."""
        share, vary = sharing
        context = {key: value for key, value in self.context.items() if vary is None or key in vary}
        parts: list[object] = [share, self.data_version, self.locale, context]
        if share != "public":
            parts += [self.tenant, self.permissions, self.permission_version]
        if share == "user":
            parts.append(self.user)
        scope = pack(parts, canonical=True)
        if all_immutable(context.values()):
            self.scopes[sharing] = scope
        return scope


def identifier(value: object) -> str:
    """An ID as text. Other objects are refused: two of them can print alike."""
    if isinstance(value, str):
        return str.__str__(value) if value.strip() else ""
    if value is None:
        return ""
    if type(value) is int or type(value).__name__ == "UUID":
        return str(value)
    raise TypeError(f"an ID is text, an integer or a UUID, not a {type(value).__name__}")


ACTING: ContextVar[Caller | None] = ContextVar("freshcall.caller", default=None)


class acting_as:
    """Make the calls in this block, and in tasks started from it, on behalf of `caller`."""

    # Not a `contextmanager`, which would pass for a decorator, and on an async function do nothing.
    __slots__ = ("_token", "caller")

    def __init__(self, caller: Caller) -> None:
        if not isinstance(caller, Caller):
            raise TypeError('acting_as takes a Caller, such as Caller(tenant="acme", user="ann")')
        self.caller = caller

    def __enter__(self) -> Caller:
        if self in OPEN_BLOCKS:
            raise RuntimeError("this acting_as is in use; write `with acting_as(caller):` for each block")
        OPEN_BLOCKS.add(self)
        self._token = ACTING.set(self.caller)
        return self.caller

    def __exit__(self, *details: object) -> None:
        OPEN_BLOCKS.discard(self)
        ACTING.reset(self._token)

    def __call__(self, function: object) -> NoReturn:
        raise TypeError("acting_as is no decorator; write `with acting_as(caller):` inside the function")


OPEN_BLOCKS: set[acting_as] = set()
"""On any thread."""


def current_caller() -> Caller | None:
    """Inside a tool or a hook, the caller that it runs for."""
    return ACTING.get()
