"""Dollars for tokens: the prices of genai-prices, under the user's own."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from copy import copy
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import as_table
from freshcall.core.result import moment
from freshcall.usage.tokens import Tokens, read_tokens

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

_Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Dollars per million tokens. A field that is left out keeps the listed price."""

    input: _Dollars | None = None
    output: _Dollars | None = None
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None
    cache_write_long: _Dollars | None = None


Prices = Mapping[str, Price | Mapping[str, float]]
"""Overrides, by the model's name."""


def cost(
    provider: str, model: str, usage: Any, *, at: datetime | None = None, prices: Prices | None = None
) -> float | None:
    """What one response cost, in dollars, from the provider's own usage object or dict.

    `None` means unknown: the model or a kind of token has no price, or no usage was reported.
    `at` is when the request was made, since some prices depend on the date and the hour.
    """
    price_list, at = PriceList(prices), at or datetime.now(UTC)
    parts = [price_list.cost(provider, tokens, at.timestamp()) for tokens in read_tokens(model, usage)]
    known = [part for part in parts if part is not None]
    return sum(known) if parts and len(known) == len(parts) else None


def check_prices(prices: Mapping[str, Any]) -> dict[str, Price]:
    checked = {}
    for model, price in as_table(prices).items():
        try:
            checked[model.lower()] = msgspec.convert(msgspec.to_builtins(price), Price)
        except msgspec.ValidationError as error:
            raise ConfigError(
                f"The price of {model!r} is wrong: {error}. It takes {', '.join(Price.__struct_fields__)}, "
                "in dollars per million tokens. In TOML, put a model name that has a dot in quotes."
            ) from None
    return checked


def load_prices(path: Path) -> dict[str, Price]:
    """Read overrides from a TOML file that has one table for each model."""
    try:
        return check_prices(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from None


class PriceList:
    """Prices many requests, looking each price up once."""

    def __init__(self, prices: Prices | None = None) -> None:
        self._own = check_prices(prices or {})
        self._price = lru_cache(maxsize=4096)(self._look_up)

    def cost(self, provider: str, tokens: Tokens, at: float) -> float | None:
        from genai_prices import Usage  # slow to import, and a conversation only counts tokens

        half_hour = at // 1800 * 1800  # prices change no oftener
        price = self._price(provider.removesuffix("-responses"), tokens.model, tokens.tier, half_hour)
        if price is None or (tokens.cache_write_long and price.cache_write_1h_mtok is None):
            return None
        counts = {
            "cache_read_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write + tokens.cache_write_long,
            "cache_write_1h_tokens": tokens.cache_write_long,
            "output_tokens": tokens.output,
            "input_audio_tokens": tokens.audio_input,
            "output_audio_tokens": tokens.audio_output,
            "web_searches": tokens.web_searches,
        }
        usage = Usage(input_tokens=tokens.prompt, **{name: count for name, count in counts.items() if count})
        try:
            return float(price.calc_price(usage)["total_price"])
        except ValueError:  # the counts do not say how, for instance, audio and cached tokens overlap
            return None

    def _look_up(self, provider: str, model: str, tier: str | None, at: float) -> ModelPrice | None:
        from genai_prices import Usage, calc_price, types

        own = self._own.get(model.lower())
        context = dict.fromkeys(("service_tier", "processing", "speed"), tier or "default")
        try:
            listed = calc_price(
                Usage(),
                model,
                provider_id=provider,
                genai_request_timestamp=moment(at),
                price_context=context,
            )
        except LookupError:
            if own is None or own.input is None or own.output is None:
                return None
            price = types.ModelPrice()
        else:
            # A response names a dated snapshot, where people write the model's plain name.
            price, own = copy(listed.model_price), own or self._own.get(listed.model.id)
        for name, dollars in msgspec.structs.asdict(own or Price()).items():
            if dollars is not None:
                setattr(price, f"{name.replace('_long', '_1h')}_mtok", Decimal(str(dollars)))
        if price.cache_write_1h_mtok is not None and price.cache_write_mtok is None:
            price.cache_write_mtok = price.input_mtok  # type: ignore[attr-defined]
        return price
