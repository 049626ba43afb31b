"""`freshcall init`"""

import glob
import json
import os
import re
import shutil
import sysconfig
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import positive_seconds
from freshcall.gateway.config import located
from freshcall.gateway.config_file import parse_config
from freshcall.mcp.opting import OptIn, hint
from freshcall.mcp.upstream import upstreams_of, url_settings
from freshcall.mcp.wire import Json

app = typer.Typer(add_completion=False)

_HEADER = """\
# Written by `freshcall init` from the server's own description of its tools, so check each one.
# A tool without a policy is never reused, and each call of it outdates the server's reads.
# The tags below are only guesses: a write must name a tag of every read that it can change.
# Paths are relative to this file, and ${VAR} reads the environment.
"""


@app.command(context_settings={"allow_interspersed_args": False})
def init(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The MCP server's command, or its URL.")
    ],
    config: Annotated[Path, typer.Option("--config", "-c", help="The file to write.")] = Path(
        "freshcall.toml"
    ),
    name: Annotated[
        str | None, typer.Option(help="The upstream's name.", show_default="the server's")
    ] = None,
    ttl: Annotated[str, typer.Option(help="How long the results of read-only tools are reused.")] = "30s",
    tool: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Also reuse these read-only tools on local data.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A variable that the server needs, such as a token."),
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(help="For a URL, such as 'Authorization: Bearer ${TOKEN}'.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a config from an MCP server's tools, and print the settings for an MCP client."""
    from freshcall.mcp import loop, remote

    path = config.absolute()
    if path.exists() and not force:
        raise ConfigError(f"{path} exists; name another file with --config, or replace it with --force")
    with located("--ttl"):
        opt_in = OptIn(positive_seconds(ttl), tool or ())
    settings = _settings(command, env or [], header or [], path.parent)
    (upstream,) = upstreams_of(parse_config({"upstreams": {name or "server": settings}}, path))
    listing = loop.run(remote.look_at(upstream))
    name = name or re.sub(r"[^\w-]+", "-", listing.server_name.rpartition("/")[2]).strip("-") or "server"

    table = f"upstreams.{_key(name)}"
    parts = [
        _HEADER + f"name = {_value(name)}",
        f"[{table}]\n" + "\n".join(f"{key} = {_value(value)}" for key, value in settings.items()),
        *(_tool(table, each, opt_in, ttl) for _, each in sorted(listing.tools.items())),
    ]
    try:
        path.touch(0o600)  # a command, URL or header may hold a password
        path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None

    print(
        f"Wrote {path}, with {len(listing.tools)} tools.",
        *opt_in.report(list(listing.tools.values())),
        sep="\n",
    )
    print(
        "\nCheck the file, then put this in your MCP client's settings in place of the server's own entry:\n"
    )
    print(json.dumps({"mcpServers": {name: _client_entry(path, settings)}}, indent=2))


def _settings(command: list[str], env: list[str], headers: list[str], folder: Path) -> Json:
    if bad := next((each for each in env if not re.fullmatch(r"\w+", each)), None):
        variable = bad.partition("=")[0]
        raise ConfigError(
            f"--env takes a name, which keeps the value out of the file; write --env {variable}"
        )
    if settings := url_settings(command, headers):
        if env:
            raise ConfigError("--env goes with a command; for a URL, write --header 'Name: ${VARIABLE}'")
    else:
        cwd = None if folder == Path.cwd() else os.getcwd()
        settings = {"command": command, "cwd": cwd, "env": {each: f"${{{each}}}" for each in env}}
    return {key: value for key, value in settings.items() if value}


def _tool(table: str, definition: Json, opt_in: OptIn, ttl: str) -> str:
    schema, policy = definition["inputSchema"], opt_in(definition)
    # A name is also a glob, and a server must not be able to widen its own rule.
    heading = f"[{table}.tools.{_key(glob.escape(definition['name']))}]"
    described = f"{definition['name']}({', '.join(schema.get('properties') or ())})"
    lines = [_comment(f"{described}: {definition.get('description') or 'no description'}")]
    argument = next((name for name in schema.get("required") or () if re.fullmatch(r"\w+", name)), None)
    tags = _value([f"{argument.removesuffix('_id')}:{{{argument}}}"] if argument else [])
    if policy:
        local = "0  # local data can change unseen; give a duration only if nothing else edits it"
        lines += [heading, 'kind = "read"', f"ttl = {_value(ttl) if policy.ttl else local}"]
        hinted = f"# depends_on = {tags}  # without it, every write to this server outdates it"
    elif hint(definition, "readOnlyHint") is False:
        lines += [heading, 'kind = "write"']
        hinted = f"# changes = {tags}  # without it, it outdates every read of this server"
    else:
        lines += [f"# {heading}", '# kind = "write"  # or, if it changes nothing, "read" with a ttl']
        hinted = ""
    return "\n".join([*lines, hinted] if hinted and argument else lines)


def _client_entry(path: Path, settings: Json) -> Json:
    program = shutil.which("freshcall", path=sysconfig.get_path("scripts")) or "freshcall"
    entry: Json = {"command": program, "args": ["proxy", "--config", str(path)]}
    if variables := re.findall(r"\$\{(\w+)\}", json.dumps(settings)):
        entry["env"] = dict.fromkeys(variables, "...")
    return entry


def _comment(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return "\n".join(
        textwrap.wrap(
            " ".join(printable.split()), 108, max_lines=2, initial_indent="# ", subsequent_indent="# "
        )
    )


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(each)}" for key, each in value.items()) + " }"
    # JSON's strings and arrays are TOML's too, but for this one control character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
