"""The message rules that the providers document. A failed assertion here is a 400 there."""

import hashlib
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def without_markers(value):
    if isinstance(value, dict):
        markers = ("cache_control", "prompt_cache_breakpoint")
        return {name: without_markers(item) for name, item in value.items() if name not in markers}
    return [without_markers(item) for item in value] if isinstance(value, list) else value


def rendered(body):
    """The prompt as the model would read it."""
    parts = [body.get("tools", []), body.get("system", []), *body.get("messages", body.get("input", []))]
    return "".join(json.dumps(without_markers(part)) for part in parts)


def signature(body, upto=None):
    """Binds a thinking block to everything before it."""
    return hashlib.sha256(rendered(body | {"messages": body["messages"][:upto]}).encode()).hexdigest()


def check_anthropic(body):
    messages = body["messages"]
    assert body["max_tokens"] > 0 and messages[0]["role"] == "user"
    assert "prompt_cache_key" not in body
    for tool in body.get("tools", []):
        assert NAME.fullmatch(tool["name"]) and tool["input_schema"]["type"] == "object"
    blocks = [*body.get("system", []), *(block for message in messages for block in message["content"])]
    marked = [part for part in (body, *body.get("tools", []), *blocks) if "cache_control" in part]
    assert len(marked) <= 4, "at most 4 cache breakpoints"
    assert all(block["text"].strip() for block in blocks if block["type"] == "text"), "blank text block"
    assert not any("parsed_output" in block for block in blocks), "extra inputs are not permitted"
    expected = []
    for index, message in enumerate(messages):
        content = message["content"]
        assert message["role"] in ("user", "assistant") and content, "empty message"
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        assert results == expected, "each tool_use needs its tool_result in the next message"
        assert all(block["type"] == "tool_result" for block in content[: len(results)]), "results come first"
        expected = [block["id"] for block in content if block["type"] == "tool_use"]
        assert content[-1]["type"] != "thinking", "the final block cannot be thinking"
        for block in content:
            if block["type"] == "thinking":
                assert block["signature"] == signature(body, index), "the prefix of a thinking block changed"
                assert "cache_control" not in block
    assert not expected, "tool_use without a tool_result"


def check_chat(body):
    assert "cache_control" not in json.dumps(body)
    assert body.get("tools") != []
    assert all(NAME.fullmatch(tool["function"]["name"]) for tool in body.get("tools", []))
    if "prompt_cache_breakpoint" in json.dumps(body):
        assert body["model"].startswith(("gpt-5.6", "gpt-6")), "breakpoints need gpt-5.6 or later"
    expected = []
    for message in body["messages"]:
        if message["role"] == "tool":
            assert expected and message["tool_call_id"] == expected.pop(0), "a tool message answers no call"
            continue
        assert not expected, "tool_calls must be followed by a tool message for each"
        assert message.keys() <= {"role", "content", "tool_calls", "refusal", "reasoning_content"}
        assert message.get("tool_calls") != [] and (
            message.get("content") is not None or message["tool_calls"]
        )
        for call in message.get("tool_calls", []):
            assert call.keys() == {"id", "type", "function"} and call["function"].keys() == {
                "name",
                "arguments",
            }
            expected.append(call["id"])
    assert not expected, "tool_calls without tool messages"


def check_deepseek(body):
    check_chat(body)
    assert "prompt_cache" not in json.dumps(body)
    assert all(isinstance(message["content"], str) for message in body["messages"])
    for message in body["messages"]:
        assert "reasoning_content" in message or "tool_calls" not in message, (
            "reasoning_content must come back"
        )


def check_responses(body):
    assert "cache_control" not in json.dumps(body)
    for tool in body.get("tools", []):
        assert NAME.fullmatch(tool["name"]) and tool["strict"] is False
    items, open_calls = body["input"], []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        assert "parsed" not in item and "parsed_arguments" not in item
        if kind == "function_call":
            open_calls.append(item["call_id"])
        elif kind == "function_call_output":
            assert item["call_id"] in open_calls, "no tool call found for this output"
            open_calls.remove(item["call_id"])
        elif kind == "reasoning":
            assert body["store"] or item.get("encrypted_content"), (
                "items are not persisted when store is false"
            )
            assert "id" in following, "a reasoning item needs the item that followed it"
        elif item["role"] != "assistant":
            assert not open_calls, "no tool output found for a call"
    assert not open_calls, "no tool output found for a call"
