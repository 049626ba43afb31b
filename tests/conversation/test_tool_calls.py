import asyncio
import threading

import pytest

from freshcall.conversation import TooManySteps
from freshcall.usage import usage_report
from tests.conversation.home import COOL, LOOK, PAY, exchange, only, results, talk
from tests.conversation.provider_replies import Turn

pytestmark = only("anthropic")


def test_an_action_on_an_outdated_read_is_refused(gateway, home, provider):
    chat = talk(gateway, provider)
    provider.will(LOOK, COOL, "It is open now.")
    chat.say("Cool the den.")
    for _ in range(2):
        chat.record(provider.create(**chat.next_request()))
    home.state = "open"
    gateway.invalidate(tag="window:den")
    chat.run(provider.create)
    [refusal] = provider.requests[-1]["messages"][-1]["content"]
    assert refusal["is_error"] and "open" in refusal["content"] and home.done == []


def test_a_reused_call_id_is_a_new_operation(gateway, home, provider):
    chat = talk(gateway, provider)
    exchange(chat, provider, "Pay twice.", PAY, PAY, "Paid.")
    chat.erase()
    exchange(chat, provider, "Pay.", PAY, "Paid.")
    assert home.done == ["pay"] * 3


def test_results_keep_the_time_of_their_observation(gateway, clock, home, provider):
    chat = talk(gateway, provider)
    exchange(chat, provider, "Look.", LOOK, "Closed.")
    clock.advance(5)
    exchange(chat, provider, "Again.", LOOK, "Closed.")
    miss, hit = results(chat)
    assert "Observed 2027-01-15T08:00:00Z" in miss and "observed 2027-01-15T08:00:00Z" in hit
    assert "time: 2027-01-15T08:00:05Z" in provider.prompts()[-1]


@pytest.mark.parametrize("is_async", [False, True])
def test_reads_run_together_and_a_write_keeps_its_place(gateway, provider, is_async):
    together, level = threading.Barrier(2, timeout=20), [0]

    @gateway.read(ttl=60)
    def gauge(name: str) -> int:
        together.wait()
        return level[0]

    @gateway.write()
    async def fill() -> None:
        level[0] += 1

    reads = [("gauge", {"name": "a"}), ("gauge", {"name": "b"})]
    chat = talk(gateway, provider)
    provider.will(Turn(calls=[*reads, ("fill", {}), *reads]), "Filled.")
    chat.say("Fill it.")
    asyncio.run(chat.arun(provider.create)) if is_async else chat.run(provider.create)
    assert [text.split()[0] for text in results(chat)] == ["0", "0", "null", "1", "1"]


def test_the_repeat_of_a_write_that_awaited_approval_is_the_same_operation(gateway, provider):
    paid = []

    @gateway.write(approve=True, approve_timeout=0.01)
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    chat = talk(gateway, provider)
    exchange(chat, provider, "Pay.", PAY, "It needs approval.")
    assert usage_report(gateway).tasks.unfinished == 1
    [waiting] = gateway.operations.find(state="awaiting")
    gateway.operations.approve(waiting.id)
    exchange(talk(gateway, provider), provider, "Approved.", PAY, PAY, "The second needs approval.")
    assert paid == [5] and "waiting for a person's approval" in results(chat)[-1]


def test_a_new_message_stops_calls_that_have_not_started(gateway, home, provider):
    chat = talk(gateway, provider)
    provider.will(PAY)
    chat.say("Pay.")
    chat.record(provider.create(**chat.next_request()))
    exchange(chat, provider, "No, stop!", "Stopped.")
    assert home.done == [] and "not run" in results(chat)[0]


def test_a_tool_outside_the_chosen_ones_cannot_be_called(gateway, home, provider):
    exchange(talk(gateway, provider, tools=["window"]), provider, "Pay.", PAY, "I cannot.")
    assert home.done == []


def test_a_model_that_never_stops_is_stopped(gateway, home, provider):
    chat = talk(gateway, provider, max_steps=3)
    with pytest.raises(TooManySteps):
        exchange(chat, provider, "Look.", LOOK, LOOK, LOOK)
    assert chat.next_request() is None
    assert exchange(chat, provider, "Well?", "Closed.").text == "Closed."


def test_awkward_tools_do_not_end_the_conversation(gateway, provider):
    @gateway.read(ttl=1, inject=["shelf"])
    def fetch(names: list, shelf: dict) -> str:
        return shelf[names.pop()]

    shelf = {"huge": "x" * 1_000_000, "empty": "", "binary": "\udcff"}
    chat = talk(gateway, provider, inject={"shelf": shelf}, max_result_length=1000)
    calls = [("fetch", {"names": [name]}) for name in (*shelf, "missing")]
    exchange(chat, provider, "Fetch.", Turn(calls=calls), "Done.")
    huge, empty, binary, missing = results(chat)
    assert len(huge) < 1200 and "999000 characters are left out" in huge
    assert (empty.split("\n")[0], binary[0], missing) == ("(no output)", "?", "Error: KeyError: 'missing'")
    assert '"names": ["huge"]' in provider.prompts()[-1]
