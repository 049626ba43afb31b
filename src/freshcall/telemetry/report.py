"""What a report holds. `html` and `terminal` show it, and escape all of its text."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from freshcall.engine.counters import printable

Tone = Literal["good", "bad", "warn", "plain", "muted"]
Cell = str | int | float | None

_AMOUNT = r"([$<-]?[\d,./]+(%| \w{1,3})?|-)?"
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


class Figure(Struct, frozen=True):
    """A headline number."""

    label: str
    value: str
    note: str = ""
    tone: Tone = "plain"


class Bars(Struct, frozen=True):
    """A chart of stacked bars. Each row is a label and one amount for each series."""

    title: str
    series: Mapping[str, Tone]
    rows: Sequence[tuple[str, Sequence[float]]]
    note: str = ""


class Table(Struct, frozen=True):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def numeric_columns(self) -> list[bool]:
        """Amounts with a unit count too, as in "3 min" and "$0.20". The first column names the row."""
        _, *columns = zip(*self.rows, strict=True)
        return [False, *(all(re.fullmatch(_AMOUNT, written(cell)) for cell in cells) for cells in columns)]


class Code(Struct, frozen=True):
    title: str
    text: str
    note: str = ""


Block = Bars | Table | Code


class Report(Struct, frozen=True):
    title: str
    subtitle: str = ""
    notes: Sequence[str] = ()
    figures: Sequence[Figure] = ()
    blocks: Sequence[Block] = ()

    def filled_blocks(self) -> list[Block]:
        return [block for block in self.blocks if (block.text if isinstance(block, Code) else block.rows)]


def visible(text: str) -> str:
    """With control characters spelled out, so that text can neither steer a terminal nor reverse a line."""
    return "\n".join(map(printable, text.split("\n")))


def written(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return visible(cell or "")
    return f"{cell:,.0f}" if cell == round(cell, 0) else f"{cell:,.2f}"


def duration(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= length:
            return f"{seconds / length:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds else "0 s"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def share(part: float, whole: float) -> str:
    """Never rounded to none or all, because one wrong hit in a million is still news."""
    if not (part and whole):
        return "0%"
    percent = 100 * part / whole
    return "<1%" if percent < 1 else "99%" if 99 < percent < 100 else f"{percent:.0f}%"
