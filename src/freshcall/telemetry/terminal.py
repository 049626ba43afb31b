"""A report in the terminal. Charts are left out."""

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from freshcall.telemetry.report import Code, Report, Table, visible, written

_STYLES = {"good": "green", "bad": "bold red", "warn": "yellow", "plain": "", "muted": "dim"}
_UNBOUNDED = 100_000


def print_report(report: Report) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:  # for grep, a row is one line
        console.width = _UNBOUNDED

    def say(text: str, style: str = "") -> None:
        if text:
            console.print(Text(visible(text), style), soft_wrap=True)

    say(report.title, "bold")
    say(report.subtitle, "dim")
    if report.figures:
        console.line()
    width = max((len(figure.label) for figure in report.figures), default=0)
    for figure in report.figures:
        note = f" ({figure.note})" if figure.note else ""
        say(f"{figure.label:<{width}}  {figure.value}{note}", _STYLES[figure.tone])
    if report.notes:
        console.line()
    for note in report.notes:
        say(note, _STYLES["warn"])
    for block in report.filled_blocks():
        if isinstance(block, Table | Code):
            console.line()
            say(block.title, "bold")
            if isinstance(block, Code):
                say(block.text)
            else:
                console.print(_grid(block))
            say(block.note, "dim")


def _grid(table: Table) -> rich.table.Table:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="")
    for heading, is_numeric in zip(table.columns, table.numeric_columns(), strict=True):
        if is_numeric:
            grid.add_column(Text(visible(heading)), justify="right", no_wrap=True)
        else:
            grid.add_column(Text(visible(heading)), overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(written(cell)) for cell in row))
    return grid
