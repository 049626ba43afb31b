"""A plan as a config file, with the evidence for each rule in a comment above it."""

import glob
import json
import re
import textwrap
from collections.abc import Iterable, Iterator

from freshcall.core.outcomes import Outcome
from freshcall.simulate.suggest.causes import Effect
from freshcall.simulate.suggest.errors import TRANSIENT
from freshcall.simulate.suggest.evidence import ANY, SAME_USER, Actor
from freshcall.simulate.suggest.lifetimes import DEFAULT_TTL, STEPS, ttl_covering
from freshcall.simulate.suggest.plan import Plan, patterns_of, unexplained
from freshcall.simulate.suggest.tagging import tags_of

_WIDTH = 110
_MOST_NAMED = 12
_PREFACE = """\
A log shows only what happened in it, so read each rule against what the tool does. Reads start in shadow \
mode: they always ask the origin, and `freshcall stats` counts what reuse would have got wrong. A "repeat" \
is a call with the same arguments as an earlier one by the same user."""


def policy_text(plan: Plan) -> str:
    tags = tags_of(plan)
    lines = _comment(f"Suggested by `freshcall simulate` from {len(plan.evidence.calls):,} calls. {_PREFACE}")
    for tool in (*plan.reads, *plan.writes):
        key = tool if re.fullmatch(r"[A-Za-z0-9_-]+", tool) else _string(glob.escape(tool))
        lines += ["", f"[tools.{key}]", *(_read if tool in plan.reads else _write)(plan, tool, tags[tool])]
    return "\n".join([*lines, ""])


def _read(plan: Plan, tool: str, tags: list[str] | None) -> Iterator[str]:
    evidence, causes = plan.evidence, plan.reads[tool]
    same, different = len(evidence.unchanged[tool]), len(evidence.changed[tool])
    why = "Your config calls it a read." if tool in plan.declared else "It sounds and behaves like a read."
    yield from _comment(
        f"{why} Calls: {evidence.count(tool):,}. Repeats: {same:,} the same, {different:,} different."
    )
    yield 'kind = "read"'
    if is_unsafe := bool(causes.unexplained and not causes.ttl):
        yield from _comment(f"Off, because {unexplained(causes.unexplained)}")
    yield f'mode = "{"off" if is_unsafe else "shadow"}"'
    covering = ttl_covering(evidence.unchanged[tool])
    if causes.ttl:
        shortest = min(repeat.gap or 0.0 for repeat in causes.unexplained)
        yield f"# With no write to explain it, results changed within as little as {shortest:,.0f} s."
    elif covering is None:
        yield "# A guess: no repeat has a time. It bounds how long a change made elsewhere goes unseen."
    else:
        yield "# Enough for 95% of the repeats, or else the longest that is ever suggested."
    ttl = STEPS[causes.ttl or covering or DEFAULT_TTL]
    yield f'ttl = "{ttl}"'
    if tags is not None:
        changers = [write for write in plan.writes if plan.effects[write, tool].links]
        outdated = f"Outdated by {_some(changers)}; each says why." if changers else "No write changed it."
        yield from _comment(outdated)
        yield _list("depends_on", tags)
    empty = sum(repeat.after.outcome is Outcome.EMPTY for repeat in evidence.unchanged[tool])
    yield (
        f'empty_ttl = "{ttl}"  # Repeats that stayed empty: {empty:,}.'
        if empty
        else ("empty_ttl = 0  # No empty result was repeated.")
    )
    yield "stale_if_error = 0"
    yield from _classify(plan, tool)


def _write(plan: Plan, tool: str, tags: list[str] | None) -> Iterator[str]:
    yield from _comment(f"{plan.writes[tool]} Calls: {plan.evidence.count(tool):,}.")
    yield 'kind = "write"'
    if tags is not None:
        for text in _effects({read: plan.effects[tool, read] for read in plan.reads}):
            yield from _comment(text, indent="  ")
        yield _list("changes", tags)
    yield from _classify(plan, tool)


def _effects(effects: dict[str, Effect]) -> Iterator[str]:
    spared, unknown = [], []
    for read, effect in effects.items():
        tried = effect.changed + effect.unchanged
        seen = f"{effect.changed:,} of {tried:,} such repeats differed" if tried else "no repeat tried that"
        if not effect.links:
            spared.append(f"{read} ({effect.spared:,})")
        elif effect.links != [ANY]:
            where = " or ".join("user" if link == SAME_USER else link.read for link in effect.links)
            yield f"{read}: outdated for the same {where}; {seen}, {effect.spared:,} others were the same."
        elif effect.changed:
            yield f"{read}: all outdated; {effect.changed:,} of {tried:,} repeats across this write differed."
        else:
            unknown.append(f"{read} ({tried:,})")
    if unknown:
        yield f"All outdated, as too few repeats across this write are known: {_some(unknown)}."
    if spared:
        yield f"Left alone, as so many repeats across this write were the same: {_some(spared)}."


def _classify(plan: Plan, tool: str) -> Iterator[str]:
    if not (patterns := patterns_of(plan.evidence, tool)):
        return
    errors, pattern = len(plan.evidence.events[Actor(tool, True)]), "|".join(sorted(patterns))
    if tool in plan.rejections:
        yield f"# Errors: {errors:,}. Across such errors, {plan.rejections[tool]:,} repeats were the same."
        yield f"classify.unavailable = '(?s)(?:{pattern}).*{TRANSIENT}'"
        yield f"classify.rejected = '{pattern}'"
    else:
        doubt = " The log does not show that they change nothing." if tool in plan.writes else ""
        yield f"# Errors: {errors:,}.{doubt}"
        yield f"classify.failed = '{pattern}'"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def _list(name: str, items: Iterable[str]) -> str:
    strings = list(map(_string, items))
    line = f"{name} = [{', '.join(strings)}]"
    return line if len(line) <= _WIDTH else "\n".join([f"{name} = [", *(f"    {s}," for s in strings), "]"])


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _comment(text: str, indent: str = "") -> list[str]:
    """Names come from the log, and must not end the comment."""
    printable = "".join(character if character.isprintable() else "?" for character in text)
    return textwrap.wrap(
        printable, _WIDTH, initial_indent="# ", subsequent_indent=f"# {indent}", break_on_hyphens=False
    )
