"""Decides which tools are reads, and what each of the others does to them."""

from collections import Counter, defaultdict

from msgspec import Struct

from freshcall.core.policy import ReadPolicy, Undeclared
from freshcall.gateway.config import Config
from freshcall.simulate.names import sounds_like_read
from freshcall.simulate.stage import upstream_of
from freshcall.simulate.suggest.causes import Causes, Effect
from freshcall.simulate.suggest.evidence import ENOUGH, SAME_USER, Actor, Evidence, Repeat
from freshcall.simulate.suggest.fields import Fields

_ECHOES_OF_A_READ = 2


class Plan(Struct):
    evidence: Evidence
    reads: dict[str, Causes]
    writes: dict[str, str]
    """Each with the reason why it is one."""
    effects: dict[tuple[str, str], Effect]
    """By write and read."""
    rejections: dict[str, int]
    """For writes whose errors changed nothing: how many repeats bear that out."""
    declared: dict[str, bool]
    """Whether it is a read, for each tool that the user has classified."""


def plan_from(evidence: Evidence, config: Config | None) -> Plan:
    declared = _declared(evidence, config) if config else {}
    fields = Fields(evidence)
    writes = {
        tool: why for tool in evidence.tools if (why := _why_no_read(evidence, tool, declared.get(tool)))
    }
    while True:  # a tool that turns out to be a write may explain changes in the others
        candidates = [tool for tool in evidence.tools if tool not in writes]
        rejections = _rejections(evidence, candidates, list(writes))
        reads = {tool: Causes(evidence, fields, tool, sorted(writes), rejections) for tool in candidates}
        undecided = [tool for tool in reads if tool not in declared]
        doubts = _accused(reads, undecided) or {
            tool: why for tool in undecided if (why := _why_unsteady(reads[tool]))
        }
        if not doubts:
            break
        writes |= doubts
    rejections = {
        tool: repeats
        for tool, repeats in rejections.items()
        if not any(causes.needed[Actor(tool, True)] for causes in reads.values())
    }
    effects = {
        (write, read): causes.effect_of(write) for write in sorted(writes) for read, causes in reads.items()
    }
    return Plan(evidence, reads, dict(sorted(writes.items())), effects, rejections, declared)


def patterns_of(evidence: Evidence, tool: str) -> Counter[str]:
    return Counter(event.pattern for event in evidence.events[Actor(tool, True)] if event.pattern)


def _declared(evidence: Evidence, config: Config) -> dict[str, bool]:
    rules = {tool: config.rule_for(tool, upstream_of(config, tool)) for tool in evidence.tools}
    return {
        tool: isinstance(rule.policy, ReadPolicy)
        for tool, rule in rules.items()
        if rule and not isinstance(rule.policy, Undeclared)
    }


def _why_no_read(evidence: Evidence, tool: str, is_declared_read: bool | None) -> str | None:
    if is_declared_read is not None:
        return None if is_declared_read else "Your config calls it a write."
    echoes = evidence.echoes[tool]
    if sounds_like_read(tool):
        too_few = "It sounds like a read, but too few calls were repeated with the same result to tell."
        return too_few if echoes < _ECHOES_OF_A_READ else None
    if echoes >= ENOUGH and not evidence.changed[tool]:
        return (
            f"Its results repeat ({echoes:,} times), but so can a write's, and it does not sound like a read."
        )
    return "Nothing says that it is a read."


def _accused(reads: dict[str, Causes], undecided: list[str]) -> dict[str, str]:
    return {
        tool: f"It sounds like a read, but {read} changes after it."
        for tool in undecided
        for read, causes in reads.items()
        if read != tool and causes.is_changed_by(tool)
    }


def _why_unsteady(causes: Causes) -> str | None:
    if causes.drains:
        return "It sounds like a read, but asking again mostly gave nothing, so asking may use something up."
    if not causes.unexplained or causes.ttl:
        return None
    return f"It sounds like a read, but {unexplained(causes.unexplained)}"


def unexplained(repeats: set[Repeat]) -> str:
    first = min(repeats, key=lambda repeat: repeat.after.index).after.call.place
    text = f"{len(repeats):,} of its repeats differed with no write to explain it (first at {first})."
    if all(repeat.before.call.conversation != repeat.after.call.conversation for repeat in repeats):
        text += " If the data was reset between conversations, suggest again with --per-conversation."
    return text


def _rejections(evidence: Evidence, reads: list[str], writes: list[str]) -> dict[str, int]:
    """Tools that word their errors alike are taken to mean the same by them."""
    across: defaultdict[str, set[Repeat]] = defaultdict(set)
    for write in writes:
        for pattern in patterns_of(evidence, write):
            for read in reads:
                across[pattern] |= (
                    evidence.reach(read, Actor(write, True), SAME_USER) & evidence.unchanged[read]
                )
    counts = {
        write: min((len(across[pattern]) for pattern in patterns_of(evidence, write)), default=0)
        for write in writes
    }
    return {write: count for write, count in counts.items() if count >= ENOUGH}
