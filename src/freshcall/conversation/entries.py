"""What a conversation's log is made of. Entries are only ever added."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from freshcall.usage.events import Outcome

Purpose = Literal["answer", "summary"]
Stop = Literal["done", "calls", "paused", "cut_off", "refused"]
Content = str | list[dict[str, Any]]


class Call(msgspec.Struct, frozen=True):
    """A tool call as the model made it. `arguments` is text where the model's JSON was no object."""

    id: str
    name: str
    arguments: dict[str, Any] | str


class Image(msgspec.Struct, frozen=True):
    media_type: str
    data: str
    """In base64."""
    side: int
    """The longer one, in pixels."""


class _Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag=str.lower):
    at: float


class Setup(_Entry, frozen=True):
    """The rules, the persona or the tools differ from those of the request before."""

    digest: str
    withdrawn: list[str] = []
    """Tools that the model has called, and that the user may no longer use."""


class Said(_Entry, frozen=True):
    content: Content
    context: dict[str, str] = {}


class Retracted(_Entry, frozen=True):
    """The user's messages since the last reply are taken back with their context, and long results cut."""


class Noticed(_Entry, frozen=True):
    text: str
    context_lines: int = 0
    """How many of its lines are the context of a user's message."""


class Asked(_Entry, frozen=True):
    """A request was handed to the application."""

    purpose: Purpose = "answer"


class Reply(_Entry, frozen=True):
    """What the model answered."""

    text: str
    calls: list[Call]
    stop: Stop
    items: list[dict[str, Any]]
    """The provider's own blocks, messages or items, to be sent back."""
    prompt_tokens: int = 0


class Started(_Entry, frozen=True):
    """The next unanswered call, which may change data, is about to be sent."""

    operation_id: str | None = None


class Answered(_Entry, frozen=True):
    """The result of the next unanswered call, in the words that the model is shown."""

    call_id: str
    tool: str
    text: str
    is_error: bool = False
    operation_id: str | None = None
    sources: list[str] = []
    """The tools whose data it holds. A refusal has none, unless it quotes the reads behind a write."""
    images: list[Image] = []
    lacked_room: bool = False
    """Images were left out, since the history holds as many as a request may."""
    unsettled: bool = False
    """The write waits for approval, or its outcome is unknown."""
    resumable: bool = False
    """When the model makes the same call again, it is this operation and not a new one."""


class Ended(_Entry, frozen=True):
    """A task is over. The application may end it again, with a better-informed outcome."""

    task: int
    outcome: Outcome


class Summarized(_Entry, frozen=True):
    """The tasks before `keep_from` give way to a summary. With none, the attempt failed."""

    summary: str | None
    keep_from: int


Entry = Setup | Said | Retracted | Noticed | Asked | Reply | Started | Answered | Ended | Summarized


def text_of(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(str(block.get("text") or f"[{block.get('type')}]") for block in content)
