"""Whether personal and secret data is shared, kept or stored more than it should be."""

from collections.abc import Iterator

from freshcall.checklist.findings import Finding, listed
from freshcall.checklist.hints import looks_personal, looks_secret
from freshcall.checklist.shapes import Shape, paths
from freshcall.checklist.survey import Survey, Surveyed
from freshcall.core.policy import ReadPolicy, Undeclared
from freshcall.core.redaction import Redaction
from freshcall.telemetry.report import duration

LONGEST_PERSONAL = 3600.0


def findings(facts: Survey) -> Iterator[Finding]:
    for tool in facts.tools:
        policy = tool.policy
        if isinstance(policy, ReadPolicy) and tool.is_cached:
            kept = [Redaction(policy.redact, policy.keep)(shape) for shape in tool.results]
            yield from _personal(tool, policy, kept)
            yield from _secrets_of_read(tool, kept)
        elif not isinstance(policy, ReadPolicy | Undeclared):
            yield from _secrets_of_write(tool)


def _personal(tool: Surveyed, policy: ReadPolicy, results: list[Shape]) -> Iterator[Finding]:
    names = [tool.name, *(path[-1] for shape in (tool.arguments, *results) for path in paths(shape))]
    names += [tag.text for tag in policy.depends_on or ()]
    if not (signs := listed(name for name in names if looks_personal(name) or looks_secret(name))):
        return
    if policy.share != "user":
        others = "every tenant" if policy.share == "public" else "the tenant's users with equal permissions"
        yield Finding(
            "wide-sharing",
            "error" if policy.share == "public" else "warning",
            tool.name,
            f"It looks personal ({signs}), and one user's result goes to {others}.",
            'Set share = "user", unless the origin gives all of them the same answer.',
        )
    if (longest := policy.ttl + (policy.stale_if_error or 0)) > LONGEST_PERSONAL:
        yield Finding(
            "long-ttl",
            "warning",
            tool.name,
            f"It looks personal ({signs}), and a result may be served for {duration(longest)}.",
            f"Keep ttl and stale_if_error within {duration(LONGEST_PERSONAL)} together.",
        )


def _secrets_of_read(tool: Surveyed, results: list[Shape]) -> Iterator[Finding]:
    if tool.policy.sensitive:
        return
    if fields := _secret_fields(results):
        redact = ", ".join(f'"{name}"' for name in sorted(fields))
        problem = f"Its results are stored with {listed(fields)}."
        fix = f"Add redact = [{redact}], or sensitive = true to keep them in memory alone."
        yield Finding("sensitive-field", "error", tool.name, problem, fix)
    elif looks_secret(tool.name):
        problem = "By its name it returns a secret, and its results are stored."
        yield Finding("sensitive-field", "error", tool.name, problem, "Add sensitive = true.")


def _secrets_of_write(tool: Surveyed) -> Iterator[Finding]:
    fields = _secret_fields([tool.arguments, *tool.results]) or set(filter(looks_secret, [tool.name]))
    if fields and not tool.policy.sensitive:
        problem = f"The ledger may keep its arguments and results, which look secret ({listed(fields)})."
        fix = "Add sensitive = true, so that only an acknowledgement is recorded."
        yield Finding("sensitive-field", "error", tool.name, problem, fix)


def _secret_fields(shapes: list[Shape]) -> set[str]:
    return {path[-1] for shape in shapes for path in paths(shape) if looks_secret(path[-1])}
