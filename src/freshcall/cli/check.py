"""`freshcall check`: the launch checklist as a linter."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Annotated

import typer

from freshcall.checklist import RULES, Finding, findings_in, survey
from freshcall.cli.options import AppOption, ConfigOption, JsonOption, open_gateway, print_json
from freshcall.core.errors import ConfigError
from freshcall.core.quantities import suggestion
from freshcall.engine.counters import printable

app = typer.Typer(add_completion=False)

_COLORS = {"error": "red", "warning": "yellow"}


@app.command()
def check(
    config: ConfigOption = None,
    application: AppOption = None,
    offline: Annotated[bool, typer.Option("--offline", help="Start no upstream; judge the rules.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE[:TOOL]", help="Accept these findings. TOOL may be a glob. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Go through the launch checklist, with a fix for each finding. No tool is called.

    Exits with 1 if there is an error, and with 2 if the config cannot be used at all.
    """
    allowances = [_allowance(text) for text in allow or ()]
    with open_gateway(config, application) as gateway:
        facts = survey(gateway, offline)
    found = findings_in(facts)
    standing = [
        finding
        for finding in found
        if not any(rule == finding.rule and fnmatchcase(finding.subject, glob) for rule, glob in allowances)
    ]
    errors = sum(finding.level == "error" for finding in standing)
    tally = {
        "tools": len(facts.tools),
        "errors": errors,
        "warnings": len(standing) - errors,
        "allowed": len(found) - len(standing),
    }
    passed = not (standing if strict else errors)
    if as_json:
        print_json({"passed": passed, **tally, "findings": standing})
    else:
        for line in _lines(standing):
            typer.echo(line)
        if not (facts.tools or facts.feeds):
            typer.echo("No tool is declared here. For decorated functions, pass --app module:gateway.")
        counts = ", ".join(f"{name}: {count}" for name, count in tally.items() if count or name != "allowed")
        typer.echo(f"{'Passed' if passed else 'Failed'} ({counts}).")
    raise typer.Exit(0 if passed else 1)


def _allowance(text: str) -> tuple[str, str]:
    rule, _, glob = text.partition(":")
    if rule not in RULES:
        raise ConfigError(f"--allow: there is no rule {rule!r}; {suggestion(rule, RULES)}")
    return rule, glob or "*"


def _lines(findings: list[Finding]) -> Iterator[str]:
    """Findings that differ only in their subject are told once."""
    alike: dict[tuple[str, str, str, str], list[str]] = {}
    for each in findings:
        alike.setdefault((each.level, each.rule, each.problem, each.fix), []).append(each.subject)
    for (level, rule, problem, fix), subjects in alike.items():
        yield f"{typer.style(level, _COLORS[level], bold=True)} [{rule}] {printable(', '.join(subjects))}"
        yield f"  {printable(problem)}"
        yield f"  Fix: {printable(fix)}\n"
