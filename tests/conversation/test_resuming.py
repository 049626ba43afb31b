"""Crashes, outages, other writers and other users."""

import asyncio
import itertools
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from freshcall import Caller, ConfigError, FreshcallError, Gateway, Refused, acting_as
from freshcall.conversation import ConversationConflict
from freshcall.conversation import log as log_module
from freshcall.core.errors import StoreDown
from freshcall.testing import MemoryStore
from freshcall.usage import usage_report
from tests.conversation.home import ANN, PAY, Home, assert_append_only, exchange, only, results, talk
from tests.conversation.provider_replies import Turn

pytestmark = only("openai")


class Crash(BaseException):
    pass


class FailingStore(MemoryStore):
    """Fails at a chosen commit of the log, before or after applying it."""

    countdown, applies, failure = -1, False, Crash

    def commit(self, cursor, update, batch):
        if batch and any(row.key.startswith("chat:") for row in batch.put):
            self.countdown -= 1
            if self.countdown == 0:
                if self.applies:
                    super().commit(cursor, update, batch)
                raise self.failure("now")
        return super().commit(cursor, update, batch)


def paying_model(provider):
    def create(**request):
        has_called = any(message["role"] == "tool" for message in request["messages"])
        provider.will(
            "Done." if has_called else Turn(calls=[("pay", {"cents": 5}), ("diary", {}), ("ring", {})])
        )
        return provider.create(**request)

    return create


@pytest.mark.parametrize("failure", [Crash, StoreDown])
@pytest.mark.parametrize("applies", [False, True])
def test_a_failure_at_any_commit_repeats_no_write_and_keeps_the_prefix(provider, failure, applies):
    for point in itertools.count(1):
        store = FailingStore()
        gateway = Gateway("home", store)
        home, chat = Home().offer(gateway), talk(gateway, provider)
        provider.requests.clear()
        chat.say("Pay, and ring.")
        chat.notify("It rains")
        store.countdown, store.applies, store.failure = point, applies, failure
        try:
            chat.run(paying_model(provider))
            break
        except Crash:
            chat = talk(gateway, provider)
        except Refused as refusal:
            assert refusal.code == "store_unavailable"
        chat.run(paying_model(provider))
        paid, _, rang = results(chat)
        assert home.done.count("pay") == 1 and paid.startswith("paid")
        assert home.done.count("ring") == 1 if rang == "rang" else "outcome is unknown" in rang
        assert home.done.count("ring") <= 1
        assert usage_report(gateway).calls.writes_repeated == (point == 4 and not applies)
        assert failure is Crash or "It rains" in provider.prompts()[-1]
        assert_append_only(provider.prompts())
    assert point == 10


def test_an_interrupted_write_is_not_called_refused_when_its_tool_has_gone(provider):
    gateway = Gateway("home", store := FailingStore())
    home, chat = Home().offer(gateway), talk(gateway, provider)
    store.countdown = 5
    with pytest.raises(Crash):
        exchange(chat, provider, "Pay.", PAY)
    provider.will("I am not sure.")
    talk(gateway, provider, tools=[]).run(provider.create)
    assert "outcome is unknown" in results(chat)[0]
    exchange(talk(gateway, provider), provider, "Try again.", PAY, "Paid.")
    assert home.done == ["pay"] and "Already done" in results(chat)[1]


DIES_AFTER_PAYING = """
import os, sys
from freshcall import Caller, Gateway
from freshcall.conversation import Conversation

gateway = Gateway("home", sys.argv[1], caller=Caller("acme", "ann"))
@gateway.write()
def pay(cents: int) -> str:
    return "paid in the first process"
@gateway.read(ttl=0)
def diary() -> str:
    os.kill(os.getpid(), 9)

chat = Conversation(gateway, "home", provider="openai", model="m")
chat.say("Pay.")
calls = [("pay", '{"cents": 5}'), ("diary", "{}")]
calls = [{"id": n, "type": "function", "function": {"name": n, "arguments": a}} for n, a in calls]
chat.run(lambda **request: {"choices": [{"message": {"tool_calls": calls}}]})
"""


def test_a_killed_process_is_resumed_by_another(provider, tmp_path):
    store = f"sqlite:///{tmp_path}/state.db"
    assert subprocess.run([sys.executable, "-c", DIES_AFTER_PAYING, store]).returncode == -9
    with Gateway("home", store) as gateway:
        home, chat = Home().offer(gateway), talk(gateway, provider)
        provider.will("Paid.")
        assert chat.run(provider.create).text == "Paid."
        assert home.done == [] and results(chat)[0] == "paid in the first process"


def test_a_failed_request_is_sent_again_as_it_was(gateway, provider):
    chat = talk(gateway, provider)
    with pytest.raises(openai.InternalServerError):
        exchange(chat, provider, "Hi", Turn(status=503), "Hello.")
    assert chat.run(provider.create).text == "Hello."
    assert provider.requests[0] == provider.requests[1] and usage_report(gateway).requests.retried == 1


def test_two_writers_take_turns_between_tasks_and_never_within_one(place, provider):
    first, second = talk(place.gateway(), provider), talk(place.gateway(), provider)
    for chat in (first, second, first):
        exchange(chat, provider, "Hi", "Hi")
    assert_append_only(provider.prompts())
    provider.will("Too late.", "In time.")
    first.say("Mine")
    late = provider.create(**first.next_request())
    with pytest.raises(ConversationConflict):
        second.say("Butting in")
    taken_over = second.next_request()
    for _ in range(2):
        with pytest.raises(ConversationConflict):
            first.record(late)
    second.record(provider.create(**taken_over))
    log = json.dumps(first.export())
    assert "In time." in log and "Too late." not in log and "Butting in" not in log


def test_racing_writers_leave_a_valid_log_and_each_write_runs_once(place, provider):
    home, gateways = Home(), [place.gateway() for _ in range(4)]
    for gateway in gateways:
        home.offer(gateway)
    chat, start = talk(gateways[0], provider), threading.Barrier(4)
    provider.will(Turn(calls=[("pay", {"cents": 5}), ("ring", {})]), "Done.")
    chat.say("Pay, and ring.")
    chat.record(provider.create(**chat.next_request()))

    def resume(gateway):
        start.wait()
        with suppress(ConversationConflict):
            talk(gateway, provider).next_request()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(resume, gateways))
    assert talk(gateways[0], provider).run(provider.create).text == "Done."
    assert home.done == ["pay", "ring"]


@pytest.mark.anyio
@pytest.mark.parametrize("meanwhile", ["stop", "ask again", "erase"])
async def test_a_late_reply_is_not_taken_for_the_reply_to_a_newer_request(gateway, home, provider, meanwhile):
    chat, asked, release = talk(gateway, provider), asyncio.Event(), asyncio.Event()

    async def slow_model(**request):
        response = provider.create(**request)
        asked.set()
        await release.wait()
        return response

    provider.will(PAY, "Nothing paid.")
    await chat.asay("Pay.")
    slow = asyncio.create_task(chat.arun(slow_model))
    await asked.wait()
    if meanwhile == "erase":
        await chat.aerase()
    if meanwhile != "ask again":
        await chat.asay("No, stop!")
    newer = await chat.anext_request()
    release.set()
    with pytest.raises(ConversationConflict):
        await slow
    assert (await chat.arecord(provider.create(**newer))).text == "Nothing paid."
    assert home.done == [] and usage_report(gateway).requests.discarded == 1


def test_any_thread_or_object_may_record_the_reply_that_is_awaited(gateway, provider):
    chat = talk(gateway, provider)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        for asker, recorder in ((one, other), (other, one), (one, other)):
            provider.will("Hi")
            chat.say("Hi")
            response = provider.create(**asker.submit(chat.next_request).result())
            chat = talk(gateway, provider)
            assert recorder.submit(chat.record, response).result().text == "Hi"


def test_a_reply_is_recorded_once(gateway, home, provider):
    chat = talk(gateway, provider)
    provider.will(PAY)
    chat.say("Pay.")
    chat.record(response := provider.create(**chat.next_request()))
    with pytest.raises(ConversationConflict):
        chat.record(response)
    chat.next_request()
    assert home.done == ["pay"]


def test_a_conversation_belongs_to_one_caller(gateway, home, provider):
    with pytest.raises(Refused, match="belongs to one user"):
        talk(gateway, provider, caller=None).say("Hi")
    with acting_as(ANN):
        chat = talk(gateway, provider, caller=None)
        exchange(chat, provider, "My secret", "Kept.")
    for other in (Caller("acme", "bob"), Caller("other", "ann")):
        assert talk(gateway, provider, caller=other).export()["entries"] == []
        for owned in (chat, talk(gateway, provider)):
            with acting_as(other), pytest.raises(Refused, match="another user"):
                owned.export()


@pytest.mark.parametrize("whole_user", [False, True])
def test_erasing_leaves_nothing_and_a_live_writer_cannot_bring_it_back(place, provider, whole_user):
    gateway = place.gateway()
    chat, bobs = talk(gateway, provider), talk(gateway, provider, caller=Caller("acme", "bob"))
    exchange(bobs, provider, "Hi", "Hi")
    exchange(chat, provider, "My secret", "Kept.")
    if whole_user:
        gateway.invalidate(user="ann", erase=True)
    else:
        talk(gateway, provider).erase()
    assert not any(b"My secret" in file.read_bytes() for file in place.folder.glob("state.db*"))
    assert usage_report(gateway, user="ann").requests.answer == (0 if whole_user else 1)
    exchange(chat, provider, "Anew", "Hi")
    assert "secret" not in provider.prompts()[-1] and bobs.export()["entries"]


def test_another_provider_or_a_newer_format_is_refused(gateway, provider, monkeypatch):
    exchange(talk(gateway, provider), provider, "Hi", "Hi")
    with pytest.raises(ConfigError, match="provider='openai'"):
        talk(gateway, provider, provider="anthropic").say("Hi")
    monkeypatch.setattr(log_module, "FORMAT", 0)
    with pytest.raises(FreshcallError, match="Upgrade"):
        talk(gateway, provider).say("Hi")


def test_a_message_that_the_provider_refuses_can_be_taken_back(gateway, provider):
    chat = talk(gateway, provider)
    exchange(chat, provider, "Hi", "Hi")
    with pytest.raises(ConfigError, match="no message"):
        chat.retract()
    with pytest.raises(openai.BadRequestError):
        exchange(chat, provider, "A broken image", Turn(status=400))
    chat.retract()
    for each in (chat, talk(gateway, provider)):
        assert each.next_request() is None
        exchange(each, provider, "Never mind", "Fine.")
        assert "broken" not in provider.prompts()[-1]
    assert_append_only([provider.prompts()[0], *provider.prompts()[2:]])


@pytest.mark.anyio
async def test_a_cancelled_write_is_not_sent_again(gateway, provider):
    sent, runs = asyncio.Event(), []

    @gateway.write()
    async def pay(cents: int) -> None:
        runs.append(cents)
        sent.set()
        await asyncio.Event().wait()

    chat = talk(gateway, provider)
    provider.will(PAY, PAY, "I cannot tell.")
    await chat.asay("Pay.")
    running = asyncio.create_task(chat.arun(provider.create))
    await sent.wait()
    with pytest.raises(ConversationConflict, match="Another thread or task"):
        await chat.asay("Hello?")
    running.cancel()
    await asyncio.wait([running])
    await chat.arun(provider.create)
    assert runs == [5] and all("outcome is unknown" in text for text in results(chat))
    assert usage_report(gateway).tasks.unfinished == 1
