"""From links to tags. Each field of a read gets a family, which reads share only if all writes agree."""

from collections import defaultdict
from itertools import chain, count

from freshcall.simulate.names import subject_of, words_in
from freshcall.simulate.suggest.evidence import ANY, SAME_USER
from freshcall.simulate.suggest.fields import name_of
from freshcall.simulate.suggest.plan import Plan

Stampers = frozenset[tuple[str, str]]
"""Writes, each with its path."""


def tags_of(plan: Plan) -> dict[str, list[str] | None]:
    """`depends_on` for each read and `changes` for each write. None leaves the field out."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    families: dict[Stampers, str] = {}
    for read in plan.reads:
        for path, stampers in _stampers(plan, read).items():
            if stampers not in families:
                families[stampers] = _family(read, path, set(families.values()))
            for tool, own in [(read, path), *stampers]:
                found[tool].add(f"{families[stampers]}:{{{own}}}" if own else f"{families[stampers]}:*")
    # With nothing to judge by, a tool keeps the default: all writes, or all reads.
    return {tool: sorted(found[tool]) if plan.effects else None for tool in (*plan.reads, *plan.writes)}


def _stampers(plan: Plan, read: str) -> dict[str, Stampers]:
    """By the read's path."""
    stampers: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for write in plan.writes:
        for link in plan.effects[write, read].links:
            stampers[link.read].add((write, link.write))
    if len(stampers) > 1 and ANY.read in stampers:  # stamping the whole of any of its families will do
        wide = stampers.pop(ANY.read)
        stampers[min(stampers, key=len)] |= wide
    return {path: frozenset(stampers[path]) for path in sorted(stampers, key=_plainest_first)}


def _plainest_first(path: str) -> tuple[bool, int, str]:
    return path == SAME_USER.read, len(path), path


def _family(read: str, path: str, taken: set[str]) -> str:
    subject = subject_of(read)
    qualified = "_".join([subject, "by", *words_in(name_of(path))]) if path else subject
    names = chain(
        [qualified if path == SAME_USER.read else subject, qualified], (f"{qualified}_{n}" for n in count(2))
    )
    return next(name for name in names if name not in taken)
