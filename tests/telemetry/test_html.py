import shutil
import stat

import pytest
from playwright.sync_api import sync_playwright

from freshcall import Gateway
from freshcall.telemetry.html import MOST_BARS, write_html
from freshcall.telemetry.report import Bars, Code, Figure, Report, Table, visible
from tests.telemetry.support import HOSTILE, freshcall, user

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed; run .ci/install/chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_OFFLINE) as it,
    ):
        yield it


@pytest.fixture
def opened(browser):
    """Opens a file, which must load nothing else and cause no message or dialog."""
    page, events = browser.new_page(), []
    for event in ("request", "dialog", "console", "pageerror"):
        page.on(event, events.append)

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert len(events) == 1, events


def fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    return page.evaluate("document.documentElement.scrollWidth") <= width


def test_hostile_text_stays_text_in_every_place(opened, tmp_path):
    text = " ".join(HOSTILE)
    blocks = [
        Bars(text, {text: "good", "other": "bad"}, [(name, [1, 2]) for name in HOSTILE], text),
        Table(text, [text, "Hits"], [[name, 1] for name in HOSTILE], text),
        Code(text, text, text),
    ]
    write_html(Report(text, text, [text], [Figure(text, text, text)], blocks), tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert page.locator("script, img, a, iframe, b, svg, [onmouseover], body style").count() == 0
    names = list(map(visible, HOSTILE))
    assert page.locator("td:first-child").all_text_contents() == names
    assert [label.get_attribute("title") for label in page.locator(".label").all()] == names
    for place in ("h1", "dt", ".value", ".notes p", "h2", ".legend li", "th", "pre", "section .note"):
        assert page.locator(place).first.text_content() == visible(text)
    assert fits(page, 1280) and fits(page, 360)
    assert stat.S_IMODE((tmp_path / "report.html").stat().st_mode) == 0o600


def test_bars_are_to_scale_and_the_smallest_still_shows(opened, tmp_path):
    rows = [("a", [750_000, 250_000]), ("b", [500_000, 1]), *[("idle", [0, 0])] * 30]
    blocks = [Bars("Hits", {"right": "good", "wrong": "bad"}, rows), Table("Empty", ["Tool"], [])]
    write_html(Report("Simulation", blocks=blocks), tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    whole = page.locator(".bar").first.bounding_box()["width"]
    widths = [part.bounding_box()["width"] / whole for part in page.locator(".bar i").all()]
    assert widths == pytest.approx([0.75, 0.25, 0.5, 0], abs=0.01)
    assert widths[-1] * whole >= 2
    assert page.locator(".amounts").first.inner_text().split() == ["750,000", "250,000"]
    assert page.locator(".bar").count() == MOST_BARS
    assert page.locator("h2").all_text_contents() == ["Hits"]


def test_on_a_phone_figures_and_labels_stay_whole(opened, tmp_path):
    figures = [Figure("Calls", value) for value in ("1", "2", "unknown", "1,234,567")]
    bars = Bars("Hits", {"right": "good"}, [("update_reservation_passengers", [1])])
    write_html(Report("Simulation", figures=figures, blocks=[bars]), tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert fits(page, 380)
    assert len({value.bounding_box()["height"] for value in page.locator(".value").all()}) == 1
    assert page.locator(".label").evaluate("label => label.scrollWidth <= label.clientWidth")


def test_the_report_of_stats(opened, tmp_path):
    with Gateway("shop", caller=user("ann")) as gateway:
        for name in HOSTILE:
            read = gateway.read(name=name, ttl=60)(lambda: 1)
            read(), read()
    assert freshcall("stats", "--name", "shop", "--html", tmp_path / "report.html").returncode == 0
    page = opened(tmp_path / "report.html")
    assert page.locator(".value").first.text_content() == str(len(HOSTILE))
    assert HOSTILE[0] in page.locator(".label").all_text_contents()
    assert fits(page, 1280) and fits(page, 360)
