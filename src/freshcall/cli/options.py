"""The options that the commands have in common."""

from pathlib import Path
from typing import Annotated

from typer import Option

from freshcall.cli.opening import open_config, open_gateway, open_used, print_json

__all__ = [
    "AppOption",
    "ConfigOption",
    "JsonOption",
    "NameOption",
    "open_config",
    "open_gateway",
    "open_used",
    "print_json",
]

ConfigOption = Annotated[
    Path | None,
    Option("--config", "-c", help="The config file.", show_default="$FRESHCALL_CONFIG or freshcall.toml"),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
AppOption = Annotated[
    str | None,
    Option("--app", metavar="MODULE:GATEWAY", help="A Gateway in Python, in place of a config file."),
]
NameOption = Annotated[
    str | None, Option("--name", help="A gateway on the default store, in place of a config file.")
]
