"""What is sent, through the real SDKs, to a server that enforces each provider's rules."""

import json
import random
import re

import pytest

from freshcall import Caller, ConfigError
from freshcall.conversation import Conversation, record_requests
from freshcall.conversation.prefix import audit, read_requests
from tests.conversation.home import (
    ANN,
    COOL,
    LOOK,
    RULES,
    Home,
    assert_append_only,
    exchange,
    last_receipt,
    only,
    results,
    talk,
)
from tests.conversation.provider_replies import Turn


@pytest.mark.parametrize("way", ["create", "stream"])
def test_an_agent_loop_reads_acts_and_answers(gateway, home, provider, way):
    provider.will(LOOK, COOL, "Cooling.", "Bye.")
    chat = talk(gateway, provider, persona="Be warm.")
    for message, answer in (("Cool the den.", "Cooling."), ("Thanks.", "Bye.")):
        chat.say(message)
        while request := chat.next_request():
            reply = chat.record(getattr(provider, way)(**request))
        assert reply.text == answer
    assert home.done == ["cool"]
    assert_append_only(provider.prompts())
    assert "Look first." in provider.prompts()[-1] or provider.name == "openai"


@pytest.mark.anyio
async def test_the_async_loop(gateway, home, provider):
    provider.will(LOOK, COOL, "Cooling.", "Bye.")
    chat = talk(gateway, provider)
    async with provider.new_client(is_async=True) as client:
        await chat.asay("Cool the den.")
        assert (await chat.arun(provider.api(client).create)).text == "Cooling."
        await chat.asay("Thanks.")
        reply = await chat.arecord(await provider.api(client).create(**await chat.anext_request()))
    assert (reply.text, home.done, await chat.anext_request()) == ("Bye.", ["cool"], None)


def test_promise_9_history_is_append_only(place, provider):
    home, chance = Home(), random.Random(9)
    for turn in range(8):
        if turn % 3 == 0:  # a restart
            gateway = place.gateway()
            home.offer(gateway)
            chat = talk(gateway, provider)
        chat.say(f"Request {turn}", context={"file": f"{turn}.txt"})
        provider.will(*chance.choice([[], [LOOK], [LOOK, COOL]]), f"Answer {turn}")
        while request := chat.next_request():
            chat.record(provider.create(**request))
            if chance.random() < 0.4:
                home.state = chance.choice(["open", "closed"])
                gateway.invalidate(tag="window:den")
                chat.notify(f"The window is {home.state}", key="window")
    assert_append_only(provider.prompts())


@only("anthropic")
def test_new_rules_a_new_persona_or_new_tools_apply_at_once(gateway, home, provider):
    chat = talk(gateway, provider, persona="Version 1")
    for name, value in (("rules", "New rules"), ("persona", "Version 2"), ("tools", ["win*"])):
        provider.will(LOOK, "Done.")
        chat.say("Look.")
        chat.record(provider.create(**chat.next_request()))
        setattr(chat, name, value)
        chat.run(provider.create)  # the server refuses a thinking block that was signed for another prefix
    exchange(chat, provider, "Again.", LOOK, "Done.")
    assert [block["text"] for block in provider.requests[-1]["system"]] == ["New rules", "Version 2"]
    assert [tool["name"] for tool in provider.requests[-1]["tools"]] == ["window"]
    assert_append_only(provider.prompts()[-3:])
    assert provider.prompts()[-1].count("Look first.") == 1
    chat.tools = []
    exchange(chat, provider, "And now?", "As before.")
    assert "no longer shown" not in provider.prompts()[-1]


def test_a_withdrawn_permission_takes_the_tool_and_its_results_away(gateway, home, provider):
    chat, read_diary = talk(gateway, provider), Turn(calls=[("diary", {})])
    exchange(chat, provider, "Plans?", read_diary, "You have one.")
    assert "dentist" in provider.prompts()[-1]
    chat.caller = Caller(tenant="acme", user="ann")
    exchange(chat, provider, "Plans?", read_diary, "I cannot say.")
    assert "dentist" not in provider.prompts()[-1]
    assert "diary" not in json.dumps(provider.requests[-1]["tools"])
    assert "No tool named 'diary'" in provider.prompts()[-1]


def shuffled(value, chance):
    if isinstance(value, dict):
        return {key: shuffled(value[key], chance) for key in chance.sample(list(value), len(value))}
    return chance.sample(value, len(value)) if isinstance(value, list) else value


def test_scenario_10_shuffled_tools_are_the_same_bytes(place, provider):
    properties = {name: {"type": "string", "description": name} for name in ("a", "b", "required", "default")}
    properties["unit"] = {"type": ["string", "null"], "enum": ["C", "F", None]}
    properties["nested"] = {"type": "object", "properties": dict(properties), "required": ["a", "b"]}
    schema = {"type": "object", "properties": properties, "required": ["a", "b", "unit"]}
    for restart in range(5):
        chance, gateway = random.Random(restart), place.gateway()
        for name in shuffled(["files.read", "files/read", "search", "x" * 100], chance):
            gateway.toolbox.add_remote(
                name, dict, upstream="mcp", schema=shuffled(schema, chance), version="1"
            )
        exchange(talk(gateway, provider), provider, "Hello.", "Hello.")
    assert len({json.dumps(request["tools"]) for request in provider.requests}) == 1
    assert len({json.dumps(tool) for tool in provider.requests[0]["tools"]}) == 4


def test_scenario_11_changing_context_follows_the_fixed_rules(gateway, clock, provider):
    for conversation, file in (("first", "a.py"), ("second", "b.py")):
        chat = talk(gateway, provider, conversation)
        provider.will("Done.")
        chat.say("Explain this.", context={"file": file})
        chat.run(provider.create)
        clock.advance("1d")
    messages = [body.get("messages") or body["input"] for body in provider.requests]
    fixed = [body.get("system") or sent[0] for body, sent in zip(provider.requests, messages, strict=True)]
    assert json.dumps(fixed[0]) == json.dumps(fixed[1]) and RULES in json.dumps(fixed[0])
    marker = {"anthropic": "cache_control", "deepseek": ""}.get(provider.name, "prompt_cache_breakpoint")
    assert marker in json.dumps(fixed[0])
    assert "time: 2027-01-15T08:00:00Z\\nfile: a.py" in json.dumps(messages[0][-1])
    assert "time: 2027-01-16T08:00:00Z\\nfile: b.py" in json.dumps(messages[1][-1])


@only("anthropic")
def test_anthropic_breakpoints_bridge_a_long_addition_and_share_one_lifetime(gateway, home, provider):
    hour = {"type": "ephemeral", "ttl": "1h"}
    chat = talk(gateway, provider, persona="Be warm.", settings={"cache_control": hour})
    exchange(
        chat, provider, "All windows?", Turn(calls=[("window", {"room": f"{n}"}) for n in range(12)]), "Shut."
    )
    first, second = provider.requests
    assert [json.dumps(body).count(json.dumps(hour)) for body in (first, second)] == [3, 4]
    assert second["messages"][len(first["messages"]) - 1]["content"][-1]["cache_control"] == hour


@only("openai", "openai-responses")
def test_openai_gets_a_steady_impersonal_cache_key_and_older_models_no_breakpoint(gateway, provider):
    for conversation, user in (("a", "ann@example.com"), ("b", "ann@example.com"), ("a", "bob")):
        chat = talk(gateway, provider, conversation, model="gpt-4o", caller=Caller("acme", user))
        exchange(chat, provider, "Hi", "Hi")
    first, second, other = (body["prompt_cache_key"] for body in provider.requests)
    assert first == second != other and len(first) <= 64
    assert not any(word in json.dumps(provider.requests) for word in ("example.com", "breakpoint", "include"))


@pytest.mark.parametrize(
    "turn", [Turn(), Turn(thinking="Hmm", cut_off=True), Turn("So", [("pay", {"cents": 5})], cut_off=True)]
)
def test_an_empty_or_cut_off_reply_runs_nothing_and_the_conversation_goes_on(gateway, home, provider, turn):
    chat = talk(gateway, provider)
    assert exchange(chat, provider, "Pay.", turn).stop == ("cut_off" if turn.cut_off else "done")
    assert exchange(chat, provider, "Hello?", "Yes.").text == "Yes."
    assert home.done == []


@only("deepseek", "openai-responses")
def test_broken_arguments_go_back_as_they_came_with_an_error(gateway, home, provider):
    chat = talk(gateway, provider)
    exchange(chat, provider, "Pay.", Turn(calls=[("pay", '{"cents": '), ("pay", {"cents": "x"})]), "Sorry.")
    assert "not a JSON object" in results(chat)[0] and "bad arguments" in results(chat)[1]
    assert json.dumps('{"cents": ') in provider.prompts()[-1] and home.done == []


def test_changing_a_request_or_a_reply_changes_no_later_request(gateway, home, provider):
    def spoil(value):
        for item in list(value.values() if isinstance(value, dict) else value):
            if isinstance(item, dict | list):
                spoil(item)
        value.clear()

    chat = talk(gateway, provider, settings={"metadata": {"user_id": "7"}})
    provider.will(LOOK, "Closed.")
    chat.say("Look.")
    while request := chat.next_request():
        reply = chat.record(provider.create(**request))
        spoil([request, reply.items, [call.arguments for call in reply.calls]])
    assert_append_only(provider.prompts())
    assert provider.requests[1]["metadata"] == {"user_id": "7"} and results(chat)[0].startswith("closed")


@only("anthropic")
def test_a_request_says_what_it_appended(gateway, home, provider):
    chat, seen = talk(gateway, provider), []
    provider.will(LOOK, "Closed.")
    chat.say([{"type": "text", "text": "Look."}])
    while request := chat.next_request():
        seen.append([item.kind for item in request.appended])
        chat.record(provider.create(**request))
    assert seen == [["user", "notice"], ["call", "result"]]


@pytest.mark.anyio
async def test_one_hook_records_both_kinds_of_client_and_the_audit_agrees(gateway, home, provider, tmp_path):
    file, chat = tmp_path / "requests.jsonl", talk(gateway, provider)
    provider.client = provider.new_client(event_hooks=record_requests(file))
    exchange(chat, provider, "Look.", LOOK, "Closed.")
    provider.will("Bye.")
    async with provider.new_client(is_async=True, event_hooks=record_requests(file)) as client:
        await chat.asay("Thanks.")
        await chat.arun(provider.api(client).create)
    with file.open("rb") as stream:
        found = audit(read_requests(stream))
    assert [request.relation for request in found.requests] == ["first", "extends", "extends"]
    assert not found.without_breakpoint and "test-key" not in file.read_text()
    assert file.stat().st_mode & 0o077 == 0


def test_mistakes_are_named_and_lose_nothing(gateway, provider):
    with pytest.raises(ConfigError, match="openai-responses"):
        Conversation(gateway, "a", provider="claude", model="m", caller=ANN)
    with pytest.raises(ConfigError, match="'system'"):
        talk(gateway, provider, settings={"system": "It is noon."})
    chat = talk(gateway, provider)
    for message in (" ", [], None, b"Hello.", "\ud800", object()):
        with pytest.raises(ConfigError, match="message"):
            chat.say(message)
    provider.will("Unread", "Hello.")
    chat.say("Hello.")
    request = chat.next_request()
    with provider.create(**request, stream=True) as stream:
        for wrong in (stream, "Hello.", {}, None):
            with pytest.raises(ConfigError, match="get_final_"):
                chat.record(wrong)
    assert chat.record(provider.create(**request)).text == "Hello."


@pytest.mark.parametrize(
    "wrong",
    [
        {"rules": None},
        {"tools": 5},
        {"max_steps": 0},
        {"max_result_length": 10},
        {"caller": "ann"},
        {"wake": True},
    ],
    ids=str,
)
@only("openai")
def test_a_wrong_option_is_named_whenever_it_is_set(gateway, provider, wrong):
    [(name, value)] = wrong.items()
    with pytest.raises(ConfigError, match=name):
        talk(gateway, provider, **wrong)
    setattr(chat := talk(gateway, provider), name, value)
    with pytest.raises(ConfigError, match=name):
        chat.say("Hi")


@only("anthropic")
def test_blocks_that_would_spoil_every_later_request_are_cleaned(gateway, provider):
    chat = talk(gateway, provider)
    marked = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    for _ in range(4):
        exchange(chat, provider, [marked, {"type": "text", "text": " "}], "Hi")
    assert provider.requests[-1]["messages"][0]["content"] == [{"type": "text", "text": "Hi"}]


@only("anthropic", "openai")
def test_a_setting_of_none_is_left_out(gateway, provider):
    chat = talk(gateway, provider, settings={"cache_control": None, "prompt_cache_key": None})
    exchange(chat, provider, "Hi", "Hi")
    assert not re.search("cache_control|prompt_cache_key", json.dumps(provider.requests))


@only("openai")
def test_a_withdrawn_permission_reaches_what_a_refusal_quoted(gateway, provider):
    @gateway.read(ttl=60, permissions=["diary"])
    def entry() -> str:
        return "dentist on Monday"

    @gateway.write(receipt_from="entry")
    def clear() -> None: ...

    chat = talk(gateway, provider)
    provider.will(
        Turn(calls=[("entry", {})]), Turn(calls=[("clear", lambda b: {"receipt": last_receipt(b)})])
    )
    chat.say("Clear my diary.")
    for _ in range(2):
        chat.record(provider.create(**chat.next_request()))
    gateway.invalidate(tool="entry")
    provider.will("It has changed.")
    chat.run(provider.create)
    assert provider.prompts()[-1].count("dentist") == 2
    chat.caller = Caller("acme", "ann")
    exchange(chat, provider, "What was it?", "I cannot say.")
    assert "dentist" not in provider.prompts()[-1]
