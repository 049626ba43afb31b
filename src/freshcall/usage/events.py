"""What a task used. Records hold counts, never content."""

from __future__ import annotations

from typing import Literal

import msgspec

from freshcall.usage.tokens import Tokens

Outcome = Literal["succeeded", "failed", "unfinished"]


class _Event(msgspec.Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class ModelUsed(_Event, frozen=True):
    provider: str
    tokens: list[Tokens]
    """Empty if the provider reported none."""
    purpose: Literal["answer", "summary", "discarded"] = "answer"


class Retried(_Event, frozen=True):
    """A request got no reply that was recorded, and was made again."""


class ToolUsed(_Event, frozen=True):
    is_write: bool
    status: str
    """A `Status`, `refused` or `error`."""
    cost: float = 0.0
    """What the tool's policy says that one run costs."""


class NoticesHeld(_Event, frozen=True):
    """Changes that waited for a request that was due anyway, instead of causing one each."""

    count: int


class TaskEnded(_Event, frozen=True):
    outcome: Outcome
    marked: bool = False
    """The application said so. Otherwise, success only means that the model gave a final answer."""


Event = ModelUsed | Retried | ToolUsed | NoticesHeld | TaskEnded


class UsageRecord(msgspec.Struct, frozen=True):
    at: float
    task: str
    events: list[Event]
