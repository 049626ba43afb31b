"""OpenAI's Responses API, used without its server-side state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from freshcall.conversation.entries import Answered, Content, Reply, Stop
from freshcall.conversation.formats.base import (
    Format,
    Head,
    Json,
    call_from_text,
    openai_system,
    plain,
)
from freshcall.usage.tokens import field

_WITHOUT_REASONING = ("gpt-3", "gpt-4", "chatgpt-")


class OpenAIResponses(Format):
    expects = "a Response from responses.create() or from a stream's get_final_response()"
    takes_images = True

    def request(self, head: Head, messages: list[Json], sent_before: int) -> Json:
        request: Json = {
            "model": head.model,
            "store": False,
            "prompt_cache_key": head.cache_key,
        } | head.settings
        if not head.model.removeprefix("ft:").startswith(_WITHOUT_REASONING):
            # Since the provider stores nothing, reasoning has to travel with the request.
            request["include"] = sorted({"reasoning.encrypted_content", *(request.get("include") or ())})
        if head.tools:
            request["tools"] = [{"type": "function", **tool, "strict": False} for tool in head.tools]
        return request | {"input": openai_system(head, "input_text") + messages}

    def results(self, answers: Sequence[Answered]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": answer.call_id, "output": _output(answer)}
            for answer in answers
        ]

    def _read(self, response: Any, at: float) -> Reply:
        items = [
            {name: value for name, value in item.items() if value is not None}
            for item in plain(field(response, "output"))
        ]
        while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
            items.pop()
        calls = [
            call_from_text(item["call_id"], item["name"], item["arguments"])
            for item in items
            if item["type"] == "function_call"
        ]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        stop: Stop = "calls" if calls else "done"
        if field(response, "status") not in (None, "completed"):
            filtered = field(field(response, "incomplete_details"), "reason") == "content_filter"
            stop = "refused" if filtered else "cut_off"
        if any(part["type"] == "refusal" for part in parts):
            stop = "refused"
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        return Reply(text, calls, stop, items, at=at)


def _output(answer: Answered) -> Content:
    if not answer.images:
        return answer.text
    urls = (f"data:{image.media_type};base64,{image.data}" for image in answer.images)
    return [
        {"type": "input_text", "text": answer.text},
        *({"type": "input_image", "image_url": url} for url in urls),
    ]
