"""Whether each tool is declared as what it is, and has been tried."""

import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase

from freshcall.checklist.findings import Finding
from freshcall.checklist.hints import changing_verb
from freshcall.checklist.survey import Survey, Surveyed
from freshcall.core.policy import ReadPolicy, Undeclared
from freshcall.engine.counters import printable

MOST_WRONG = 0.01
"""Past this share of wrong hits, it is an error for a tool to be on."""

_SIGNS_OF_A_TRIAL = ("shadow_hit", "verified", "not_rolled_out")


def findings(facts: Survey) -> Iterator[Finding]:
    for upstream, problem in facts.silent_upstreams.items():
        fix = "Mend its command or url. Where it cannot be reached, as in CI, pass --offline."
        yield Finding("upstream", "error", upstream, problem.rstrip(".") + ".", fix)
    for tool in facts.tools:
        if isinstance(tool.policy, Undeclared):
            yield _unclassified(tool)
        elif tool.is_cached and isinstance(tool.policy, ReadPolicy):
            yield from _cached_write(tool)
            yield from _undecided(tool, tool.policy)
            yield from _trial(facts, tool, tool.policy)


def _unclassified(tool: Surveyed) -> Finding:
    hint = " Its server marks it read-only." * (tool.annotations.get("readOnlyHint") is True)
    return Finding(
        "unclassified",
        "error",
        tool.name,
        f"It is neither a read nor a write, so each call outdates every read of {tool.upstream}.{hint}",
        'Give it kind = "read" with a ttl (0 never reuses), or kind = "write" with changes.',
    )


def _cached_write(tool: Surveyed) -> Iterator[Finding]:
    is_read_only = tool.annotations.get("readOnlyHint")
    if is_read_only is False or (tool.annotations.get("destructiveHint") is True and not is_read_only):
        sign = "its server says that it changes data"
    elif verb := changing_verb(tool.name):
        sign = f"its name says {verb!r}"
    elif tool.name.strip("*") == "":
        sign = "this rule matches every tool, those added later too"
    else:
        return
    yield Finding(
        "cached-write",
        "error",
        tool.name,
        f"It is cached, but {sign}. A hit would skip the change.",
        'Make it kind = "write". If it reads and writes, split it into a preview and a commit.',
    )


def _undecided(tool: Surveyed, policy: ReadPolicy) -> Iterator[Finding]:
    if policy.empty_ttl is None:
        problem = (
            'Empty results are reused for the whole ttl, so "not found" may hide what has just been created.'
        )
        yield Finding("undecided", "warning", tool.name, problem, "Set empty_ttl; 0 never reuses them.")
    if policy.stale_if_error is None:
        problem = "Nothing says whether an expired result may be served while the origin is down."
        yield Finding("undecided", "warning", tool.name, problem, "Set stale_if_error; 0 says no.")


def _trial(facts: Survey, tool: Surveyed, policy: ReadPolicy) -> Iterator[Finding]:
    name = printable(tool.name)
    counted = [
        counts for each, counts in facts.store.counts.items() if each == name or fnmatchcase(each, name)
    ]

    def total(*counters: str) -> int:
        return int(sum(counts.get(counter, 0) for counts in counted for counter in counters))

    mend = "Add the tags that its changes stamp, shorten its ttl, or redact fields that differ each time"
    if tool.name in facts.store.demoted:
        problem = "It is back in shadow mode, because verified hits kept differing from the origin."
        yield Finding("wrong-hits", "error", tool.name, problem, f"{mend}.")
    elif wrong := total("shadow_wrong", "verify_mismatch"):
        compared = total("shadow_hit", "verified")
        is_harming = policy.mode == "on" and wrong > compared * MOST_WRONG
        problem = f"{wrong:,} of {compared:,} hits compared with the origin were wrong."
        fix = f"{mend}. Then count afresh with `freshcall stats --reset {shlex.quote(name)}`."
        yield Finding("wrong-hits", "error" if is_harming else "warning", tool.name, problem, fix)
    if policy.mode == "on" and policy.rollout == 1 and not facts.store.down and not total(*_SIGNS_OF_A_TRIAL):
        yield Finding(
            "untried",
            "warning",
            tool.name,
            "It is on for every user, and this store shows no shadow run, partial rollout or verified hit.",
            'Start with mode = "shadow" or rollout = 0.1, and watch `freshcall stats`.',
        )
