"""Finding conversations again, and being rid of them."""

import pytest

from freshcall import Caller, ConfigError, FreshcallError
from freshcall.conversation import Conversation, erase_conversations, list_conversations, listing, log
from freshcall.core.result import moment
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.usage import selection, usage_report

OWNERS = [("acme", "ann"), ("acme", "bob"), ("other", "ann")]
REPLY = {"choices": [{"message": {"content": "Kept."}}]}


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(selection, "_PAGE", 2)
    monkeypatch.setattr(log, "_PAGES_AT_ONCE", 2)


def opened(gateway, name="c", tenant="acme", user="ann"):
    return Conversation(gateway, name, provider="openai", model="m", caller=Caller(tenant, user))


def spoken(gateway, name="c", tenant="acme", user="ann"):
    chat = opened(gateway, name, tenant, user)
    chat.say(f"The secret of {name} of {user} at {tenant}")
    chat.run(lambda **request: REPLY)
    return chat


def owners(gateway, **selectors):
    return sorted((each.tenant, each.user) for each in list_conversations(gateway, **selectors))


def on_disk(place, text):
    return any(text.encode() in file.read_bytes() for file in place.folder.glob("state.db*"))


def test_conversations_are_listed_by_tenant_and_user(place):
    for owner in OWNERS * 2:
        spoken(place.gateway(), "c", *owner)
    gateway = place.gateway()
    opened(gateway, "never used").export()
    assert owners(gateway) == OWNERS
    assert owners(gateway, tenant="acme") == OWNERS[:2]
    assert owners(gateway, user="ann") == OWNERS[::2]
    assert owners(gateway, tenant="acme", user="ann") == OWNERS[:1]
    assert owners(gateway, tenant="ann") == owners(place.gateway(f"{place.name}-2")) == []


def test_the_latest_comes_first_with_what_it_takes_to_open_it(gateway, clock):
    for name in ("a", "b", 7, "a"):
        clock.advance("1h")
        spoken(gateway, name, user=42)
    found = list(list_conversations(gateway, user=42))
    assert [each.id for each in found] == ["a", "7", "b"]
    assert (found[0].provider, found[0].updated_at) == ("openai", moment(clock.wall()))
    assert opened(gateway, found[1].id, found[1].tenant, found[1].user).export()["entries"]


@pytest.mark.parametrize("wrong", [{"user": ""}, {"tenant": " "}, {"idle_for": 0}, {"idle_for": "soon"}])
def test_an_empty_selector_or_age_erases_nothing(gateway, clock, wrong):
    spoken(gateway)
    clock.advance("2d")
    with pytest.raises(ConfigError):
        erase_conversations(gateway, **{"idle_for": "1d"} | wrong)
    assert owners(gateway) == OWNERS[:1]


def test_only_idle_conversations_expire(place, clock):
    gateway = place.gateway(clock=clock)
    for owner in OWNERS:
        spoken(gateway, "old", *owner)
    spoken(gateway, "revived")
    clock.advance("2h")
    spoken(gateway, "revived")
    assert erase_conversations(gateway, idle_for="1h", tenant="other") == 1
    assert erase_conversations(gateway, idle_for="1h") == 2
    assert [each.id for each in list_conversations(gateway)] == ["revived"]
    assert opened(gateway, "old").export()["entries"] == [] and not on_disk(place, "secret of old")
    assert usage_report(gateway).requests.answer == 5


def test_a_conversation_that_is_resumed_while_it_expires_stays_whole(gateway, clock, monkeypatch):
    spoken(gateway)
    clock.advance("2d")

    def resumed_meanwhile(*arguments):
        for row in selection.newest_first(*arguments):
            spoken(gateway)
            yield row

    monkeypatch.setattr(listing, "newest_first", resumed_meanwhile)
    assert erase_conversations(gateway, idle_for="1d") == 0
    assert [entry["type"] for entry in opened(gateway).export()["entries"]].count("said") == 2


@pytest.mark.parametrize(("tenant", "left"), [("acme", OWNERS[1:]), (None, OWNERS[1:2])])
def test_erasing_a_user_reaches_their_conversations_and_usage_and_nobody_elses(place, tenant, left):
    for owner in OWNERS:
        spoken(place.gateway(), "c", *owner)
    gateway = place.gateway()
    gateway.invalidate(tenant=tenant, user="ann", erase=True)
    assert owners(gateway) == left and usage_report(gateway).requests.answer == len(left)
    assert [owner for owner in OWNERS if opened(gateway, "c", *owner).export()["entries"]] == left
    assert not on_disk(place, "of ann at acme")


def test_a_damaged_record_is_named_and_holds_up_no_other_conversations_expiry(gateway, clock):
    for owner in OWNERS:
        clock.advance("1h")
        spoken(gateway, "c", *owner)
    records = gateway.engine.records
    [head] = gateway.run(records.read([records.name("chat", "acme", "bob", "c")]))
    damaged = Row(head.key, b"\xff", "damaged", head.labels, head.at)
    gateway.run(records.link.commit(Change(batch=Batch([damaged]))))
    clock.advance("2d")
    with pytest.raises(FreshcallError, match="damaged"):
        erase_conversations(gateway, idle_for="1d")
    assert not any(opened(gateway, "c", *owner).export()["entries"] for owner in OWNERS[::2])
    gateway.invalidate(user="bob", erase=True)
    assert owners(gateway) == []
