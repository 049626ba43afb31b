"""A gateway's feeds, started and stopped together."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol, Self, runtime_checkable

from freshcall.core.errors import ConfigError, StoreDown
from freshcall.core.log import warn
from freshcall.feeds import board
from freshcall.feeds.board import FeedStatus
from freshcall.feeds.config import configured_feeds
from freshcall.feeds.protocol import GIVE_UP_AFTER, Feed, scope_marks
from freshcall.feeds.runner import Runner
from freshcall.gateway.facade import Gateway


@runtime_checkable
class FeedWithTools(Feed, Protocol):
    def add_tools(self, gateway: Gateway) -> list[str]:
        """Returns their names."""

    def run_by(self, runner: Runner | None) -> None:
        """Told before it is started, and with None once it is stopped."""


def hold_unfollowed(gateway: Gateway, feeds: Iterable[Feed] | None = None) -> None:
    """Make each feed that nobody runs hold its tags. `Gateway.from_config` does so for those of its file."""
    with suppress(StoreDown):
        for feed in configured_feeds(gateway.config) if feeds is None else feeds:
            gateway.run(board.hold_unless_followed(gateway.engine, feed.name, scope_marks(feed)))


class Feeds:
    """Adds the tools that its feeds bring at once. Nothing connects before `start`."""

    def __init__(self, gateway: Gateway, feeds: Iterable[Feed]) -> None:
        self._gateway = gateway
        self._feeds: dict[str, Feed] = {}
        self._runners: list[Runner] = []
        self.tools: dict[str, Feed] = {}
        """The feed that each added tool belongs to."""
        for feed in feeds:
            if self._feeds.setdefault(feed.name, feed) is not feed:
                raise ConfigError(f"two feeds are named {feed.name!r}; rename one")
            if isinstance(feed, FeedWithTools):
                self.tools |= dict.fromkeys(feed.add_tools(gateway), feed)

    @classmethod
    def from_config(cls, gateway: Gateway) -> Self:
        return cls(gateway, configured_feeds(gateway.config))

    def __getitem__(self, name: str) -> Any:
        return self._feeds[name]

    def start(self) -> Self:
        """Returns once each feed has synchronised or failed, or after ten seconds.

        A wrong setting raises `ConfigError`. A source that is merely down is tried again in the background.
        """
        if self._runners:
            return self
        self._runners = [Runner(self._gateway, feed) for feed in self._feeds.values()]
        for runner in self._runners:
            if isinstance(runner.feed, FeedWithTools):
                runner.feed.run_by(runner)
            runner.start()
        deadline = time.monotonic() + GIVE_UP_AFTER
        for runner in self._runners:
            if not runner.tried.wait(deadline - time.monotonic()):
                runner.tried.set()
                warn("The feed %s has not synchronised yet, so it holds its tags.", runner.feed.name)
            if runner.mistake:
                self.close()
                raise ConfigError(f"feeds.{runner.feed.name}: {runner.mistake}")
        self._point_out_abandoned()
        return self

    def rely(self, tool: str | None = None) -> None:
        """Instead of `start`, in a process that leaves running the feeds to others.

        Each feed that nobody runs is made to hold its tags. But if `tool` gives receipts that need such a
        feed, a background process is started to run it for as long as they last.
        """
        gateway, wanted = self._gateway, self.tools.get(tool or "")
        with suppress(StoreDown):
            if tool and wanted and (ttls := getattr(gateway.toolbox[tool], "receipt_ttls", None)):
                from freshcall.feeds.stand_in import ask_for_stand_in

                ask_for_stand_in(gateway, wanted.name, max(ttls.values()))
        hold_unfollowed(gateway, self._feeds.values())

    def statuses(self) -> list[FeedStatus]:
        """Of the feeds as this process runs them. It never blocks."""
        return [runner.status for runner in self._runners]

    def close(self) -> None:
        """Each feed holds its tags from now on, unless another process is in sync with it."""
        runners, self._runners = self._runners, []
        for runner in runners:
            runner.stop()
        for feed in self._feeds.values():
            if isinstance(feed, FeedWithTools):
                feed.run_by(None)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *details: object) -> None:
        self.close()

    def _point_out_abandoned(self) -> None:
        with suppress(StoreDown):
            for status in board.feed_statuses(self._gateway):
                if not status.runners and status.name not in self._feeds:
                    warn(
                        "No process runs the feed %s, so its tags get no hits. "
                        "If it is gone for good, run `freshcall feeds forget %s`.",
                        status.name,
                        status.name,
                    )
