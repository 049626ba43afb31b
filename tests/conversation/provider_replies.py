"""A scripted turn in each provider's wire format, whole and as stream events."""

import json
from dataclasses import dataclass, field

from tests.conversation.provider_rules import signature


@dataclass
class Turn:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments); a callable gets the request body
    thinking: str | None = None
    cut_off: bool = False
    status: int = 200

    def numbered_calls(self, body):
        # The IDs repeat from one turn to the next, as some providers' do.
        for index, (name, arguments) in enumerate(self.calls):
            yield f"call_{index}", name, arguments(body) if callable(arguments) else arguments


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def anthropic_reply(turn, body, total, cached):
    content = [{"type": "thinking", "thinking": turn.thinking, "signature": signature(body)}] * bool(
        turn.thinking
    )
    content += [{"type": "text", "text": turn.text}] * bool(turn.text)
    content += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in turn.numbered_calls(body)]
    usage = {
        "input_tokens": 0,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": total - cached,
    }
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": "max_tokens" if turn.cut_off else "tool_use" if turn.calls else "end_turn",
        "usage": usage | {"output_tokens": 10},
    }


def anthropic_events(reply):
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "tool_use":
            start, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        else:
            names = [name for name in block if name != "type"]
            start, deltas = dict.fromkeys(names, ""), [{"type": f"{n}_delta", n: block[n]} for n in names]
        yield {"type": "content_block_start", "index": index, "content_block": block | start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": reply["stop_reason"]},
        "usage": {"output_tokens": 10},
    }
    yield {"type": "message_stop"}


def chat_reply(turn, body, total, cached):
    message = {"role": "assistant", "content": turn.text or None, "refusal": None, "annotations": []}
    if turn.calls:
        message["tool_calls"] = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": as_text(a)}}
            for i, n, a in turn.numbered_calls(body)
        ]
    finish = "length" if turn.cut_off else "tool_calls" if turn.calls else "stop"
    usage = {"prompt_tokens": total, "completion_tokens": 10, "total_tokens": total + 10}
    return {
        "id": "chat_1",
        "object": "chat.completion",
        "created": 1,
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}},
    }


def deepseek_reply(turn, body, total, cached):
    reply = chat_reply(turn, body, total, cached)
    if turn.thinking:
        reply["choices"][0]["message"]["reasoning_content"] = turn.thinking
    del reply["usage"]["prompt_tokens_details"]
    reply["usage"] |= {"prompt_cache_hit_tokens": cached, "prompt_cache_miss_tokens": total - cached}
    return reply


def chat_events(reply):
    choice, chunk = reply["choices"][0], reply | {"object": "chat.completion.chunk", "usage": None}
    message = dict(choice["message"])
    calls = message.pop("tool_calls", [])
    for delta in (message, *({"tool_calls": [call | {"index": i}]} for i, call in enumerate(calls))):
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield chunk | {"choices": [], "usage": reply["usage"]}


def responses_reply(turn, body, total, cached):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    if "reasoning.encrypted_content" in body.get("include", []):
        reasoning["encrypted_content"] = turn.thinking
    text = {"type": "output_text", "text": turn.text, "annotations": []}
    message = {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": [text],
    }
    calls = [
        {"type": "function_call", "id": f"fc_{i}", "call_id": i, "name": n, "arguments": as_text(a)}
        for i, n, a in turn.numbered_calls(body)
    ]
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "incomplete" if turn.cut_off else "completed",
        "output": [reasoning] * bool(turn.thinking) + [message] * bool(turn.text) + calls,
        "usage": {
            "input_tokens": total,
            "input_tokens_details": {"cached_tokens": cached},
            "output_tokens": 10,
        },
    }


def responses_events(reply):
    yield {"type": "response.created", "response": reply | {"output": [], "status": "in_progress"}}
    for index, item in enumerate(reply["output"]):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": reply}
