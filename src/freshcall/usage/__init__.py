"""Tokens, and what they cost."""

from freshcall.usage.ledger import usage_report
from freshcall.usage.prices import Price, cost, load_prices
from freshcall.usage.report import Report
from freshcall.usage.tokens import Tokens, read_tokens

__all__ = ["Price", "Report", "Tokens", "cost", "load_prices", "read_tokens", "usage_report"]
