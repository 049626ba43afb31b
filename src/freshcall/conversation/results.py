"""A tool's result as the model is shown it: text of a bounded length, and any images."""

from __future__ import annotations

from typing import Any

from freshcall.conversation import images
from freshcall.conversation.entries import Image
from freshcall.core.dialect import Dialect
from freshcall.core.plain import as_text
from freshcall.engine.tool import Tool
from freshcall.gateway import shown
from freshcall.gateway.model_calls import Reply

_MCP_TYPES = ("text", "image", "audio", "resource", "resource_link")


def unpacked(tool: Tool[Any] | None, reply: Reply, takes_images: bool) -> tuple[str, list[Image]]:
    """An MCP result is taken block by block. Base64 never reaches the model as text."""
    result = reply.result
    if tool is None or result is None or type(tool.dialect) is Dialect:
        return reply.text, []
    blocks = _mcp_blocks(result.value)
    if all("text" in block for block in blocks):
        return reply.text, []
    refusal = "the call failed" if reply.is_error else None if takes_images else "this API takes only text"
    parts = [_part(block, refusal) for block in blocks]
    lines = [part for part in parts if isinstance(part, str)]
    if "structuredContent" in result.value and not any("text" in block for block in blocks):
        lines.insert(0, as_text(result.value["structuredContent"]))
    text = "\n\n".join(filter(None, ["\n".join(lines), shown.notes(result)]))
    return text, [part for part in parts if isinstance(part, Image)]


def shortened(text: str, length: int) -> str:
    """The end is kept as well as the beginning, since the receipt is there."""
    half = length // 2
    if (excess := len(text) - 2 * half) <= 1:
        return text
    return f"{text[:half]}\n[freshcall] {excess} characters are left out here.\n{text[half + excess :]}"


def _mcp_blocks(value: Any) -> list[dict[str, Any]]:
    blocks = value.get("content") if isinstance(value, dict) else None
    return blocks if isinstance(blocks, list) and all(map(_is_mcp_block, blocks)) else []


def _is_mcp_block(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _MCP_TYPES


def _part(block: dict[str, Any], refusal: str | None) -> str | Image:
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    if "text" in inner:
        return as_text(inner["text"]) if inner is block else f"{inner.get('uri')}:\n{inner['text']}"
    if not isinstance(data := inner.get("data") or inner.get("blob"), str):
        return as_text({name: field for name, field in block.items() if name != "_meta"})
    kind = str(inner.get("mimeType"))
    if block.get("type") != "image" and not kind.startswith("image/"):
        return images.left_out(f"{inner.get('uri', 'A file')} ({kind})", "only text and images are shown")
    image = refusal or images.checked(data)
    return images.left_out("An image", image) if isinstance(image, str) else image
