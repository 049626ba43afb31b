"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from freshcall.conversation.entries import Answered, Call, Content, Reply, Stop
from freshcall.conversation.formats.base import Format, Head, Json, plain
from freshcall.usage.tokens import field

_LOOKBACK = 20  # how many blocks before a breakpoint the provider searches for an earlier entry
_THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "pause_turn": "paused",
    "refusal": "refused",
    "schema_enforcement_failed": "refused",
}


class AnthropicMessages(Format):
    expects = "a Message from messages.create() or from a stream's get_final_message()"
    takes_images = True

    def request(self, head: Head, messages: list[Json], sent_before: int) -> Json:
        """At most four breakpoints: the rules, the persona, the end, and a bridge over a long addition."""
        request: Json = {"model": head.model, "max_tokens": 4096, "cache_control": {"type": "ephemeral"}}
        request |= head.settings
        control = request["cache_control"]
        if head.tools:
            request["tools"] = [
                {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
                for tool in head.tools
            ]
        if head.system:
            request["system"] = [{"type": "text", "text": text} for text in head.system]
        if control is not None:
            fixed = request.get("system") or request.get("tools", [])[-1:]
            for block in (*fixed, *_bridge(messages, sent_before)):
                block["cache_control"] = dict(control)
        return request | {"messages": messages}

    def user(self, content: Content) -> Json:
        return super().user([{"type": "text", "text": content}] if isinstance(content, str) else content)

    def reply(self, items: list[Json], prefix_changed: bool) -> list[Json]:
        # A thinking block is signed together with all that came before it, and is refused after an edit.
        blocks = [block for block in items if not (prefix_changed and block["type"] in _THINKING)]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def results(self, answers: Sequence[Answered]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": answer.call_id, "content": _content(answer)}
            | ({"is_error": True} if answer.is_error else {})
            for answer in answers
        ]
        return [self.user(blocks)]

    def _read(self, response: Any, at: float) -> Reply:
        # The API returns, but will not take back, blank text and thinking that was cut off.
        blocks = [b for b in plain(field(response, "content")) if b["type"] != "text" or b["text"].strip()]
        while blocks and blocks[-1]["type"] in _THINKING:
            blocks.pop()
        calls = [Call(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
        stop = _STOPS.get(field(response, "stop_reason"), "calls" if calls else "done")
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        return Reply(text, calls, stop, blocks, at=at)


def _content(answer: Answered) -> Content:
    if not answer.images:
        return answer.text
    sources = ({"type": "base64", "media_type": each.media_type, "data": each.data} for each in answer.images)
    return [{"type": "text", "text": answer.text}, *({"type": "image", "source": each} for each in sources)]


def _bridge(messages: list[Json], sent_before: int) -> list[Json]:
    """The previous request's last block, when the final breakpoint is too far away to find it."""
    added = sum(len(message["content"]) for message in messages[sent_before:])
    return messages[sent_before - 1]["content"][-1:] if sent_before and added >= _LOOKBACK else []
