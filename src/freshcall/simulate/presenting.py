"""A simulation's findings, laid out for the terminal and the HTML page."""

from collections.abc import Iterator

from freshcall.simulate.logs.calls import text_of
from freshcall.simulate.report import Report, Score, Tally, WrongHit
from freshcall.telemetry import report as layout
from freshcall.telemetry.report import Bars, Block, Cell, Code, Figure, Table, Tone, dollars, duration, share

_SERIES: dict[str, Tone] = {"right hits": "good", "wrong hits": "bad", "sent to the origin": "muted"}
_MOST_BARS = 25
_LONGEST_CALL = 200


def laid_out(report: Report, subtitle: str) -> layout.Report:
    return layout.Report("Simulation", subtitle, report.notes, list(_figures(report)), list(_blocks(report)))


def _figures(report: Report) -> Iterator[Figure]:
    right, wrong = report.hits - report.wrong_hits, report.wrong_hits
    yield Figure("Calls", f"{report.calls:,}")
    of_oracle = f"{share(right, report.oracle_hits)} of the oracle's {report.oracle_hits:,}"
    yield Figure(
        "Right hits", f"{right:,}", of_oracle if report.oracle_hits else "", "good" if right else "plain"
    )
    yield Figure(
        "Wrong hits",
        f"{wrong:,}",
        f"{share(wrong, report.hits)} of hits" if wrong else "",
        "bad" if wrong else "good",
    )
    if report.seconds_saved is None:
        yield Figure("Time saved", "unknown", "the log has no durations", "muted")
    else:
        yield Figure("Time saved", duration(report.seconds_saved))
    if report.dollars_saved or not right:
        yield Figure("Money saved", dollars(report.dollars_saved))
    else:
        yield Figure("Money saved", "unknown", "no read has a cost", "muted")


def _blocks(report: Report) -> Iterator[Block]:
    scores = _scores(report)
    yield Bars(
        "Against the references", _SERIES, [(name, _bar(report, score)) for name, score in scores.items()]
    )
    yield Table(
        "Hits against the references",
        ["Cache", "Hits", "Wrong hits"],
        [[name, score.hits, score.wrong_hits] for name, score in scores.items()],
        "The oracle reuses exactly the reads that did not change. No reference expires anything.",
    )
    busiest = sorted(report.tools.items(), key=lambda item: -item[1].calls)
    bars = [(name, _bar(tally, Score(tally.hits, tally.wrong_hits))) for name, tally in busiest[:_MOST_BARS]]
    yield Bars("Calls by tool", _SERIES, bars)
    savings = ["Time"] * (report.seconds_saved is not None) + ["Money"] * bool(report.dollars_saved)
    yield Table(
        "By tool",
        ["Tool", "Kind", "Calls", "Hits", "Wrong", "Oracle", "All", "Flush", *savings],
        [[name, tally.kind, *_cells(tally, savings)] for name, tally in busiest],
        "All and Flush are the hits/wrong hits of caching everything, and of flushing on every write.",
    )
    for example in report.examples:
        yield Code(f"A wrong hit of {example.tool}", "\n".join(_story(example)))


def _scores(tally: Tally) -> dict[str, Score]:
    return {
        "this policy": Score(tally.hits, tally.wrong_hits),
        "cache everything": tally.references.cache_everything,
        "flush on every write": tally.references.flush_on_write,
        "oracle": tally.references.oracle,
    }


def _bar(tally: Tally, score: Score) -> list[float]:
    return [score.hits - score.wrong_hits, score.wrong_hits, tally.calls - score.hits]


def _cells(tally: Tally, savings: list[str]) -> list[Cell]:
    references = tally.references.cache_everything, tally.references.flush_on_write
    saved = {"Time": duration(tally.seconds_saved or 0), "Money": dollars(tally.dollars_saved)}
    counts = tally.calls, tally.hits, tally.wrong_hits, tally.oracle_hits
    return [*counts, *(f"{s.hits:,}/{s.wrong_hits:,}" for s in references), *map(saved.get, savings)]


def _story(example: WrongHit) -> Iterator[str]:
    yield f"{example.place}: {_call(example.tool, example.arguments)} for {example.user}"
    yield f"differs in {example.difference}"
    yield f"last right at {example.last_right_at}"
    if not (write := example.write):
        yield "No write came between. Shorten the ttl or narrow `share`; if asking changes it, it is a write."
        return
    verb = "outdated" if write.shares else "perhaps outdated"
    yield f"{verb} by {write.place}: {_call(write.tool, write.arguments)}"
    shared = f", such as one for {write.shares[0]:.60}" if write.shares else ""
    yield f"Give {write.tool}'s `changes` and {example.tool}'s `depends_on` a tag in common{shared}."


def _call(tool: str, arguments: object) -> str:
    text = text_of(arguments)
    return f"{tool} {text[:_LONGEST_CALL]}{'...' * (len(text) > _LONGEST_CALL)}"
