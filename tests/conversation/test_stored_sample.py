"""The ledger rows of a conversation and its usage in format 1, which every later version must open.

A new format gets a sample of its own. This one is never rewritten.
"""

import json
from pathlib import Path
from typing import get_args

import pytest

from freshcall import Caller, ConfigError, Gateway
from freshcall.conversation import Conversation, erase_conversations, list_conversations, log
from freshcall.conversation.entries import Entry
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.usage import ledger, usage_report
from tests.conversation.provider_rules import check_anthropic

SAMPLE = Path(__file__).parents[1] / "samples" / "conversation-1.jsonl"
PRICES = {"claude-sonnet-4-6": {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}}


@pytest.fixture
def rows():
    return [json.loads(line) for line in SAMPLE.read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def gateway(tmp_path, clock):
    clock.advance("1d")
    with Gateway("home", f"sqlite:///{tmp_path}/state.db", clock=clock) as gateway:
        yield gateway


def opened(gateway, rows):
    put = [
        Row(row["key"], json.dumps(row["body"]).encode(), "sample", tuple(row["labels"]), row["at"])
        for row in rows
    ]
    gateway.run(gateway.engine.link.commit(Change(batch=Batch(put))))
    terms = {"provider": "anthropic", "model": "claude-sonnet-4-6", "rules": "You run a home."}
    return Conversation(gateway, "sample", caller=Caller("acme", "ann"), **terms)


def stored(gateway, rows):
    return gateway.run(gateway.engine.records.read([row["key"] for row in rows]))


def test_the_log_opens_whole(gateway, rows):
    pages = {int(row["key"].split(":")[2]): row["body"] for row in rows if is_page(row)}
    entries = [entry for number in sorted(pages) for entry in pages[number]]
    assert len({entry["type"] for entry in entries}) == len(get_args(Entry))
    assert opened(gateway, rows).export()["entries"] == entries
    assert [each.id for each in list_conversations(gateway, tenant="acme", user="ann")] == ["sample"]


def is_page(row):
    return row["key"].startswith("chat:") and isinstance(row["body"], list)


def test_it_goes_on_with_the_prefix_that_it_had(gateway, rows):
    chat = opened(gateway, rows)
    chat.say("And now?")
    request = chat.next_request()
    check_anthropic(request)  # the last thinking block is signed for all that comes before it
    sent = json.dumps(request, ensure_ascii=False)
    assert all(part in sent for part in ("Report it.", "Ann asked", "26 °C", "image/png"))
    assert chat.task == 4 and "by mistake" not in sent


def test_the_usage_opens_whole(gateway, rows):
    opened(gateway, rows)
    report = usage_report(gateway, user="ann", prices=PRICES)
    tasks, requests, calls = report.tasks, report.requests, report.calls
    assert (tasks.succeeded, tasks.failed, tasks.unfinished, tasks.marked) == (0, 1, 2, 1)
    assert (requests.answer, requests.summary, requests.discarded, requests.retried) == (4, 1, 1, 1)
    assert (calls.reads, calls.writes, calls.writes_refused, report.savings.notices_held) == (2, 3, 1, 1)
    assert report.cost.total == pytest.approx((947 * 0.3 + 2060 * 3.75 + 60 * 15) / 1e6 + 0.26)


def test_erasing_its_user_finds_every_row(gateway, rows):
    opened(gateway, rows)
    assert all(stored(gateway, rows))
    gateway.invalidate(user="ann", erase=True)
    assert not any(stored(gateway, rows))


def test_a_newer_format_is_refused_and_left_as_it_is(gateway, rows):
    for row in rows:
        if row["key"].startswith("usage:"):
            row["body"] = [ledger.FORMAT + 1, "of another shape"]
        elif not is_page(row):
            row["body"] = {"format": log.FORMAT + 1, "pages": "of another shape"}
    chat = opened(gateway, rows)
    for attempt in (
        lambda: chat.say("Hi"),
        chat.next_request,
        chat.export,
        chat.erase,
        lambda: list(list_conversations(gateway)),
        lambda: erase_conversations(gateway, idle_for="1h"),
        lambda: usage_report(gateway),
    ):
        with pytest.raises(ConfigError, match="Upgrade freshcall"):
            attempt()
    assert {row.revision for row in stored(gateway, rows)} == {"sample"}
