"""Counts by tool. They are added up in memory and handed to the store in the background."""

from collections import defaultdict
from threading import Lock

from freshcall.engine.link import Link
from freshcall.engine.steps import Ask, Flow
from freshcall.engine.tool import Counts

SEPARATOR = "\x1f"


class Counters:
    def __init__(self, application: str) -> None:
        self._application = application
        self._by_tool: dict[str, Counts] = {}
        self._flushed: dict[str, float] = {}
        self._flushing = Lock()

    def of(self, tool: str) -> Counts:
        """Only ever added to, so that a hit needs no lock."""
        return self._by_tool.setdefault(tool, defaultdict(int))

    def forget_unflushed(self) -> None:
        """In a forked child: the parent reports these."""
        self._flushed, self._flushing = self._totals(), Lock()

    def flush(self, link: Link) -> Flow[None]:
        """Raises `StoreDown`."""
        with self._flushing:
            totals, flushed = self._totals(), self._flushed
            news = {
                name: amount - flushed.get(name, 0)
                for name, amount in totals.items()
                if amount != flushed.get(name, 0)
            }
            if news:
                yield Ask(link.store.count, (news,))
                self._flushed = totals

    def stored(self, link: Link) -> Flow[dict[str, dict[str, float]]]:
        """The totals of every process on the store, by tool and counter."""
        yield from self.flush(link)
        totals: dict[str, dict[str, float]] = {}
        for name, amount in (yield Ask(link.store.counts)).items():
            application, tool, counter = name.split(SEPARATOR, 2)
            if application == self._application:
                totals.setdefault(tool, {})[counter] = amount
        return totals

    def _totals(self) -> dict[str, float]:
        return {
            SEPARATOR.join((self._application, tool, counter)): amount
            for tool, counts in self._by_tool.copy().items()
            for counter, amount in counts.copy().items()
        }
