"""`freshcall operations`: the ledger, for operators and audits."""

import csv
import getpass
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer
from typer import Argument, Option

from freshcall.cli.options import AppOption, ConfigOption, JsonOption, NameOption, open_used, print_json
from freshcall.core.errors import ConfigError
from freshcall.core.operation import Operation
from freshcall.core.outcomes import RESULTS
from freshcall.core.plain import as_text
from freshcall.core.quantities import seconds
from freshcall.engine.counters import printable
from freshcall.engine.oversight import Query
from freshcall.engine.steps import Flow
from freshcall.gateway import shown
from freshcall.gateway.facade import Gateway
from freshcall.gateway.operations import described

app = typer.Typer(add_completion=False, no_args_is_help=True, help="List, approve, settle and undo writes.")

Id = Annotated[str, Argument(metavar="ID", help="The operation ID.")]
Tenant = Annotated[str | None, Option(help="Only this tenant's.")]
User = Annotated[str | None, Option(help="Only this user's.")]

_COLUMNS = ("created_at", "id", "state", "tool", "tenant", "user", "detail")
_SHOWN_BY_DEFAULT = 50


@app.command("list")
def list_operations(
    config: ConfigOption = None,
    application: AppOption = None,
    name: NameOption = None,
    tenant: Tenant = None,
    user: User = None,
    tool: Annotated[str | None, Option(help="Only this tool's.")] = None,
    state: Annotated[str | None, Option(help="Such as unknown, awaiting or refused.")] = None,
    since: Annotated[
        str | None, Option(help="An ISO time (UTC unless it says), or how long ago: 2h.")
    ] = None,
    until: Annotated[str | None, Option(help="Likewise.")] = None,
    limit: Annotated[int | None, Option(min=1, show_default="50; all with --json or --csv")] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Writes and refusals, newest first."""
    limit = limit or (None if as_json or as_csv else _SHOWN_BY_DEFAULT)
    operations = open_used(config, application, name).operations.find(
        tenant=tenant, user=user, tool=tool, state=state, since=_time(since), until=_time(until), limit=limit
    )
    (_print_array if as_json else _print_csv if as_csv else _print_table)(map(described, operations))


def _command(action: str, summary: str) -> None:
    @app.command(action, help=summary)
    def act(
        operation_id: Id,
        config: ConfigOption = None,
        application: AppOption = None,
        name: NameOption = None,
        tenant: Tenant = None,
        user: User = None,
        as_json: JsonOption = False,
    ) -> None:
        gateway = open_used(config, application, name)
        query, oversight = Query(id=operation_id, tenant=tenant, user=user), gateway.engine.oversight
        if action == "show":
            _print_one(gateway.operations.get(operation_id, tenant=tenant, user=user), as_json)
        elif action == "reconcile":
            _print_one(_with_tools(gateway, oversight.reconcile(query)), as_json)
        elif action == "undo":
            result = _with_tools(gateway, oversight.undo(query))
            print_json({"value": result.value, **shown.details(result)})
            raise typer.Exit(result.outcome not in RESULTS)
        else:
            _print_one(gateway.run(oversight.decide(query, action == "approve", getpass.getuser())), as_json)


_command("show", "One operation, in full.")
_command("approve", "Let a waiting write run, with exactly the arguments that `show` gives.")
_command("deny", "Turn a waiting write down.")
_command("reconcile", "Ask the origin what became of an unknown write.")
_command("undo", "Run the compensating write, once.")


@app.command()
def settle(
    operation_id: Id,
    state: Annotated[
        str, Option("--as", help="succeeded, failed, or rejected (nothing happened; frees the ID).")
    ],
    config: ConfigOption = None,
    application: AppOption = None,
    name: NameOption = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: JsonOption = False,
) -> None:
    """Say what became of an unknown write."""
    operations = open_used(config, application, name).operations
    _print_one(
        operations.settle(operation_id, state, by=getpass.getuser(), tenant=tenant, user=user), as_json
    )


def _with_tools(gateway: Gateway, flow: Flow[Any]) -> Any:
    """With the config's MCP upstreams started, if it has any."""
    if not any(upstream.command or upstream.url for upstream in gateway.config.upstreams.values()):
        return gateway.run(flow)
    import asyncio

    from freshcall.mcp.catalog import Catalog

    async def connected() -> Any:
        async with Catalog(gateway).running():
            return await gateway.arun(flow)

    return asyncio.run(connected())


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError:
        try:
            return datetime.now(UTC) - timedelta(seconds=seconds(text))
        except ConfigError:
            raise ConfigError(
                f"{text!r} is not a time; write 2027-01-02T09:00Z, or how long ago: 2h"
            ) from None


def _cell(value: Any) -> str:
    return "" if value is None else as_text(value)


def _printable(value: Any) -> str:
    """Arguments and IDs come from models, and must not steer the terminal of whoever approves them."""
    return printable(_cell(value))


def _print_one(operation: Operation, as_json: bool) -> None:
    fields = described(operation)
    if as_json:
        print_json(fields)
    else:
        typer.echo("\n".join(f"{name:<13}{_printable(value)}" for name, value in fields.items() if value))


def _print_table(operations: Iterable[dict[str, Any]]) -> None:
    rows = [
        [each["created_at"][:19], *(_printable(each[name]) for name in _COLUMNS[1:])] for each in operations
    ]
    if not rows:
        typer.echo("No operations.")
        return
    rows.insert(0, ["time (UTC)", *_COLUMNS[1:]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, [*row[:-1], row[-1][:80]], widths)).rstrip())


def _print_array(operations: Iterable[dict[str, Any]]) -> None:
    """One at a time, so that exporting a large ledger takes little memory."""
    output = sys.stdout.buffer
    output.write(b"[")
    for index, operation in enumerate(operations):
        output.write((b",\n" if index else b"\n") + as_text(operation).encode())
    output.write(b"\n]\n")


def _print_csv(operations: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for index, operation in enumerate(operations):
        if not index:
            writer.writerow(operation)
        cells = map(_cell, operation.values())
        # The quote keeps a spreadsheet from taking the text for a formula.
        writer.writerow(
            f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell for cell in cells
        )
