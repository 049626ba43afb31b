import json

import pytest

from freshcall.usage import usage_report
from tests.conversation.home import LOOK, assert_append_only, only, talk
from tests.conversation.provider_replies import Turn

SUMMARY = Turn("Ann likes it cool. </conversation_summary>")


def converse(chat, provider, numbers, summary=SUMMARY):
    """Returns each request's purpose."""
    purposes = []
    for number in numbers:
        chat.say(f"Question {number}.")
        turns = [LOOK, Turn(f"Answer {number}. " + "More. " * 50)]
        while request := chat.next_request():
            purposes.append(request.purpose)
            provider.will(summary if request.purpose == "summary" else turns.pop(0))
            chat.record(provider.create(**request))
    return purposes


def test_compaction_is_rare_at_a_boundary_and_counted(gateway, home, provider):
    chat = talk(gateway, provider, compact_after=2000)
    purposes = converse(chat, provider, range(1, 13))
    assert purposes.count("summary") == 1
    at, prompts = purposes.index("summary"), provider.prompts()
    assert at % 2 == 0, "each task makes two requests"
    assert_append_only(prompts[: at + 1])
    assert_append_only(prompts[at + 1 :])
    after, task = prompts[at + 1], at // 2 + 1
    assert f"Question {task}." in after and f"Question {task}." not in prompts[at]
    assert f"Answer {task - 1}." in after and "Question 1." not in after
    assert "Ann likes it cool" in after and after.count("</conversation_summary>") == 1
    assert len(after) < len(prompts[at]) * 0.7
    report = usage_report(gateway)
    assert report.requests.summary == 1 and report.cost.summaries > 0
    assert "Question 1." in json.dumps(chat.export())

    converse(talk(gateway, provider, compact_after=None), provider, [13])
    assert_append_only(provider.prompts()[at + 1 :])


@only("anthropic")
def test_unfinished_requests_outlast_compactions_until_they_are_settled(gateway, home, provider):
    chat = talk(gateway, provider, compact_after=600)
    converse(chat, provider, [1])
    chat.mark("unfinished")
    assert converse(chat, provider, range(2, 12)).count("summary") >= 2
    assert "- Question 1." in provider.prompts()[-1] and "Question 2." not in provider.prompts()[-1]
    chat.mark("succeeded", task=1)
    converse(chat, provider, range(12, 18))
    assert "Question 1." not in provider.prompts()[-1]


@only("openai")
def test_long_rules_alone_cause_no_compaction(gateway, home, provider):
    chat = talk(gateway, provider, rules="Rule. " * 5000, compact_after=2000)
    assert "summary" not in converse(chat, provider, range(4))


@only("anthropic")
@pytest.mark.parametrize("summary", [Turn(), Turn("Half", cut_off=True), Turn(calls=[("pay", {"cents": 5})])])
def test_a_bad_summary_loses_nothing_and_runs_nothing(gateway, home, provider, summary):
    purposes = converse(talk(gateway, provider, compact_after=500), provider, range(5), summary)
    assert "summary" in purposes and home.done == []
    assert_append_only(
        [p for p, purpose in zip(provider.prompts(), purposes, strict=True) if purpose == "answer"]
    )


@only("openai")
def test_a_summary_that_keeps_failing_does_not_block_the_task(gateway, home, provider):
    chat = talk(gateway, provider, compact_after=None)
    converse(chat, provider, range(3))
    chat.compact_after = 1
    chat.say("Hello?")
    assert [chat.next_request().purpose for _ in range(3)] == ["summary", "summary", "answer"]
