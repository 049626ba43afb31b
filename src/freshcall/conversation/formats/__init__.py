"""How each provider wants a request, and how it answers."""

from __future__ import annotations

from freshcall.conversation.formats.anthropic import AnthropicMessages
from freshcall.conversation.formats.base import Format
from freshcall.conversation.formats.chat import DeepSeekChat, OpenAIChat
from freshcall.conversation.formats.responses import OpenAIResponses
from freshcall.core.errors import ConfigError

_FORMATS: dict[str, Format] = {
    "anthropic": AnthropicMessages(),
    "openai": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "deepseek": DeepSeekChat(),
}


def format_of(provider: str) -> Format:
    if provider not in _FORMATS:
        raise ConfigError(
            f"Unknown provider {provider!r}. Choose one of {', '.join(_FORMATS)}; "
            "'openai' is Chat Completions, which most other servers speak too."
        )
    return _FORMATS[provider]
