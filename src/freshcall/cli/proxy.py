"""`freshcall proxy`"""

import os
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from freshcall.cli.options import AppOption, ConfigOption, open_gateway
from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import positive_seconds
from freshcall.gateway.config import UpstreamConfig, located
from freshcall.gateway.config_file import parse_config
from freshcall.gateway.facade import Gateway
from freshcall.mcp.opting import OptIn
from freshcall.mcp.upstream import Upstream, upstreams_of, url_settings

app = typer.Typer(add_completion=False)

# A shell changes these from one start to the next, which would make every start a new caller.
_SHELL_NOISE = ("_", "SHLVL", "OLDPWD")


@app.command(context_settings={"allow_interspersed_args": False})
def proxy(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="With --ttl: the server's command, or its URL."),
    ] = None,
    config: ConfigOption = None,
    app: AppOption = None,
    ttl: Annotated[
        str | None,
        typer.Option(help="Without a config file: reuse the server's read-only tools for this long."),
    ] = None,
    tool: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="With --ttl: also reuse these read-only tools on local data."),
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(help="With --ttl and a URL: such as 'Authorization: Bearer ${TOKEN}'.")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(help="With --ttl: how long a call may take.", show_default="300s")
    ] = None,
) -> None:
    """Front MCP servers on standard input and output."""
    if command or ttl or tool or header or timeout:
        if config or app:
            raise ConfigError("give either a config file, or --ttl and a command; the file holds both")
        if not (command and ttl):
            raise ConfigError("without a config file, write: freshcall proxy --ttl 60 -- COMMAND...")
        with located("--ttl"):
            opt_in = OptIn(positive_seconds(ttl), tool or ())
        name, settings = _upstream(command, header or [])
        with located("--timeout"):
            settings = replace(settings, timeout=positive_seconds(timeout) if timeout else None)
        _serve(Gateway("proxy"), [Upstream(name, settings, opt_in)], opt_in)
        return
    # Loading an application may print, and standard output is the protocol's.
    with redirect_stdout(sys.stderr):
        gateway = open_gateway(config, app)
    _serve(gateway, upstreams_of(gateway.config))


def _upstream(command: list[str], headers: list[str]) -> tuple[str, UpstreamConfig]:
    if settings := url_settings(command, headers):
        return "server", parse_config({"upstreams": {"server": settings}}).upstreams["server"]
    # The client's settings give this process the environment that was meant for the server.
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in _SHELL_NOISE and not name.startswith("FRESHCALL_")
    }
    return Path(command[0]).name, UpstreamConfig(command=tuple(command), env=env, cwd=Path.cwd())


def _serve(gateway: Gateway, upstreams: list[Upstream], opt_in: OptIn | None = None) -> None:
    from freshcall.feeds import Feeds
    from freshcall.mcp import loop
    from freshcall.mcp.stdio import StdioProxy

    loop.log_to_standard_error()
    feeds = Feeds.from_config(gateway)
    if not (upstreams or gateway.toolbox.tools):
        with located(gateway.config.path):
            raise ConfigError("there is nothing to serve; add an [upstreams.NAME] with a command or a url")
    stdio = StdioProxy(gateway, upstreams)

    def report() -> None:
        for listing in stdio.catalog.listings.values():
            for line in opt_in.report(list(listing.tools.values())) if opt_in else ():
                print(f"freshcall: {line}", file=sys.stderr)

    with gateway, closing(feeds):
        feeds.start()
        loop.run(stdio.run(report))
