"""`freshcall serve`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from freshcall.cli.options import AppOption, ConfigOption, open_config, open_gateway
from freshcall.core.errors import ConfigError

if TYPE_CHECKING:
    from freshcall.server import App

app = typer.Typer(add_completion=False)

_NEW_KEY = """\
The key, which is shown only now:

    {key}

Add its hash to the config:

    [server.api_keys.first]
    sha256 = "{digest}"
    tenant = "acme"
    user = "ann"
    permissions = []"""


@app.command()
def serve(
    config: ConfigOption = None,
    app: AppOption = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    workers: Annotated[int, Option(min=1, help="Processes that share the port.")] = 1,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Serve only this machine, as the one local user.")
    ] = False,
    new_key: Annotated[bool, Option("--new-key", help="Print a new API key and its hash, and exit.")] = False,
) -> None:
    """Serve many callers over HTTP: MCP at /mcp, and REST under /v1."""
    from freshcall.server import authentication, hosts, running

    if new_key:
        key, digest = authentication.new_api_key()
        print(_NEW_KEY.format(key=key, digest=digest))
        return
    if no_auth:
        hosts.check_loopback(host)
    running.serve(partial(open_app, config, app, no_auth), host, port, workers)


def open_app(path: Path | None, target: str | None, no_auth: bool) -> "App":
    from freshcall.server import App

    gateway = open_gateway(path, target)
    if not (target and path) or (config := open_config(path)).path == gateway.config.path:
        return App(gateway, no_auth=no_auth)
    if config.upstreams or config.tools or config.store or config.sections.keys() - {"server"}:
        raise ConfigError(
            f"{path}: beside --app, only [server] is read; for the rest, use Gateway.from_config"
        )
    return App(gateway, config=config, no_auth=no_auth)
