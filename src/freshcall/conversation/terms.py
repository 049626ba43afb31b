"""What the application says about a conversation. None of it is stored, so each request uses the latest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from freshcall.conversation.formats import format_of
from freshcall.conversation.notices import Notice, NoticeSource
from freshcall.core.caller import Caller, current_caller, identifier
from freshcall.core.errors import ConfigError, NoCaller, NotAllowed
from freshcall.core.policy_fields import as_count, as_table, as_text, as_texts, converted, expecting
from freshcall.gateway.facade import Gateway

_OURS = {
    "model",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
    "previous_response_id",
    "conversation",
}
_OPTIONS = {
    "model": as_text,
    "rules": as_text,
    "persona": as_text,
    "caller": expecting("a Caller", lambda value: isinstance(value, Caller)),
    "tools": as_texts,
    "inject": as_table,
    "settings": as_table,
    "feeds": expecting("a list of feeds", lambda value: isinstance(value, Collection)),
    "wake": expecting("a function of a notice", callable),
    "compact_after": as_count,
    "max_steps": as_count,
    # Less would cut into the receipt.
    "max_result_length": expecting("500 or more", lambda value: type(value) is int and value >= 500),
}
_MAY_BE_NONE = ("caller", "tools", "wake", "compact_after")


@dataclass(eq=False, repr=False)
class Terms:
    gateway: Gateway
    id: str
    """Names the conversation among its user's. Opening the same ID again resumes it."""
    _: KW_ONLY
    provider: str
    """`anthropic`, `openai` (Chat Completions), `openai-responses` or `deepseek`."""
    model: str
    rules: str = ""
    """The system text that all users share."""
    persona: str = ""
    """The system text that follows it."""
    caller: Caller | None = None
    """By default, whoever `acting_as` or the gateway names at each call."""
    tools: Collection[str] | None = None
    """Names or glob patterns. By default, every tool that the caller may use."""
    inject: Mapping[str, Any] = field(default_factory=dict)
    """Values for the arguments that tools hide from the model."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """More arguments for every request, such as `max_tokens`. None leaves one out."""
    feeds: Sequence[NoticeSource] = ()
    wake: Callable[[Notice], bool] | None = None
    """Picks the feeds' notices that are worth a model call of their own."""
    compact_after: int | None = 60_000
    """Summarize once the prompt has grown by this many tokens. None: never."""
    max_steps: int = 50
    """Replies in a row that call tools, before `TooManySteps`."""
    max_result_length: int = 100_000
    """Characters of one tool result that the model is shown."""

    def __post_init__(self) -> None:
        self.id = identifier(self.id)
        if not self.id:
            raise ConfigError("A conversation needs an ID, so that it can be resumed.")
        format_of(self.provider)
        self._check_options()
        first = self._named_caller()
        self._owner = (first.tenant, first.user) if first else None

    def _check_options(self) -> None:
        given = (name for name in _OPTIONS if name not in _MAY_BE_NONE or getattr(self, name) is not None)
        converted({name: getattr(self, name) for name in given}, _OPTIONS)
        if taken := sorted(_OURS.intersection(self.settings)):
            raise ConfigError(f"settings cannot hold {taken[0]!r}: the conversation builds that part itself.")

    def _named_caller(self) -> Caller | None:
        caller = self.caller or current_caller() or self.gateway.engine.default_caller
        return caller if caller and caller.tenant and caller.user else None

    def _present_caller(self) -> Caller:
        """The owner as they are now, with a session."""
        if (caller := self._named_caller()) is None:
            raise NoCaller(
                'A conversation belongs to one user. Give it caller=Caller(tenant="acme", user="ann"), '
                "or use it within acting_as(...)."
            )
        acting = current_caller() or caller
        self._owner = self._owner or (caller.tenant, caller.user)
        if not self._owner == (caller.tenant, caller.user) == (acting.tenant, acting.user):
            raise NotAllowed("This conversation belongs to another user.")
        permissions = frozenset(caller.permissions).intersection(acting.permissions)
        return replace(caller, permissions=permissions, session=caller.session or self.id)
