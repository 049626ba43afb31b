"""Counts by tool. They are added up in memory and handed to the store in the background."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from threading import Lock

from freshcall.engine.link import Link
from freshcall.engine.ports import Store
from freshcall.engine.steps import Ask, Flow
from freshcall.engine.tallies import Counts, Tallies

_SEPARATOR = "\x1f"

Totals = dict[tuple[str, str], float]


class Counters:
    def __init__(self, application: str) -> None:
        self._application = printable(application)
        self._counts: dict[str, Counts] = {}
        self._tallies: dict[str, Tallies] = {}
        self._scopes: set[str] = set()
        self._flushed: Totals = {}
        self._flushing = Lock()

    def of(self, tool: str) -> Counts:
        """Only ever added to, so that counting needs no lock."""
        return self._counts.setdefault(tool, defaultdict(int))

    def tallies_of(self, tool: str) -> Tallies:
        return self._tallies.setdefault(tool, Tallies(self._scopes))

    def count_by(self, permissions: Iterable[str]) -> None:
        """Make these permissions scopes."""
        if not self._scopes.issuperset(permissions):
            self._scopes.update(permissions)
            for tallies in self._tallies.copy().values():
                tallies.by_permissions.clear()

    def forget_unflushed(self) -> None:
        """In a forked child: the parent reports these."""
        self._flushed, self._flushing = self._totals(), Lock()

    def flush(self, link: Link) -> Flow[None]:
        """Raises `StoreDown`."""
        # One step, because a lock held between steps would stop an event loop that flushes twice at once.
        yield Ask(self._hand_over, (link.store,))

    def stored(self, link: Link) -> Flow[dict[str, dict[str, float]]]:
        """The totals of every process on the store, by tool and counter."""
        yield from self.flush(link)
        totals: dict[str, dict[str, float]] = {}
        for name, amount in sorted((yield Ask(link.store.counts)).items()):
            application, tool, counter = name.split(_SEPARATOR)
            if amount and application == self._application:
                totals.setdefault(tool, {})[counter] = amount
        return totals

    def reset(self, link: Link, tools: Callable[[str], bool]) -> Flow[list[str]]:
        """Set these tools' counters back to 0, and say which there were."""
        stored = yield from self.stored(link)
        chosen = list(filter(tools, stored))
        amounts = {
            _SEPARATOR.join((self._application, tool, counter)): -amount
            for tool in chosen
            for counter, amount in stored[tool].items()
        }
        if amounts:
            yield Ask(link.store.count, (amounts,))
        return chosen

    def _hand_over(self, store: Store) -> None:
        with self._flushing:
            totals = self._totals()
            news: Counts = defaultdict(int)
            for names, total in totals.items():
                if amount := total - self._flushed.get(names, 0):
                    news[_SEPARATOR.join((self._application, *map(printable, names)))] += amount
            if news:
                store.count(news)
                self._flushed = totals

    def _totals(self) -> Totals:
        totals: Totals = defaultdict(int)
        for tool, counts in self._counts.copy().items():
            for counter, amount in counts.copy().items():
                totals[tool, counter] += amount
        for tool, tallies in self._tallies.copy().items():
            for counter, amount in tallies.amounts():
                totals[tool, counter] += amount
        return totals


def printable(text: str) -> str:
    """With control characters spelled out. An upstream chooses its tools' names, and terminals show them."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
