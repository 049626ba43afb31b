"""`freshcall usage`: what conversations cost, for each task that succeeded."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from freshcall.cli.options import AppOption, ConfigOption, JsonOption, NameOption, open_gateway, print_json
from freshcall.core.quantities import seconds
from freshcall.usage import Report, load_prices, usage_report

app = typer.Typer(add_completion=False)


@app.command()
def usage(
    config: ConfigOption = None,
    application: AppOption = None,
    name: NameOption = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only the last 24h, 7d, ...")] = None,
    prices: Annotated[Path | None, typer.Option(help="A TOML file of your own prices.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the cached share of input, and the cost per successful task."""
    start = datetime.now(UTC) - timedelta(seconds=seconds(since)) if since is not None else None
    with open_gateway(config, application, name) as gateway:
        own = load_prices(prices) if prices else None
        report = usage_report(gateway, tenant=tenant, user=user, since=start, prices=own)
    if as_json:
        print_json(report)
    elif report == Report(cost=report.cost, savings=report.savings):
        typer.echo(f"No usage on record for {gateway.name!r} matches. A Conversation records it as it goes.")
    else:
        typer.echo("\n".join(f"{label:<28}{text}".rstrip() for label, text in _lines(report)))


def _lines(report: Report) -> Iterator[tuple[str, str]]:
    tasks, requests, tokens, calls = report.tasks, report.requests, report.tokens, report.calls
    cost, saved = report.cost, report.savings
    yield (
        "Cost per successful task",
        _dollars(cost.per_successful_task) if tasks.succeeded else "none succeeded",
    )
    yield "Total cost", _dollars(cost.total)
    parts = {"model": cost.model, "summaries": cost.summaries, "tools": cost.tools}
    yield (
        "  of which known" if cost.total is None else "  of which",
        ", ".join(f"{part} {_dollars(dollars)}" for part, dollars in parts.items()),
    )
    if cost.unpriced_models:
        yield (
            "  without a price",
            f"{', '.join(map(repr, cost.unpriced_models))} (give one in [prices], or with --prices)",
        )
    if requests.without_usage:
        yield "  replies without usage", f"{requests.without_usage:,} (a chat stream needs include_usage)"
    yield "Tasks", _counts(succeeded=tasks.succeeded, failed=tasks.failed, unfinished=tasks.unfinished)
    yield "  marked by the application", f"{tasks.marked:,}; otherwise a final answer counts as success"
    yield (
        "Requests",
        _counts(
            answered=requests.answer,
            summaries=requests.summary,
            retried=requests.retried,
            discarded=requests.discarded,
        ),
    )
    yield "Cached share of input", "unknown" if tokens.cached_share is None else f"{tokens.cached_share:.1%}"
    yield (
        "Input tokens",
        _counts(from_cache=tokens.cache_read, written_to_cache=tokens.cache_write, plain=tokens.plain_input),
    )
    yield "Output tokens", f"{tokens.output:,}"
    yield "Reads", _counts(asked_for=calls.reads, reused=calls.reads_reused)
    yield (
        "Writes",
        _counts(
            asked_for=calls.writes, refused=calls.writes_refused, repeated_and_not_run=calls.writes_repeated
        ),
    )
    yield "Saved by message layout", _dollars(saved.message_layout)
    yield "Saved by fewer tool calls", _dollars(saved.fewer_tool_calls)
    yield (
        "Saved by fewer model calls",
        f"{_dollars(saved.fewer_model_calls)} (an estimate, for {saved.notices_held:,} notices held back)",
    )


def _counts(**counts: int) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def _dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"{'-' * (amount < 0)}${abs(amount):,.{6 if 0 < abs(amount) < 0.01 else 4}f}"
