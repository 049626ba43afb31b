"""Log files in; tool calls out, in the order in which they happened."""

import gzip
import io
import json
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from heapq import heappush, heappushpop, merge
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.simulate.logs.calls import Place, RecordedCall, text_of
from freshcall.simulate.logs.documents import Scanner
from freshcall.simulate.logs.records import Records

__all__ = ["BadLine", "Log", "RecordedCall"]

REORDER_WINDOW = 20_000
"""How many calls a file may have logged ahead of an earlier one."""

_NOTES = {
    "unanswered": "Calls without a result in the log were left out",
    "without_content": "Tool spans without gen_ai.tool.call.result were left out (switch on content capture)",
    "repeated": "Calls that a later request's history repeats were counted once",
    "anonymous": "Calls that name no user were reused only within their conversation (see --user)",
    "empty": "Files that hold no tool call with a result",
    "late": "Calls logged far out of order were replayed where they stand (sort the log by time)",
    "reused": "Results that a cache served cannot show a wrong hit (record in shadow mode)",
}


class BadLine(Struct, frozen=True):
    file: str
    line: int
    problem: str


class Log:
    """Read it once. `bad_lines` and `notes` are complete when it ends."""

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        caller: Caller | None = None,
        per_conversation: bool = False,
        on_progress: Callable[[int], object] | None = None,
    ) -> None:
        """`caller` made the calls that name nobody. `on_progress` is told of each stretch of bytes read."""
        self.paths, self.per_conversation = paths, per_conversation
        self.bad_lines: list[BadLine] = []
        self._caller, self._on_progress = caller or Caller(), on_progress
        self._records = Records(self._complain)
        self._counts: Counter[str] = Counter()
        self._first: dict[str, Place] = {}

    def __iter__(self) -> Iterator[RecordedCall]:
        users, default, now = self._records.spans.users, self._caller, 0.0
        for call in self._in_order():
            call.user = call.user or users.get(call.conversation) or default.user
            if not call.user:
                call.user = call.conversation
                self._note("anonymous", call.place)
            call.tenant = call.tenant or default.tenant or "default"
            if self.per_conversation:  # a write reaches only its own tenant's reads
                call.tenant = f"{call.tenant}/{call.conversation}"
            if call.at is not None:
                if call.at < now:
                    self._note("late", call.place)
                call.at = now = max(call.at, now)
            if not call.from_origin:
                self._note("reused", call.place)
            yield call
        for call in self._records.messages.unanswered():
            self._note("unanswered", call.place)
        for place in self._records.spans.without_content:
            self._note("without_content", place)
        self._counts["repeated"] = self._records.messages.histories.repeats

    @property
    def notes(self) -> list[str]:
        return [
            f"{text}: {count:,}" + (f", from {self._first[name]}." if name in self._first else ".")
            for name, text in _NOTES.items()
            if (count := self._counts[name])
        ]

    def _note(self, name: str, place: Place) -> None:
        self._counts[name] += 1
        self._first.setdefault(name, place)

    def _complain(self, place: Place, problem: str) -> None:
        self.bad_lines.append(BadLine(place.file, place.line, text_of(problem)))

    def _in_order(self) -> Iterator[RecordedCall]:
        """Files with times are merged by time. The others follow each other as they were named."""
        timed = []
        for path in self.paths:
            calls = self._calls_in(path)
            for call in calls:
                if call.at is not None:
                    timed.append(_by_time(chain([call], calls)))
                    first = next(timed[-1])  # which reads a short file to its end, and so closes it
                    timed[-1] = chain([first], timed[-1])
                    break
                yield call
        yield from merge(*timed, key=lambda call: call.at or 0.0)

    def _calls_in(self, path: Path) -> Iterator[RecordedCall]:
        is_empty = True
        try:
            with ExitStack() as stack:
                for document in Scanner(self._reader(path, stack), str(path), self._complain):
                    if calls := self._records.calls_in(document):
                        is_empty = False
                        yield from calls
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
        if is_empty and len(self.paths) > 1:
            self._note("empty", Place(str(path), 1))

    def _reader(self, path: Path, stack: ExitStack) -> Callable[[int], str]:
        raw: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(open(path, "rb"))  # noqa: SIM115
        data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        text = io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), "surrogateescape")
        reported = 0

        def read(size: int) -> str:
            nonlocal reported
            chunk = text.read(size)
            if self._on_progress and raw.seekable():
                self._on_progress(raw.tell() - reported)
                reported = raw.tell()
            return chunk

        return read


def _by_time(calls: Iterable[RecordedCall]) -> Iterator[RecordedCall]:
    """Conversations overlap, and spans are logged as they end. A call without a time keeps its place."""
    waiting: list[tuple[float, int, RecordedCall]] = []
    at = 0.0
    for number, call in enumerate(calls):
        call.at = at = at if call.at is None else call.at
        if number < REORDER_WINDOW:
            heappush(waiting, (at, number, call))
        else:
            yield heappushpop(waiting, (at, number, call))[2]
    yield from (call for _, _, call in sorted(waiting))
