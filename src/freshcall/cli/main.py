"""The entry point. It imports only the command that was asked for, so that each starts quickly."""

import os
import sys
from importlib import import_module

from freshcall.core.errors import ConfigError, FreshcallError
from freshcall.core.quantities import suggestion

COMMANDS = {
    "demo": "See it work, on a small shop or a simulated home",
    "init": "Write a config from an MCP server's tools",
    "check": "Lint a config before launch",
    "proxy": "Front MCP servers on stdio",
    "serve": "Serve many callers over HTTP",
    "call": "Call one tool, from a script",
    "invalidate": "Outdate cached results, or erase a user",
    "operations": "List, approve, settle and undo writes",
    "feeds": "Show, run or forget feeds of outside changes",
    "stats": "Show the counters",
    "simulate": "Replay recorded traffic, or suggest a policy from it",
    "prefix": "Find where requests break the provider's prompt cache",
    "usage": "Show tokens and cost per task",
}


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    try:
        if command in ("--help", "-h", "help"):
            print(_help())
        elif command == "--version":
            print("freshcall", import_module("importlib.metadata").version("freshcall"))
        elif command in COMMANDS:
            module = import_module(f"freshcall.cli.{command}")
            if not hasattr(module, "app"):  # it does without Typer, to start faster
                sys.exit(module.main(arguments))
            module.app(arguments, prog_name=f"freshcall {command}")
        else:
            raise ConfigError(f"there is no command {command!r}; {suggestion(command, COMMANDS)}")
    except FreshcallError as error:
        print(f"freshcall: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`; the flush at exit would complain again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _help() -> str:
    listing = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    return f"Usage: freshcall COMMAND [OPTIONS]\n\n{listing}\n\n`freshcall COMMAND --help` says more."
