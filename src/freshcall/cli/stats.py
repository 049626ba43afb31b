"""`freshcall stats`: the counters of every process on the store."""

import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from freshcall.cli.options import AppOption, ConfigOption, JsonOption, NameOption, open_gateway, print_json
from freshcall.core.errors import ConfigError, StoreDown, StoreUnavailable
from freshcall.core.quantities import suggestion
from freshcall.feeds import feed_statuses
from freshcall.stores import default_names
from freshcall.telemetry.overview import overview
from freshcall.telemetry.snapshot import take

app = typer.Typer(add_completion=False)


@app.command()
def stats(
    config: ConfigOption = None,
    name: NameOption = None,
    application: AppOption = None,
    as_json: JsonOption = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report with charts.")
    ] = None,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print Prometheus metrics.")] = False,
    reset: Annotated[
        str | None, typer.Option(metavar="TOOL", help="Then set this tool's counters to 0. Globs work.")
    ] = None,
) -> None:
    """Show hits, savings, wrong hits, errors, and which tool outdates the most."""
    if not (config or name or application or os.environ.get("FRESHCALL_CONFIG")):
        name = None if Path("freshcall.toml").exists() else _only_gateway()
    with open_gateway(config, application, name) as gateway:
        if gateway.config.store == "memory://":
            raise ConfigError("memory:// keeps its counters inside one process; call gateway.stats() there")
        try:
            snapshot = gateway.run(take(gateway.engine, feed_statuses(gateway)))
        except StoreDown as error:
            raise StoreUnavailable(f"The store is down ({error}), and the counters are in it.") from None
        if prometheus:
            from freshcall.telemetry.metrics import exposition

            sys.stdout.buffer.write(gateway.run(exposition(gateway.engine, snapshot.feeds)))
        elif as_json:
            print_json(snapshot)
        else:
            from freshcall.telemetry.terminal import print_report

            print_report(overview(snapshot))
        if html:
            from freshcall.telemetry.html import write_html

            write_html(overview(snapshot), html)
            typer.echo(f"Wrote {html}.", err=True)
        if reset:
            engine = gateway.engine
            tools = gateway.run(engine.counters.reset(engine.link, lambda tool: fnmatchcase(tool, reset)))
            if not tools:
                raise ConfigError(
                    f"--reset: nothing is counted for {reset!r}; {suggestion(reset, snapshot.tools)}"
                )
            typer.echo(f"Reset the counters of {', '.join(tools)}.", err=True)


def _only_gateway() -> str | None:
    """With no config file, the one gateway that has used the default store."""
    names = default_names()
    if len(names) > 1:
        raise ConfigError(f"there is no freshcall.toml here; pass --config, or --name and one of {names}")
    return names[0] if names else None
