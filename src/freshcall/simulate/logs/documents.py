"""The JSON values in a file, one at a time: JSON Lines, indented documents, or the items of an array.

One scanner serves them all. After a value that is not JSON it goes on at the next line that could start one.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from freshcall.core.errors import ConfigError
from freshcall.simulate.logs.calls import Complain, Place

LARGEST_VALUE = 256 << 20
"""Characters in one line, document or array item."""
CHUNK = 1 << 18

_decode = json.JSONDecoder().raw_decode
_next_token = re.compile(r"[^\s,\ufeff]").search
_next_line = re.compile(r"\n([ \t]*)(\S)").search
_continues = re.compile(r"(?:[{[]|.*,)[ \t]*\n[ \t]").match
_undecoded = re.compile("[\udc80-\udcff]").search


class Document(NamedTuple):
    value: Any
    place: Place
    array: int
    """Which of the file's arrays it is an item of; 0 for none."""


class Scanner:
    def __init__(self, read: Callable[[int], str], file: str, complain: Complain) -> None:
        self._read, self._file, self._complain = read, file, complain
        self._text, self._position, self._line = "", 0, 1
        self._is_clean, self._line_tried = True, 0

    def __iter__(self) -> Iterator[Document]:
        arrays = opened_at = items = 0
        while token := self._find(_next_token):
            if token[0] == "[" and not opened_at:
                arrays, opened_at, items = arrays + 1, self._line, 0
                self._position += 1
            elif token[0] == "]" and opened_at:
                opened_at = 0
                self._position += 1
            else:
                items += 1
                place = Place(self._file, self._line, items if self._line == opened_at else 0)
                try:
                    yield Document(
                        self._value() if opened_at else self._line_or_value(),
                        place,
                        arrays if opened_at else 0,
                    )
                except ConfigError:
                    raise
                except UnicodeError:
                    self._complain(place, "is not UTF-8; save the file as UTF-8")
                except (ValueError, RecursionError) as error:
                    self._complain(place, self._skip(error))
                    opened_at = 0 if opened_at == place.line else opened_at
        if opened_at:
            self._complain(Place(self._file, opened_at), "opens an array that never ends; is it cut short?")

    def _line_or_value(self) -> Any:
        """msgspec takes half the time, but only for strict JSON whose end is known."""
        if self._line != self._line_tried and (end := self._text.find("\n", self._position)) > 0:
            self._line_tried = self._line  # once, since a line may hold many values
            with suppress(ValueError, RecursionError):
                value, self._position = msgspec.json.decode(self._text[self._position : end]), end
                return value
        return self._value()

    def _value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._text, self._position)
                break
            except json.JSONDecodeError as error:
                # No token spans lines, so only an error in the last line can be for want of more text.
                if self._text.find("\n", error.pos) >= 0 or not self._extend():
                    raise
        is_damaged = not self._is_clean and _undecoded(self._text, self._position, end)
        self._advance(end)
        if is_damaged:
            raise UnicodeError
        return value

    def _skip(self, error: Exception) -> str:
        """Move past a bad value, and say what was wrong with it."""
        text, start, first = self._text, self._position, self._line
        indent = len(before := text[text.rfind("\n", 0, start) + 1 : start]) - len(before.lstrip())
        spans_lines = _continues(text, start)
        while (line := self._find(_next_line)) and spans_lines and _is_inside(line, indent):
            self._advance(line.end(1))
        if not isinstance(error, json.JSONDecodeError):
            return "is nested too deeply" if isinstance(error, RecursionError) else "has too long a number"
        cause, at = error.msg.removesuffix(" at"), first + text.count("\n", start, error.pos)
        if spans_lines:
            return f"is not JSON ({cause} in line {at}), so lines {first} to {self._line} are left out"
        return f"is not JSON ({cause}{f' at column {error.colno}' if at == first else ''})"

    def _find(self, search: Callable[[str, int], re.Match[str] | None]) -> re.Match[str] | None:
        """Move to the next match, or to the end of the file."""
        while not (found := search(self._text, self._position)):
            last_line = self._text.rfind("\n", self._position)
            self._advance(len(self._text) if last_line < 0 else last_line)
            if not self._extend():
                self._position = len(self._text)
                return None
        self._advance(found.start())
        return found

    def _advance(self, position: int) -> None:
        if self._text.find("\n", self._position, position) >= 0:  # many times faster than counting
            self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _extend(self) -> bool:
        """Read on. Each time as much again, so that a long value is parsed only a few times."""
        unread = len(self._text) - self._position
        if unread > LARGEST_VALUE:
            raise ConfigError(
                f"{self._file}:{self._line}: this value is over {LARGEST_VALUE >> 20} MiB, or never ends; "
                "write the log as JSON Lines"
            )
        if more := self._read(max(unread, CHUNK)):
            line_start = self._text.rfind("\n", max(self._position - 200, 0), self._position)
            kept = self._position if line_start < 0 else line_start  # with its indentation
            self._text, self._position = self._text[kept:] + more, self._position - kept
            self._is_clean = self._is_clean and (more.isascii() or _is_text(more))
        return bool(more)


def _is_inside(line: re.Match[str], indent: int) -> bool:
    """Whether a line belongs to an indented value that began with this indentation."""
    return len(line[1]) > indent or (len(line[1]) == indent and line[2] in "]}")


def _is_text(decoded: str) -> bool:
    try:
        return bool(decoded.encode())
    except UnicodeError:
        return False
