"""What the formats share."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from freshcall.conversation.entries import Answered, Call, Content, Reply
from freshcall.core.errors import ConfigError

Json = dict[str, Any]


class Head(NamedTuple):
    """Everything in a request that comes before the messages."""

    model: str
    tools: list[Json]
    """Each has `name`, `description` and `parameters`."""
    system: list[str]
    """The shared rules, then the persona."""
    settings: Json
    cache_key: str


class Format(ABC):
    expects: str
    """What `read` takes, for error messages."""
    takes_images = False
    """In the results of tool calls."""

    @abstractmethod
    def request(self, head: Head, messages: list[Json], sent_before: int) -> Json:
        """The SDK's keyword arguments. The first `sent_before` messages were in the previous request."""

    @abstractmethod
    def results(self, answers: Sequence[Answered]) -> list[Json]:
        """The messages that answer all the calls of one reply."""

    @abstractmethod
    def _read(self, response: Any, at: float) -> Reply: ...

    def read(self, response: Any, at: float) -> Reply:
        try:
            reply = self._read(response, at)
            msgspec.convert(msgspec.to_builtins(reply), Reply)  # what cannot be read back must not be logged
        except (AttributeError, LookupError, TypeError, msgspec.ValidationError) as error:
            raise ConfigError(
                f"Expected {self.expects}, or the same as a dict; got {type(response).__name__} ({error!r})."
            ) from None
        return reply

    def user(self, content: Content) -> Json:
        return {"role": "user", "content": content}

    def reply(self, items: list[Json], prefix_changed: bool) -> list[Json]:
        """The messages that repeat a reply. `prefix_changed`: what came before it has changed since."""
        return items


def plain(value: Any) -> Any:
    """An SDK's objects as the JSON that the SDK itself would send back."""
    return msgspec.to_builtins(value, enc_hook=_dump)


def _dump(model: Any) -> Any:
    added_by_sdk = getattr(model, "__api_exclude__", None)
    return model.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude=added_by_sdk, warnings=False
    )


def call_from_text(call_id: str, name: str, arguments: str) -> Call:
    try:
        return Call(call_id, name, msgspec.json.decode(arguments or "{}", type=Json))
    except (msgspec.DecodeError, RecursionError):
        return Call(call_id, name, arguments)


def openai_system(head: Head, part_type: str) -> list[Json]:
    """From gpt-5.6 on, a prefix is shared between conversations only up to a breakpoint."""
    version = re.match(r"gpt-(\d)(?:\.(\d+))?\b", head.model)
    if not version or (int(version[1]), int(version[2] or 0)) < (5, 6):
        return one_system_message(head)
    parts = [
        {"type": part_type, "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}
        for text in head.system
    ]
    return [{"role": "system", "content": parts}] if parts else []


def one_system_message(head: Head) -> list[Json]:
    return [{"role": "system", "content": "\n\n".join(head.system)}] if head.system else []
