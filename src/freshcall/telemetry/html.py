"""A report as one HTML file that loads nothing and runs no script."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

import jinja2

from freshcall.telemetry.files import open_private, writing_to
from freshcall.telemetry.report import Cell, Report, written

MOST_BARS = 25


def render(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_finished,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    blocks = [(type(block).__name__, block) for block in report.filled_blocks()]
    return template.render(report=report, blocks=blocks, most_bars=MOST_BARS)


def write_html(report: Report, path: str | PathLike[str]) -> None:
    page = render(report).encode()
    with writing_to(Path(path)), open_private(Path(path), "wb") as file:
        file.write(page)


def _finished(value: Cell) -> Cell:
    return value if hasattr(value, "__html__") else written(value)  # a macro's output is finished already
