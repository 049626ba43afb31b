"""`freshcall call`. Scripts start it for every call, so a hit loads no Typer, event loop or MCP SDK."""

import argparse
import gc
import sys
from codecs import BOM_UTF8
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NoReturn

from freshcall.cli.opening import open_gateway, print_json
from freshcall.core.errors import ConfigError, Refused, ReplayedFailure, UnknownTool
from freshcall.core.outcomes import MAY_STILL_ACT, OUTAGES, RESULTS, Outcome
from freshcall.core.quantities import suggestion
from freshcall.core.result import Acknowledgement, Result
from freshcall.engine.call import Call
from freshcall.engine.steps import Flow
from freshcall.engine.tool import WriteTool
from freshcall.gateway import shown
from freshcall.gateway.config import Config
from freshcall.gateway.facade import Gateway
from freshcall.gateway.model_calls import begin_said
from freshcall.mcp import listing
from freshcall.mcp.errors import UpstreamError
from freshcall.mcp.presenting import refusal_details
from freshcall.mcp.shell_arguments import arguments_for
from freshcall.mcp.upstream import Upstream, local_caller, upstreams_of

OK, FAILED, MISTAKE, REFUSED, UNKNOWN, UNAVAILABLE = range(6)
_EXIT_CODES = """exit codes:
  0  a result        2  a mistake in the command or config   4  a write may or may not have happened
  1  the tool failed 3  refused, with nothing run            5  the upstream is not available"""
_EXIT_BY_REFUSAL = {
    "unknown_tool": MISTAKE,
    "bad_arguments": MISTAKE,
    "outcome_unknown": UNKNOWN,
    "operation_running": UNKNOWN,
    "busy": UNAVAILABLE,
    "origin_unavailable": UNAVAILABLE,
}
_FIELDS_THAT_CALL = ("receipt_from", "reconcile", "confirm")

Report = tuple[dict[str, Any], int]
"""What to print, and the exit code."""


def main(argv: list[str]) -> int:
    gc.freeze()  # otherwise the interpreter's exit walks all that was imported, several times
    options = _parser().parse_args(argv)
    if options.args == "-":
        options.args = sys.stdin.buffer.read().removeprefix(BOM_UTF8)
    # A Python tool may print, and standard output is the JSON's.
    with (
        redirect_stdout(sys.stderr),
        open_gateway(options.config, options.app) as gateway,
        ExitStack() as stack,
    ):
        needs_upstreams = bool(upstreams_of(gateway.config))
        if gateway.config.sections.get("feeds"):
            from freshcall.feeds import Feeds

            feeds = Feeds.from_config(gateway)
            stack.callback(feeds.close)
            feeds.rely(options.tool)
            needs_upstreams &= options.tool not in feeds.tools
        if needs_upstreams:
            report, exit_code = _hit(gateway, options) or _with_upstreams(gateway, options)
        else:
            report, exit_code = gateway.run(_perform(gateway, options))
    print_json(report)
    sys.stdout.flush()
    return exit_code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "freshcall call",
        description="Call one tool, and print the result as JSON.",
        epilog=_EXIT_CODES,
        # With a width, argparse does not import shutil to look one up.
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=110),
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("tool")
    add("--arg", "-a", action="append", default=[], metavar="NAME=VALUE", help="typed by the tool's schema")
    add("--args", metavar="JSON", help="the arguments as one object; - reads standard input")
    add("--fresh", action="store_true", help="ask the origin, even if a result could be reused")
    add("--receipt", action="append", default=[], help="for a write: the receipt of a read that it rests on")
    add("--operation-id", metavar="ID", help="for a write: run it at most once under this ID")
    add("--raw", action="store_true", help="print an MCP tool's whole result, not only its data")
    add("--json", action="store_true", help="changes nothing: the output is always JSON")
    add("--config", "-c", type=Path, metavar="FILE", help="default: $FRESHCALL_CONFIG or freshcall.toml")
    add("--app", metavar="MODULE:GATEWAY", help="a Gateway in Python, in place of a config file")
    return parser


def _hit(gateway: Gateway, options: argparse.Namespace) -> Report | None:
    """With the tool's definition as an earlier run saved it."""
    if options.fresh or options.tool in gateway.toolbox.tools:
        return None
    for upstream in _needed(gateway.config, options.tool):
        known = gateway.run(listing.saved(gateway, upstream))
        if known and options.tool in known.tools:
            try:
                listing.register(gateway, upstream, known, options.tool, _never_sent)
                call = _begin(gateway, options)
                result = gateway.cached(call)
                return _result(call, result, options.raw) if result else None
            except (ConfigError, Refused):
                return None  # the upstream's present definition decides
            finally:
                gateway.toolbox.remove(options.tool)
    return None


async def _never_sent(arguments: object) -> NoReturn:
    raise AssertionError("a hit asks no upstream")


def _needed(config: Config, tool: str) -> list[Upstream]:
    """The upstream whose table names the tool. All, if none does or if it may call another's tools."""
    every = upstreams_of(config)
    owners = [each for each in every if tool in {each.config.prefix + name for name in each.config.tools}]
    rule = config.rule_for(tool, owners[0].name) if len(owners) == 1 else None
    calls_others = rule and any(getattr(rule.policy, field, None) for field in _FIELDS_THAT_CALL)
    return owners if rule and not calls_others else every


def _with_upstreams(gateway: Gateway, options: argparse.Namespace) -> Report:
    from freshcall.mcp import loop
    from freshcall.mcp.catalog import Catalog

    catalog = Catalog(gateway, upstreams=_needed(gateway.config, options.tool))

    async def perform() -> Report:
        try:
            with suppress(UpstreamError):
                await catalog.start()
            await catalog.stand_in_for_missing()
            if catalog.missing and options.tool not in gateway.toolbox.tools:
                error = next(iter(catalog.missing.values()))
                return _error(gateway, error, error.outcome)
            return await gateway.arun(_perform(gateway, options))
        finally:
            await catalog.close()

    loop.log_to_standard_error()
    return loop.run(perform())


def _perform(gateway: Gateway, options: argparse.Namespace) -> Flow[Report]:
    tool = gateway.toolbox.tools.get(options.tool)
    if tool is None:
        advice = suggestion(options.tool, gateway.toolbox.tools)
        return _error(gateway, UnknownTool(f"There is no tool named {options.tool!r}; {advice}"))
    try:
        call = _begin(gateway, options)
        return _result(call, (yield from gateway.engine.perform(call)), options.raw)
    except ConfigError:
        raise
    except Exception as error:
        return _error(gateway, error, tool.dialect.outcome_of_error(error), isinstance(tool, WriteTool))


def _begin(gateway: Gateway, options: argparse.Namespace) -> Call[Any]:
    tool = gateway.toolbox[options.tool]
    schema, added = shown.schema_for_model(tool), shown.added_parameters(tool)
    said = arguments_for(schema, options.args, options.arg)
    for name in schema.get("required") or ():
        # The upstream's own complaint would be recorded as the operation's failure.
        if name not in said and name not in added.values() and name not in tool.parameters.defaults:
            raise ConfigError(f"{tool.name} needs an argument: add --arg {name}=VALUE")
    if options.fresh and "fresh" in added:
        said[added["fresh"]] = True
    if options.receipt:
        if "receipt" not in added:
            raise ConfigError(f"--receipt: {tool.name} takes none, since its policy has no receipt_from")
        said[added["receipt"]] = " ".join(options.receipt)
    return begin_said(
        gateway, tool.name, said, local_caller(gateway.config), operation_id=options.operation_id
    )


def _result(call: Call[Any], result: Result[Any], raw: bool) -> Report:
    is_bare = raw or isinstance(result.value, Acknowledgement)
    value = result.value if is_bare else call.tool.dialect.data(result.value)
    return {"value": value, **shown.details(result)}, _exit_code(
        result.outcome, isinstance(call.tool, WriteTool)
    )


def _error(
    gateway: Gateway, error: Exception, outcome: Outcome = Outcome.FAILED, is_write: bool = False
) -> Report:
    message = shown.error_text(error).removeprefix("Error: ")
    if isinstance(error, Refused):
        details = {"message": message, **refusal_details(gateway, error)}
        return {"error": details}, _EXIT_BY_REFUSAL.get(error.code, REFUSED)
    replay = (
        {"status": error.status, "operation_id": error.operation_id}
        if isinstance(error, ReplayedFailure)
        else {}
    )
    return {"error": {"message": message, "code": outcome}, **replay}, _exit_code(outcome, is_write)


def _exit_code(outcome: Outcome, is_write: bool) -> int:
    if outcome in RESULTS:
        return OK
    if is_write and outcome in MAY_STILL_ACT:
        return UNKNOWN
    return UNAVAILABLE if outcome in OUTAGES else FAILED
