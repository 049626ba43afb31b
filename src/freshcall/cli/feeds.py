"""`freshcall feeds`"""

import signal
import sys
import threading
from typing import Annotated

import typer

from freshcall.cli.options import AppOption, ConfigOption, JsonOption, NameOption, open_gateway, print_json
from freshcall.core.errors import ConfigError
from freshcall.feeds import Feeds, FeedStatus, feed_statuses, forget_feed

app = typer.Typer(add_completion=False)


@app.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    config: ConfigOption = None,
    gateway: AppOption = None,
    name: NameOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each feed's sync state and lag. Exits 1 if one is not in sync."""
    if context.invoked_subcommand:
        if config or gateway or name:
            raise ConfigError(f"put the options after the word {context.invoked_subcommand}")
        return
    statuses = feed_statuses(open_gateway(config, gateway, name))
    if as_json:
        print_json(statuses)
    else:
        print("\n".join(map(_line, statuses)) or "There are no feeds.")
    raise typer.Exit(0 if all(status.in_sync for status in statuses) else 1)


@app.command()
def run(config: ConfigOption = None) -> None:
    """Run the config's feeds until stopped, for processes that only read."""
    gateway = open_gateway(config)
    if not gateway.config.sections.get("feeds"):
        raise ConfigError(f"{gateway.config.path}: there is no [feeds.NAME] table, so nothing to run")
    if not gateway.engine.link.store.is_shared:
        raise ConfigError("no other process can see a memory:// store; use SQLite or Redis")
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    with gateway, Feeds.from_config(gateway) as feeds:
        print("\n".join(map(_line, feeds.statuses())), file=sys.stderr, flush=True)
        stopped.wait()


@app.command()
def forget(
    feed: Annotated[str, typer.Argument(help="The name that it had in [feeds.NAME].")],
    config: ConfigOption = None,
    gateway: AppOption = None,
    name: NameOption = None,
) -> None:
    """Let go of the tags that a removed feed still holds."""
    forget_feed(open_gateway(config, gateway, name), feed)
    print(f"Forgot {feed}. Its tags can be hits again, and only their TTL bounds them.")


def _line(status: FeedStatus) -> str:
    if not status.in_sync:
        return f"{status.name}: not in sync, so it holds its tags: {status.problem}"
    return (
        f"{status.name}: in sync; lag {status.lag_seconds * 1000:.1f} ms, changes {status.changes:,}, "
        f"disconnects {status.disconnects}, processes {status.runners}"
    )
