"""A user's message, checked before it joins a history that every later request repeats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from freshcall.conversation.entries import Content
from freshcall.conversation.formats.base import plain
from freshcall.core.errors import ConfigError
from freshcall.core.plain import as_text

MAX_MESSAGE_BYTES = 32 << 20
_decode = msgspec.json.Decoder(tuple[Content, dict[str, str]]).decode


def checked_message(content: Any, context: Mapping[str, Any]) -> tuple[Content, dict[str, str]]:
    """The message and its context as the log will hold them."""
    if isinstance(content, bytes | bytearray | memoryview):  # JSON would turn it into base64
        raise ConfigError("A message is text, not bytes. Decode it first.")
    try:
        encoded = msgspec.json.encode([plain(content), {str(n): as_text(v) for n, v in context.items()}])
        checked, texts = _decode(encoded)
    except (AttributeError, UnicodeError, RecursionError, msgspec.ValidationError) as error:
        raise ConfigError(
            f"A message is valid Unicode text or a list of content blocks, and its context a mapping: {error}"
        ) from None
    if len(encoded) > MAX_MESSAGE_BYTES:
        raise ConfigError(f"The message is over {MAX_MESSAGE_BYTES >> 20} MB, which providers refuse.")
    if isinstance(checked, list):
        # Breakpoints would add up from message to message, past the four that a request may have.
        checked = [
            {name: value for name, value in block.items() if name != "cache_control"}
            for block in checked
            if "text" not in block or str(block["text"]).strip()
        ]
    if not (checked.strip() if isinstance(checked, str) else checked):
        raise ConfigError("The message is empty, which providers refuse.")
    return checked, texts
