"""A request body as a provider's cache sees it: settings, tools, system text, then message blocks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from freshcall.core.errors import ConfigError

# These change the rendered prompt or the cache that serves it. Temperature and output limits do not.
_SETTINGS = (
    "tool_choice",
    "parallel_tool_calls",
    "thinking",
    "reasoning",
    "reasoning_effort",
    "response_format",
    "output_config",
    "text",
    "verbosity",
    "speed",
    "prompt_cache_key",
)
_MARKERS = frozenset({"cache_control", "prompt_cache_breakpoint"})  # moving one changes no content
_VERBATIM = frozenset({"input", "input_schema", "parameters"})  # shown to the model in the order given
_TEXT_TYPES = ("text", "input_text", "output_text")
_RESULT_TYPES = ("tool_result", "function_call_output")
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning")


class Block(NamedTuple):
    """`kind` is a role, `result`, `reasoning` or, for a tool, its name."""

    kind: str
    text: str


class Part(NamedTuple):
    blocks: list[Block]
    places: list[str]


class Prompt(NamedTuple):
    model: str
    settings: dict[str, Any]
    tools: Part
    system: Part
    messages: Part
    server_side: bool
    """The provider holds the history, so the messages are only what is new."""
    has_breakpoint: bool

    @property
    def blocks(self) -> list[Block]:
        return self.tools.blocks + self.system.blocks + self.messages.blocks

    @property
    def is_opening(self) -> bool:
        """No model has spoken yet."""
        return all(block.kind in ("user", "system", "developer") for block in self.messages.blocks)


def read_prompt(body: dict[str, Any]) -> Prompt:
    field = "messages" if "messages" in body else "input"
    messages, tools = body.get(field), body.get("tools") or body.get("functions") or []
    if isinstance(messages, str) and field == "input":
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list):
        raise ConfigError('not a request to a model: it has no list under "messages" or "input"')
    if not isinstance(tools, list) or not all(isinstance(item, dict) for item in (*messages, *tools)):
        raise ConfigError(f'"{field}" and "tools" must be lists of objects')

    reader = _Reader()
    tool_part, system, history = Part([], []), Part([], []), Part([], [])
    for index, tool in enumerate(tools):
        tool_part.blocks.append(Block(_tool_name(tool), reader.json(tool)))
        tool_part.places.append(f"tools[{index}]")
    for name in ("system", "instructions"):
        reader.add(system, name, {"role": "system", "content": body.get(name)})
    for index, message in enumerate(messages):
        leading = not history.blocks and message.get("role") in ("system", "developer")
        reader.add(system if leading else history, f"{field}[{index}]", message)
    return Prompt(
        str(body.get("model", "")),
        {name: body[name] for name in _SETTINGS if body.get(name) is not None},
        tool_part,
        system,
        history,
        server_side=bool(body.get("previous_response_id") or body.get("conversation")),
        has_breakpoint=reader.saw_marker or bool(body.get("cache_control")),
    )


def _tool_name(tool: dict[str, Any]) -> str:
    named = tool["function"] if isinstance(tool.get("function"), dict) else tool
    return str(named.get("name") or tool.get("type"))


class _Reader:
    saw_marker = False

    def add(self, part: Part, place: str, message: dict[str, Any]) -> None:
        for block in self._blocks(message):
            part.blocks.append(block)
            part.places.append(place)

    def text(self, value: Any) -> str:
        value = self._normal(value)
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    def json(self, value: Any) -> str:
        return msgspec.json.encode(self._normal(value)).decode()

    def _blocks(self, message: dict[str, Any]) -> Iterator[Block]:
        role, content = message.get("role"), message.get("content")
        if role in (None, "tool", "function"):
            yield Block(_kind(message, "result" if role else "assistant"), self.text(message))
            return
        if reasoning := message.get("reasoning_content"):
            yield Block("reasoning", self.text(reasoning))
        for block in content if isinstance(content, list) else [content] if content else []:
            yield Block(_kind(block, str(role)), self.text(block))
        if calls := message.get("tool_calls") or message.get("function_call"):
            yield Block(str(role), self.text(calls))

    def _normal(self, value: Any) -> Any:
        """One spelling for what the providers treat alike."""
        if isinstance(value, list):
            items = [self._normal(item) for item in value]
            return items[0] if len(items) == 1 and isinstance(items[0], str) else items
        if not isinstance(value, dict):
            return value
        self.saw_marker = self.saw_marker or not _MARKERS.isdisjoint(value)
        if value.get("type") in _TEXT_TYPES and isinstance(value.get("text"), str):
            return value["text"]
        return {
            name: item if name in _VERBATIM else self._normal(item)
            for name, item in sorted(value.items())
            if item is not None and name not in _MARKERS
        }


def _kind(block: Any, otherwise: str) -> str:
    kind = block.get("type") if isinstance(block, dict) else None
    return "result" if kind in _RESULT_TYPES else "reasoning" if kind in _REASONING_TYPES else otherwise
