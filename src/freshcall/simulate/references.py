"""Three simple caches to measure a policy against. None of them expires anything."""

from freshcall.simulate.report import References


class _Seen:
    __slots__ = ("first", "flushed", "flushes", "last")

    def __init__(self, result: int, flushes: int) -> None:
        self.first = self.last = self.flushed = result
        self.flushes = flushes


class ReferenceCaches:
    """They keep hashes alone, so a long log takes little memory."""

    def __init__(self) -> None:
        self._seen: dict[int, _Seen] = {}
        self._flushes: dict[object, int] = {}

    def flush(self, user: object) -> None:
        self._flushes[user] = self._flushes.get(user, 0) + 1

    def score(self, scores: References, user: object, key: int, result: int, is_read: bool) -> None:
        flushes = self._flushes.get(user, 0)
        if (seen := self._seen.get(key)) is None:
            self._seen[key] = _Seen(result, flushes)
            return
        scores.cache_everything.hits += 1
        scores.cache_everything.wrong_hits += result != seen.first
        if not is_read:
            return
        scores.oracle.hits += result == seen.last
        seen.last = result
        if seen.flushes == flushes:
            scores.flush_on_write.hits += 1
            scores.flush_on_write.wrong_hits += result != seen.flushed
        else:
            seen.flushed, seen.flushes = result, flushes
