"""Chat Completions, as OpenAI and DeepSeek speak it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from freshcall.conversation.entries import Answered, Reply, Stop
from freshcall.conversation.formats.base import (
    Format,
    Head,
    Json,
    call_from_text,
    one_system_message,
    openai_system,
    plain,
)
from freshcall.usage.tokens import field

_STOPS: dict[str, Stop] = {
    "length": "cut_off",
    "insufficient_system_resource": "cut_off",
    "content_filter": "refused",
}
# Added by the SDK's stream helpers, or allowed in responses only.
_NOT_SENT_BACK = frozenset({"parsed", "parsed_arguments", "index", "annotations"})


class OpenAIChat(Format):
    expects = "a ChatCompletion from chat.completions.create() or from a stream's get_final_completion()"

    def request(self, head: Head, messages: list[Json], sent_before: int) -> Json:
        return {"prompt_cache_key": head.cache_key} | _request(head, openai_system(head, "text") + messages)

    def results(self, answers: Sequence[Answered]) -> list[Json]:
        return [
            {"role": "tool", "tool_call_id": answer.call_id, "content": answer.text} for answer in answers
        ]

    def _read(self, response: Any, at: float) -> Reply:
        choice = plain(field(response, "choices")[0])
        message: Json = _sendable(choice["message"]) | {"role": "assistant"}
        tool_calls: list[Json] = [
            _sendable(call) | {"function": _sendable(call["function"])}
            for call in message.pop("tool_calls", ())
        ]
        calls = [
            call_from_text(call["id"], call["function"]["name"], call["function"].get("arguments", ""))
            for call in tool_calls
        ]
        if calls:
            message["tool_calls"] = tool_calls
        else:
            message.setdefault("content", "")
        stop = _STOPS.get(choice.get("finish_reason"), "calls" if calls else "done")
        refusal = message.get("refusal")
        return Reply(
            refusal or message.get("content", ""), calls, "refused" if refusal else stop, [message], at=at
        )


class DeepSeekChat(OpenAIChat):
    """Caching is automatic, so a request carries no controls for it."""

    def request(self, head: Head, messages: list[Json], sent_before: int) -> Json:
        return _request(head, one_system_message(head) + messages)

    def reply(self, items: list[Json], prefix_changed: bool) -> list[Json]:
        # In a turn with tool calls, a message must have its reasoning, even an empty one.
        return [{"content": "", "reasoning_content": ""} | message for message in items]


def _request(head: Head, messages: list[Json]) -> Json:
    tools = {"tools": [{"type": "function", "function": tool} for tool in head.tools]} if head.tools else {}
    return {"model": head.model} | head.settings | tools | {"messages": messages}


def _sendable(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None and name not in _NOT_SENT_BACK}
