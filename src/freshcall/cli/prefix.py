"""`freshcall prefix`: find what spoils a provider's prompt cache in recorded requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Annotated
from unicodedata import is_normalized

import msgspec
import typer

from freshcall.cli.options import JsonOption, print_json
from freshcall.conversation.prefix import CAUSES, Audit, Comparison, audit, read_requests
from freshcall.core.errors import ConfigError

app = typer.Typer(add_completion=False)

_NOT_A_HIT = "A matching prefix is not a cache hit: only the provider's usage fields show what it reused."
_SHOWN_PER_CAUSE = 3
_SHOWN_BROKEN_LINES = 20
_RELATIONS = {
    "first": "is the first request",
    "extends": "begins with all of line {follows}",
    "new_conversation": "opens a new conversation, with the tools and system prompt of line {follows}",
    "server_side": "continues a history held by the provider, and matches line {follows} up to it",
}


@app.command()
def prefix(
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(help="JSON Lines, one request body a line; - is standard input.")
    ],
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="CAUSE", help="A cause that does not fail the run. Repeatable."),
    ] = None,
    show_all: Annotated[bool, typer.Option("--all", help="Show every request.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show where each recorded request stops matching the one before, why, and the fix.

    Exits with 1 if a prefix breaks, and with 2 if a line cannot be read.
    """
    allowed = set(allow or ())
    if unknown := allowed - CAUSES.keys():
        raise ConfigError(
            f"--allow does not know {', '.join(sorted(unknown))}. The causes: {', '.join(CAUSES)}."
        )
    found = audit(read_requests(file))
    if not found.requests and not found.broken_lines:
        raise ConfigError("The file holds no requests.")
    if as_json:
        print_json(msgspec.to_builtins(found) | {"note": _NOT_A_HIT})
    else:
        typer.echo("\n".join((*_details(found, show_all), *_summary(found, allowed))))
    if found.broken_lines:
        raise typer.Exit(2)
    if any(problem.cause not in allowed for request in found.requests for problem in request.breaks):
        raise typer.Exit(1)


def _details(found: Audit, show_all: bool) -> Iterator[str]:
    shown: Counter[str] = Counter()
    for request in found.requests:
        shown.update(problem.cause for problem in request.breaks)
        if request.breaks and (show_all or any(shown[p.cause] <= _SHOWN_PER_CAUSE for p in request.breaks)):
            yield from _explain(request)
        elif show_all:
            yield f"Line {request.line} {_RELATIONS[request.relation].format(follows=request.follows)}."
    for broken in found.broken_lines[: None if show_all else _SHOWN_BROKEN_LINES]:
        yield f"Line {broken.line} cannot be read: {broken.problem}."


def _explain(request: Comparison) -> Iterator[str]:
    yield (
        f"Line {request.line} stops matching line {request.follows} "
        f"({request.matched:,} of its {request.out_of:,} characters are kept)."
    )
    for problem in request.breaks:
        yield f"  {repr(problem.place)[1:-1]}: {problem.explanation}"
        # A separate accent looks the same as an accented letter, and is another token.
        quoted = repr if is_normalized("NFC", problem.before + problem.after) else ascii
        yield f"    was: {quoted(problem.before)}"
        yield f"    now: {quoted(problem.after)}"
        yield f"    fix: {problem.fix}"
    yield ""


def _summary(found: Audit, allowed: set[str]) -> Iterator[str]:
    breaking = [request for request in found.requests if request.breaks]
    compared = sum(request.follows is not None for request in found.requests)
    yield f"Requests: {len(found.requests)}. Compared: {compared}. Broken prefixes: {len(breaking)}."
    for cause, count in Counter(p.cause for request in breaking for p in request.breaks).most_common():
        unlisted = " (--all lists them)" if count > _SHOWN_PER_CAUSE else ""
        yield f"  {count} x {cause}{' (allowed)' if cause in allowed else ''}{unlisted}"
    if afresh := sum(request.relation == "new_conversation" for request in found.requests):
        yield (
            f"Taken as new conversations, so their messages were not compared: {afresh}. "
            'If they continue one, label the lines: {"conversation": "NAME", "body": {...}}.'
        )
    if found.broken_lines:
        yield f"Lines that cannot be read: {len(found.broken_lines)}."
    if lines := found.without_breakpoint:
        yield (
            f"Requests to Claude without cache_control, for which nothing is cached: {len(lines)}, from line "
            f'{lines[0]}. Add cache_control={{"type": "ephemeral"}} to the request.'
        )
    yield _NOT_A_HIT
