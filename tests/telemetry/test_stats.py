import json

import pytest

from freshcall import Gateway
from freshcall.telemetry.report import dollars, duration, share
from tests.telemetry.support import HOSTILE, Origin, freshcall, user


@pytest.fixture
def shop():
    """A plain gateway on the default store, with no config file."""
    with Gateway("shop", caller=user("ann")) as gateway:
        get_order = Origin().read_on(gateway, cost=0.5)
        cancel = gateway.write(name="cancel", changes=["order:{order_id}"])(lambda order_id: None)
        restock = gateway.write(name="restock")(lambda: None)
        for write in (restock, lambda: cancel(0), restock, lambda: None, lambda: None):
            get_order(0), get_order(1), write()
    return gateway


def rows(ran):
    return [" ".join(line.split()) for line in ran.stdout.splitlines()]


def test_shows_counters_by_tool_and_what_outdates_the_most(shop, tmp_path):
    shown = rows(freshcall("stats", cwd=tmp_path))
    assert "Hits 3 (30% of 10 reads)" in shown
    assert "Money saved $1.50" in shown
    assert shown[shown.index("Tool Hit Miss Stale Bypass Evict Invalidate") + 2] == "get_order 3 7 0 0 0 0"
    assert shown[shown.index("What outdates the most") + 3 :][:2] == [
        "restock 4 get_order",
        "cancel 1 get_order",
    ]


def test_asks_which_when_several_gateways_use_the_default_store(shop, tmp_path):
    Gateway("home")
    assert "--name and one of ['home', 'shop']" in freshcall("stats", cwd=tmp_path).stderr


def test_as_json_as_metrics_and_as_html(shop, tmp_path):
    (tmp_path / "freshcall.toml").write_text('name = "shop"')
    found = json.loads(freshcall("stats", "--json", "--html", "report.html", cwd=tmp_path).stdout)
    assert (found["tools"]["get_order"]["hit"], found["tools"]["restock"]["invalidate"]) == (3, 2)
    assert "What outdates the most" in (tmp_path / "report.html").read_text()
    metric = 'freshcall_calls_total{gateway="shop",status="hit",tool="get_order"} 3.0'
    assert metric in freshcall("stats", "--prometheus", cwd=tmp_path).stdout


def test_reset_starts_the_chosen_tools_afresh(shop):
    assert "get_order" in freshcall("stats", "--name", "shop", "--reset", "get_*").stderr
    assert set(shop.stats()) == {"cancel", "restock"}
    shop.call("get_order", {"order_id": 0})
    assert shop.stats()["get_order"]["hit"] == 1


def test_hostile_names_cannot_steer_the_terminal():
    with Gateway("shop", caller=user("ann")) as gateway:
        for name in HOSTILE:
            gateway.read(name=name, ttl=60)(lambda: 1)()
    shown = freshcall("stats", "--name", "shop").stdout
    assert all(line.isprintable() for line in shown.split("\n"))
    assert "[bold red]markup[/]" in shown


@pytest.mark.parametrize(
    ("config", "options", "code", "message"),
    [
        ("", ["--name", "shpo"], 2, "did you mean 'shop'"),
        ('name = "new"', [], 0, "No calls have been counted"),
        ('store = "memory://"', [], 2, "inside one process"),
        ('store = "sqlite:///freshcall.toml/state.db"', [], 1, "The store is down"),
        ('name = "shop"', ["--html", "missing/report.html"], 2, "cannot write to missing/report.html"),
        ('name = "shop"', ["--reset", "get_ordre"], 2, "did you mean 'get_order'"),
    ],
)
def test_says_what_is_wrong(shop, tmp_path, config, options, code, message):
    (tmp_path / "freshcall.toml").write_text(config)
    ran = freshcall("stats", *options, cwd=tmp_path)
    assert (ran.returncode, message in ran.stdout + ran.stderr) == (code, True), ran.stderr


def test_amounts_in_words():
    assert list(map(duration, (0, 0.0204, 5, 90, 7200))) == ["0 s", "20 ms", "5 s", "1.5 min", "2 h"]
    assert list(map(dollars, (0, 0.0042, 1234.5))) == ["$0.00", "$0.0042", "$1,234.50"]
    assert [share(part, 1000) for part in (0, 1, 500, 999, 1000)] == ["0%", "<1%", "50%", "99%", "100%"]
