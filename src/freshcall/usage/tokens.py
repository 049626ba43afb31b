"""Each provider's usage fields, read into counts that do not overlap."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from freshcall.core.errors import ConfigError

# Anthropic bills these iterations, but leaves them out of the top-level totals.
_BILLED_APART = ("compaction", "advisor_message")


class Tokens(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one model was billed for. The four input counts add up to the whole prompt."""

    model: str
    plain_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0
    """Written for an hour (Anthropic) or twelve (OpenAI), which costs more."""
    output: int = 0
    audio_input: int = 0
    """The part of the input that was audio; likewise `audio_output`."""
    audio_output: int = 0
    web_searches: int = 0
    tier: str | None = None

    @property
    def prompt(self) -> int:
        return self.plain_input + self.cache_read + self.cache_write + self.cache_write_long

    def without_cache(self) -> Tokens:
        return msgspec.structs.replace(
            self, plain_input=self.prompt, cache_read=0, cache_write=0, cache_write_long=0
        )


def read_tokens(model: str, usage: Any) -> list[Tokens]:
    """Read a usage object or dict, or the response that holds one. Empty if nothing was reported.

    The fields decide how it is read, not the provider's name: many servers speak another's format.
    """
    tier = field(usage, "service_tier")
    if (isinstance(usage, Mapping) and "usage" in usage) or hasattr(usage, "usage"):
        usage = field(usage, "usage")
    if usage is None:
        return []
    if field(usage, "prompt_tokens") is not None or field(usage, "prompt_cache_miss_tokens") is not None:
        return [_from_total(model, usage, "prompt_tokens", "completion_tokens", tier)]
    if field(usage, "input_tokens_details") is not None:
        return [_from_total(model, usage, "input_tokens", "output_tokens", tier)]
    if field(usage, "input_tokens") is None:
        raise ConfigError("This is not a provider's usage: it has neither input_tokens nor prompt_tokens.")
    tier = "fast" if field(usage, "speed") == "fast" else field(usage, "service_tier") or tier
    apart = [step for step in field(usage, "iterations") or () if field(step, "type") in _BILLED_APART]
    return [_from_parts(field(part, "model") or model, part, tier) for part in (usage, *apart)]


def _from_total(model: str, usage: Any, input_name: str, output_name: str, tier: str | None) -> Tokens:
    """OpenAI and DeepSeek: the input count includes what was read from and written to the cache."""
    details = field(usage, f"{input_name}_details")
    read = _count(usage, "prompt_cache_hit_tokens") or _count(details, "cached_tokens")
    total = _count(usage, input_name) or read + _count(usage, "prompt_cache_miss_tokens")
    long = _count(field(details, "cache_write_tokens_details"), "ttl_12h_tokens")
    written = max(_count(details, "cache_write_tokens"), long)
    if read > total:
        raise ConfigError(f"The usage has more cached tokens ({read}) than {input_name} ({total}).")
    # OpenAI calls its count of writes "unadjusted": it may overlap what was read.
    written = min(written, total - read)
    long = min(long, written)
    return Tokens(
        model,
        plain_input=total - read - written,
        cache_read=read,
        cache_write=written - long,
        cache_write_long=long,
        output=_count(usage, output_name),
        audio_input=_count(details, "audio_tokens"),
        audio_output=_count(field(usage, f"{output_name}_details"), "audio_tokens"),
        tier=tier,
    )


def _from_parts(model: str, usage: Any, tier: str | None) -> Tokens:
    """Anthropic: the input count is only what was neither read nor written."""
    by_lifetime = field(usage, "cache_creation")
    long = _count(by_lifetime, "ephemeral_1h_input_tokens")
    short = _count(by_lifetime, "ephemeral_5m_input_tokens")
    return Tokens(
        model,
        plain_input=_count(usage, "input_tokens"),
        cache_read=_count(usage, "cache_read_input_tokens"),
        cache_write=max(short, _count(usage, "cache_creation_input_tokens") - long),
        cache_write_long=long,
        output=_count(usage, "output_tokens"),
        web_searches=_count(field(usage, "server_tool_use"), "web_search_requests"),
        tier=tier,
    )


def field(source: Any, name: str) -> Any:
    """Of an SDK's object or of a dict; None if it has none."""
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)


def _count(source: Any, name: str) -> int:
    value = field(source, name)
    if value is None:
        return 0
    if type(value) is not int or value < 0:
        raise ConfigError(f"The usage field {name} must be a count of tokens, not {value!r}.")
    return value
