"""Whether the tags of reads meet those of writes and feeds. It asks the engine's own marks."""

from collections.abc import Iterator
from difflib import get_close_matches

from freshcall.checklist.findings import Finding
from freshcall.checklist.survey import Survey
from freshcall.core import marks
from freshcall.core.marks import Mark
from freshcall.core.policy import ReadPolicy, WritePolicy
from freshcall.core.tags import EVERY_TAG, fill_all, normal

_TENANT = "any"


def findings(facts: Survey) -> Iterator[Finding]:
    watched: list[tuple[str, str, set[Mark]]] = []
    changed = [(f"feeds.{name}", normal(tag)) for name, tags in facts.feeds.items() for tag in tags]
    untagged: set[Mark] = set()
    for tool in facts.tools:
        policy = tool.policy
        if isinstance(policy, ReadPolicy):
            for tag in sorted(fill_all(policy.depends_on or (), {})):
                watched.append((tool.name, tag, marks.watched_by_tags(_TENANT, tool.upstream, [tag])))
        elif isinstance(policy, WritePolicy) and policy.changes is None:
            untagged |= marks.stamped_by_write(_TENANT, tool.upstream, None)
        elif isinstance(policy, WritePolicy):
            changed += [(tool.name, tag) for tag in sorted(fill_all(policy.changes or (), {}))]
    stamped = marks.stamped_by_tags(_TENANT, [tag for _, tag in changed]) | untagged
    all_watched = {mark for _, _, its_marks in watched for mark in its_marks}
    unused = [
        (name, tag)
        for name, tag in changed
        if tag != EVERY_TAG and all_watched.isdisjoint(marks.stamped_by_tags(_TENANT, [tag]))
    ]
    for name, tag, its_marks in watched:
        if its_marks.isdisjoint(stamped):
            yield _unstamped(name, tag, changed, unused)
    for name, tag in unused:
        if name.startswith("feeds.") and tag.partition(":")[0].partition(".")[0] in facts.feeds:
            continue  # a feed's own tools watch these
        fix = "Add it to the depends_on of each read that it affects, or remove it."
        yield Finding("unused-tag", "warning", name, f"It changes {tag}, which no read depends on.", fix)


def _unstamped(read: str, tag: str, changed: list[tuple[str, str]], unused: list[tuple[str, str]]) -> Finding:
    problem = f"It depends on {tag}, which no write or feed changes, so only its ttl bounds it."
    changers = {each: name for name, each in changed}
    for near in get_close_matches(tag, changers, n=1, cutoff=0.8):
        # Two tags that almost match, and match nothing else, are a slip.
        is_slip = (changers[near], near) in unused
        fix = f"{changers[near]} changes {near}. If that is the same thing, spell both alike."
        return Finding("unstamped-tag", "error" if is_slip else "warning", read, problem, fix)
    fix = "Add it to the changes of the writes that affect it, or stamp it with a feed or invalidate()."
    return Finding("unstamped-tag", "warning", read, problem, fix)
