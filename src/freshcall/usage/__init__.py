"""Tokens and what they cost."""

from freshcall.usage.prices import Price, cost, load_prices
from freshcall.usage.tokens import Tokens, read_tokens

__all__ = ["Price", "Tokens", "cost", "load_prices", "read_tokens"]
