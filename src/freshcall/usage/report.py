"""Usage records, added up."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from freshcall.core.result import Status
from freshcall.usage.events import ModelUsed, NoticesHeld, Retried, TaskEnded, ToolUsed, UsageRecord
from freshcall.usage.prices import PriceList, Prices

_REUSED = (Status.HIT, Status.STALE, Status.REPLAYED)


class Tasks(msgspec.Struct):
    succeeded: int = 0
    failed: int = 0
    unfinished: int = 0
    marked: int = 0
    """How many of the outcomes the application gave."""


class Requests(msgspec.Struct):
    answer: int = 0
    summary: int = 0
    discarded: int = 0
    retried: int = 0
    without_usage: int = 0


class TokenTotals(msgspec.Struct):
    plain_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cached_share: float | None = None


class Calls(msgspec.Struct):
    reads: int = 0
    reads_reused: int = 0
    writes: int = 0
    writes_refused: int = 0
    writes_repeated: int = 0
    """Delivered again, and answered from the ledger without running."""


class Costs(msgspec.Struct):
    """Dollars. The first three are what is known; the totals are None if anything is not."""

    model: float = 0.0
    summaries: float = 0.0
    tools: float = 0.0
    total: float | None = None
    per_successful_task: float | None = None
    unpriced_models: list[str] = []


class Savings(msgspec.Struct):
    """Dollars, by their source. They are not meant to be added up."""

    message_layout: float | None = 0.0
    """The same tokens at the plain input price, less their cost. Cache writes can make it negative."""
    fewer_tool_calls: float = 0.0
    notices_held: int = 0
    fewer_model_calls: float | None = None
    """An estimate: one request of average cost for each notice that was held."""


class Report(msgspec.Struct):
    tasks: Tasks = msgspec.field(default_factory=Tasks)
    requests: Requests = msgspec.field(default_factory=Requests)
    tokens: TokenTotals = msgspec.field(default_factory=TokenTotals)
    calls: Calls = msgspec.field(default_factory=Calls)
    cost: Costs = msgspec.field(default_factory=Costs)
    savings: Savings = msgspec.field(default_factory=Savings)


def add_up(records: Iterable[UsageRecord], prices: Prices | None = None) -> Report:
    """The records must come newest first, since a task's latest outcome is the one that counts."""
    report, price_list = Report(), PriceList(prices)
    ends: dict[str, TaskEnded] = {}
    not_ended = TaskEnded("unfinished")
    for record in records:
        ends.setdefault(record.task, not_ended)
        for event in record.events:
            match event:
                case ModelUsed():
                    _add_request(report, event, record.at, price_list)
                case ToolUsed():
                    _add_call(report, event)
                case Retried():
                    report.requests.retried += 1
                case NoticesHeld():
                    report.savings.notices_held += event.count
                case TaskEnded() if not ends[record.task].marked:
                    ends[record.task] = event
    for end in ends.values():
        _increase(report.tasks, end.outcome)
        report.tasks.marked += end.marked
    _conclude(report)
    return report


def _add_request(report: Report, used: ModelUsed, at: float, price_list: PriceList) -> None:
    _increase(report.requests, used.purpose)
    report.requests.without_usage += not used.tokens
    for tokens in used.tokens:
        report.tokens.plain_input += tokens.plain_input
        report.tokens.cache_read += tokens.cache_read
        report.tokens.cache_write += tokens.cache_write + tokens.cache_write_long
        report.tokens.output += tokens.output
        paid = price_list.cost(used.provider, tokens, at)
        uncached = price_list.cost(used.provider, tokens.without_cache(), at)
        if paid is None or uncached is None:
            report.cost.unpriced_models = sorted({*report.cost.unpriced_models, tokens.model})
        else:
            _increase(report.cost, "summaries" if used.purpose == "summary" else "model", paid)
            _increase(report.savings, "message_layout", uncached - paid)


def _add_call(report: Report, used: ToolUsed) -> None:
    _increase(report.calls, "writes" if used.is_write else "reads")
    if used.status in _REUSED:
        _increase(report.calls, "writes_repeated" if used.is_write else "reads_reused")
        report.savings.fewer_tool_calls += used.cost * (used.status == Status.HIT)
    elif used.status == "refused":
        report.calls.writes_refused += used.is_write
    else:
        report.cost.tools += used.cost


def _conclude(report: Report) -> None:
    tokens, cost, requests = report.tokens, report.cost, report.requests
    if prompt := tokens.plain_input + tokens.cache_read + tokens.cache_write:
        tokens.cached_share = tokens.cache_read / prompt
    if cost.unpriced_models or requests.without_usage:
        report.savings.message_layout = None
        return
    cost.total = cost.model + cost.summaries + cost.tools
    if report.tasks.succeeded:
        cost.per_successful_task = cost.total / report.tasks.succeeded
    average = cost.model / max(1, requests.answer + requests.discarded)
    report.savings.fewer_model_calls = report.savings.notices_held * average


def _increase(totals: msgspec.Struct, name: str, amount: float = 1) -> None:
    setattr(totals, name, getattr(totals, name) + amount)
