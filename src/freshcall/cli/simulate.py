"""`freshcall simulate`. It does without Typer, whose import takes as long as replaying a small log."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from freshcall.cli.opening import open_config, print_json
from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.gateway.config import Config
from freshcall.gateway.config_file import load_config
from freshcall.simulate import Log, Report, replay_log
from freshcall.simulate.logs import RecordedCall
from freshcall.simulate.presenting import laid_out

_MOST_BAD_LINES = 20
_SEEN = "It is scored here on the calls that it was drawn from; try it on others with --config."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="freshcall simulate",
        description="Replay recorded tool calls, and show the hits, the wrong hits and the savings. Reads "
        "OpenAI and Anthropic message logs, OpenTelemetry GenAI spans and freshcall's recordings.",
        epilog="No tool runs. Exits with 2, after the report, if a line cannot be read.",
    )
    add = parser.add_argument
    add(
        "logs",
        nargs="+",
        type=Path,
        metavar="LOG",
        help="JSON or JSON Lines, gzipped or not; - is standard input",
    )
    add(
        "--config",
        "-c",
        type=Path,
        metavar="FILE",
        help="default: $FRESHCALL_CONFIG or freshcall.toml, if any",
    )
    add("--suggest", type=Path, metavar="FILE", help="write a policy from the evidence, and score that")
    add("--force", action="store_true", help="let --suggest replace an existing file")
    add("--per-conversation", action="store_true", help="the data was reset before each conversation")
    add("--user", help="who made the calls that name no user")
    add("--html", type=Path, metavar="FILE", help="also write a page with charts")
    add("--json", action="store_true", help="print JSON")
    return parser


def main(argv: list[str]) -> int:
    options = _parser().parse_intermixed_args(argv)
    logs, config, suggest = options.logs, options.config, options.suggest
    has_default = bool(os.environ.get("FRESHCALL_CONFIG")) or Path("freshcall.toml").exists()
    policy = open_config(config) if config or (has_default and not suggest) else Config(name="simulation")
    _check_outputs([suggest, options.html], [*logs, policy.path])
    if suggest and suggest.exists() and not options.force:
        raise ConfigError(f"{suggest} exists; name another file, or replace it with --force")
    caller = Caller(user=options.user) if options.user else policy.caller
    gc.set_threshold(100_000)  # a replay makes many objects, and next to no cycles
    with _progress(logs) as advance:
        log = Log(logs, caller=caller, per_conversation=options.per_conversation, on_progress=advance)
        calls = list(log) if suggest else None
        if calls:
            policy = _suggested(calls, policy, suggest)
        report = replay_log(log, policy, calls)
    if report.calls:
        if suggest:
            report.notes.insert(0, f"Wrote {suggest}. {_SEEN}")
        named = f"{logs[0]}{f' and {len(logs) - 1:,} more' * (len(logs) > 1)}"
        subtitle = f"{named}, with {policy.path.name if policy.path else 'no policy'}"
        _show(report, subtitle, options.html, options.json)
    _list_bad_lines(report)
    if not report.calls:
        raise ConfigError(" ".join(["The log holds no tool call with a result.", *log.notes]))
    return 2 if report.bad_lines else 0


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ConfigError(f"{path} is named twice, and would be overwritten; name another file")
        taken.add(path.resolve())


def _suggested(calls: list[RecordedCall], declared: Config, path: Path) -> Config:
    from freshcall.simulate.suggest import suggest

    try:
        path.write_text(suggest(calls, declared), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    return load_config(path)


def _show(report: Report, subtitle: str, html: Path | None, as_json: bool) -> None:
    if html:
        from freshcall.telemetry.html import write_html

        write_html(laid_out(report, subtitle), html)
    if as_json:
        print_json(report)
    else:
        from freshcall.telemetry.terminal import print_report

        print_report(laid_out(report, subtitle))


def _list_bad_lines(report: Report) -> None:
    """The first in full; of the others, still every number."""
    for bad in report.bad_lines[:_MOST_BAD_LINES]:
        print(f"{bad.file}: line {bad.line}: {repr(bad.problem)[1:-1]}", file=sys.stderr)
    others: dict[str, dict[int, None]] = {}
    for bad in report.bad_lines[_MOST_BAD_LINES:]:
        others.setdefault(bad.file, {})[bad.line] = None
    for file, lines in others.items():
        print(f"{file}: more bad lines (--json says why): {', '.join(_ranges(list(lines)))}", file=sys.stderr)


def _ranges(numbers: list[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        yield f"{first}-{rest[-1]}" if rest else str(first)


@contextmanager
def _progress(logs: list[Path]) -> Iterator[Callable[[int], object] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    size = sum(path.stat().st_size for path in logs if path.is_file())
    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("Replaying", total=size or None)
        yield lambda count: bar.advance(task, count)
