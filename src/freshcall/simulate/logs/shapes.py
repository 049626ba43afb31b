"""Where OpenAI Chat Completions, OpenAI Responses and Anthropic Messages put tool calls and results."""

from typing import Any

from freshcall.simulate.logs.calls import Json, Unreadable

_ASKING_ITEMS = ("function_call", "custom_tool_call")
_ANSWERING_ITEMS = ("function_call_output", "custom_tool_call_output")


def is_message(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    message = record.get("message", record)
    kinds = (*_ASKING_ITEMS, *_ANSWERING_ITEMS, "reasoning")
    return isinstance(message, dict) and ("role" in message or message.get("type") in kinds)


def history_in(record: Json) -> Json | None:
    """The part of a record that holds a list of messages."""
    for body in (record, record.get("request"), record.get("body")):
        if isinstance(body, dict) and ("messages" in body or ("input" in body and "model" in body)):
            return body
    return None


def is_only_text(message: Json) -> bool:
    is_speech = message.get("role") in ("user", "assistant", "system") and type(message.get("content")) is str
    return is_speech and "tool_calls" not in message and "function_call" not in message


def asked_in(message: Json) -> list[tuple[str, Any, Any]]:
    """The ID, tool and arguments of each call that a message makes."""
    if calls := message.get("tool_calls") or ([old] if (old := message.get("function_call")) else None):
        if not (isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
            raise Unreadable("tool_calls is not a list of objects")
        return [
            _invocation(call.get("id"), call.get("function") or call.get("custom") or call) for call in calls
        ]
    if message.get("type") in _ASKING_ITEMS:
        return [_invocation(message.get("call_id"), message)]
    return [_invocation(block.get("id"), block) for block in _blocks(message, ("tool_use", "mcp_tool_use"))]


def _invocation(call_id: Any, fields: Any) -> tuple[str, Any, Any]:
    if not isinstance(fields, dict):
        raise Unreadable("a tool call's function is not an object")
    for name in ("arguments", "input", "args"):
        if name in fields:
            return str(call_id or ""), fields.get("name"), fields[name]
    # Taken for a call without arguments, it would repeat every other call of its tool.
    if unknown := [name for name, value in fields.items() if value and isinstance(value, dict)]:
        raise Unreadable(f"a tool call has {unknown[0]!r:.40} but no arguments or input")
    return str(call_id or ""), fields.get("name"), None


def answered_in(message: Json) -> list[tuple[str, Any, bool]]:
    """The call's ID, the content, and whether it is marked as an error, for each result in a message."""
    if message.get("role") in ("tool", "function"):
        failed = message.get("status") == "error"
        return [(str(message.get("tool_call_id") or ""), message.get("content"), failed)]
    if message.get("type") in _ANSWERING_ITEMS:
        return [(str(message.get("call_id") or ""), message.get("output"), False)]
    return [
        (str(block.get("tool_use_id") or ""), block.get("content", ""), block.get("is_error") is True)
        for block in _blocks(message, ("tool_result", "mcp_tool_result"))
    ]


def _blocks(message: Json, kinds: tuple[str, ...]) -> list[Json]:
    content = message.get("content")
    if not isinstance(content, list):
        return []
    return [block for block in content if isinstance(block, dict) and block.get("type") in kinds]
