"""Calls that ran at the same time. Either may have reached the data first."""

import random
import tomllib

import pytest

from freshcall.simulate import stage
from freshcall.simulate.suggest import suggest
from tests.simulate import worlds
from tests.simulate.worlds import START, Step, Talk

POLICY = """
[tools.get_item]
kind = "read"
ttl = 600
depends_on = ["item:{id}"]
[tools.put]
kind = "write"
changes = ["item:{id}"]
"""


def get(result, start, end):
    return Step("get_item", {"id": "A1"}, result, START + start, end - start)


def put(start, end, id="A1"):
    return Step("put", {"id": id}, "done", START + start, end - start)


def recorded(*steps):
    return worlds.recording([Talk("t", "ann", steps)])


def busy_traffic(seed):
    """Each call takes effect at some moment while it runs."""
    chance, moments = random.Random(seed), []
    for _ in range(600):
        start, seconds = START + chance.uniform(0, 60), chance.uniform(0.05, 1)
        moments.append((start + chance.random() * seconds, start, seconds))
    versions, steps = {f"A{number}": 0 for number in range(10)}, []
    for _, start, seconds in sorted(moments):
        id, writes = chance.choice(list(versions)), chance.random() < 0.15
        versions[id] += writes
        tool, result = ("put", "done") if writes else ("get_item", f"version {versions[id]}")
        steps.append(Step(tool, {"id": id}, result, start, seconds))
    return recorded(*steps)


@pytest.mark.parametrize(
    ("steps", "hits", "wrong"),
    [
        ([put(0, 3), get("old", 1, 2), get("new", 4, 5), get("new", 6, 7)], 1, 0),
        ([put(0, 5), get("old", 1, 2), get("new", 3, 4)], 0, 0),
        ([put(0, 5, "B2"), get("old", 1, 2), get("old", 3, 4)], 1, 0),
        ([get("old", 0, 1), get("new", 2, 5), put(3, 4)], 1, 0),
        ([get("old", 0, 1), get("new", 2, 5), put(3, 4, "B2")], 1, 1),
        ([get("old", 0, 1), get("new", 2, 3), put(3, 4)], 1, 1),
        ([get("new", 0, 5), get("old", 1, 2), put(3, 4)], 1, 0),
        ([put(0, 1), get("new", 1, 2), get("new", 2, 3)], 1, 0),
    ],
)
def test_a_write_holds_its_tags_while_it_runs_and_excuses_a_read_that_it_raced(replay, steps, hits, wrong):
    report = replay(recorded(*steps), POLICY)
    assert (report.hits, report.wrong_hits) == (hits, wrong)


def test_no_call_is_turned_away_however_many_overlap(replay, monkeypatch):
    monkeypatch.setattr(stage, "MOST_RUNNING", 5)
    limited = "[upstreams.shop]\nmax_concurrency = 1\nmax_per_tenant = 1\n"
    steps = [*(put(0, 9, f"B{number}") for number in range(70)), get("a", 1, 2), get("a", 3, 4)]
    assert replay(recorded(*steps), limited + POLICY).hits == 1


@pytest.mark.parametrize("seed", range(3))
def test_busy_traffic_shows_only_real_mistakes_and_gives_the_right_policy(replay, log_of, seed):
    records = busy_traffic(seed)
    report = replay(records, POLICY)
    assert report.wrong_hits == 0 and report.hits > report.oracle_hits / 2
    assert replay(records, POLICY.replace('changes = ["item:', 'changes = ["other:')).wrong_hits > 300
    rules = tomllib.loads(suggest(list(log_of(records))))["tools"]
    assert rules["get_item"].get("depends_on") == rules["put"]["changes"] == ["item:{id}"]
