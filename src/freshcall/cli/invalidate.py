"""`freshcall invalidate`."""

from typing import Annotated

import typer
from msgspec.structs import replace
from typer import Option

from freshcall.cli.options import (
    AppOption,
    ConfigOption,
    JsonOption,
    NameOption,
    open_config,
    open_used,
    print_json,
)
from freshcall.core.errors import ConfigError
from freshcall.gateway.facade import Gateway

app = typer.Typer(add_completion=False)


@app.command()
def invalidate(
    config: ConfigOption = None,
    application: AppOption = None,
    name: NameOption = None,
    tenant: Annotated[str | None, Option(help="Only within this tenant; alone, all of it.")] = None,
    user: Annotated[str | None, Option(help="Whatever this user could be served.")] = None,
    tool: Annotated[str | None, Option(help="This tool's results.")] = None,
    version: Annotated[str | None, Option(help="Results of this tool version or data version.")] = None,
    tag: Annotated[list[str] | None, Option(help="Such as order:A1 or 'order:*'. Repeatable.")] = None,
    upstream: Annotated[str | None, Option(help="What depends on this upstream.")] = None,
    everything: Annotated[bool, Option("--all", help="Everything, which is also the default.")] = False,
    erase: Annotated[bool, Option("--erase", help="Also delete what is stored about --user.")] = False,
    new_secret: Annotated[bool, Option("--new-secret", help="Make the store take this secret.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Outdate cached results in every process, at once."""
    given = {"tenant": tenant, "user": user, "tool": tool, "version": version, "upstream": upstream}
    chosen = {selector: value for selector, value in given.items() if value is not None}
    if (everything or new_secret) and (chosen or tag):
        raise ConfigError("--all and --new-secret outdate everything, so they take no selector")
    if new_secret and application:
        raise ConfigError(
            "--app opens the store with its old secret; use --new-secret with --config or --name"
        )
    if new_secret:
        gateway = Gateway.from_config(replace(open_config(config, name), replaces_secret=True))
    else:
        gateway = open_used(config, application, name)
    if gateway.config.store == "memory://":
        raise ConfigError(
            "memory:// lives inside one process, so no command can reach it; use a SQLite store"
        )
    gateway.run(gateway.invalidation(tag=tag or None, erase=erase, **chosen))
    if as_json:
        print_json(
            {"invalidated": {**chosen, **({"tag": tag} if tag else {})} or "everything", "erased": erase}
        )
    else:
        what = [f"{selector} {value}" for selector, value in chosen.items()] + [
            f"tag {each}" for each in tag or ()
        ]
        typer.echo(f"Outdated {', '.join(what) or 'everything'}{', and erased the user' * erase}.")
