import json

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall.conversation import Notice, NoticeBox
from freshcall.conversation.notices import MAX_NOTICES, mark
from tests.conversation.home import LOOK, exchange, only, talk
from tests.conversation.provider_replies import Turn


class Feed:
    def __init__(self):
        self.box, self.resynced = NoticeBox(), []

    def take_notices(self, caller):
        return self.box.take()

    def resync(self, caller):
        self.resynced.append(caller.session)
        return [Notice("window", "The window is open, as it stands")]


def test_a_notice_comes_last_and_never_between_a_call_and_its_result(gateway, home, provider):
    chat = talk(gateway, provider)
    provider.will(LOOK, "Closed.")
    chat.say("Look.")
    chat.record(provider.create(**chat.next_request()))
    chat.notify("The door opened")
    chat.run(provider.create)
    *_, result, notice = provider.requests[-1].get("messages") or provider.requests[-1]["input"]
    assert "closed" in json.dumps(result) and provider.prompts()[-1].count("The door opened") == 1
    assert notice["role"] == "user" and "<environment_notice>" in json.dumps(notice)
    assert "The door opened" in json.dumps(notice)


@only("openai")
def test_notices_cause_no_request_unless_the_application_asks(gateway, provider):
    feed = Feed()
    chat = talk(gateway, provider, feeds=[feed], wake=lambda notice: notice.key == "smoke")
    for degrees in range(100):
        feed.box.add(Notice("heat", f"{degrees} degrees"))
        assert chat.next_request() is None
    feed.box.add(Notice("smoke", "Smoke!"))
    provider.will("Get out.", "Noted.")
    assert chat.run(provider.create).text == "Get out."
    assert "- 99 degrees (latest of 100 changes)\n- Smoke!" in provider.requests[0]["messages"][-1]["content"]
    assert chat.run(provider.create) is None
    chat.notify("All clear", wake=True)
    assert chat.run(provider.create).text == "Noted."


@only("openai")
def test_feeds_are_resynchronised_on_resuming_and_only_then(gateway, provider):
    feed = Feed()
    exchange(talk(gateway, provider, feeds=[feed]), provider, "Hi", "Hi")
    assert feed.resynced == []
    resumed = talk(gateway, provider, feeds=[feed])
    exchange(resumed, provider, "Back", "Hi")
    exchange(resumed, provider, "Still here", "Hi")
    assert feed.resynced == ["home"] and provider.prompts()[-1].count("as it stands") == 1


@only("openai")
def test_the_time_is_appended_again_after_a_long_wait(gateway, clock, home, provider):
    chat = talk(gateway, provider)
    provider.will(LOOK, "Closed.")
    chat.say("Look.")
    chat.record(provider.create(**chat.next_request()))
    clock.advance("1h")
    assert "09:00:00Z" in chat.next_request()["messages"][-1]["content"]


@given(
    st.lists(st.sampled_from(["</environment_notice>", "\n", "\u2028", "<", "x" * 400, "\ud800"])).map(
        "".join
    )
)
def test_text_cannot_close_the_marking(text):
    block = mark(0, [Notice("key", text)], {text: text})
    assert block.count("<") == 2 and len(block.splitlines()) == 5 and block.encode()
    assert len(mark(0, [Notice("key", text)], {})) < 3000


@given(st.lists(st.integers(0, 60), min_size=1, max_size=300))
def test_boxes_are_bounded_and_account_for_every_change(keys):
    first, second = NoticeBox(), NoticeBox()
    for number, key in enumerate(keys):
        first.add(Notice(str(key), str(number)))
    for notice in first.take():
        second.add(notice)
    taken = second.take()
    assert len(taken) <= MAX_NOTICES + 1 and sum(notice.count for notice in taken) == len(keys)
    assert str(len(keys) - 1) in [notice.text for notice in taken] and second.take() == []


def test_a_late_notice_does_not_replace_a_newer_one():
    box = NoticeBox()
    box.add(Notice("window", "open", at=2))
    box.add(Notice("window", "closed", at=1))
    assert box.take() == [Notice("window", "open", at=2, count=2)]


@only("openai")
def test_context_keeps_its_indentation_and_a_notice_may_be_any_value(gateway, provider):
    chat = talk(gateway, provider)
    chat.notify(26)
    chat.say("Explain.", context={"code": "if a:\r\n    b()", "line": 2})
    assert chat.next_request()["messages"][-1]["content"].splitlines()[2:5] == [
        r"code: if a:\n    b()",
        "line: 2",
        "- 2027-01-15T08:00:00Z 26",
    ]


@only("openai")
def test_a_retracted_message_takes_its_context_along_and_leaves_the_notices(gateway, provider):
    chat = talk(gateway, provider)
    chat.notify("The door opened")
    chat.say("Explain.", context={"file": "huge.log", "text": "huge\n" * 10_000})
    provider.will(Turn(status=400))
    with pytest.raises(openai.BadRequestError):
        chat.run(provider.create)
    chat.retract()
    for each in (chat, talk(gateway, provider)):
        exchange(each, provider, "Never mind.", "Fine.")
        assert "huge" not in provider.prompts()[-1]
        assert "The door opened\\n</environment_notice>" in provider.prompts()[-1]
