"""A small home to talk about."""

import json
import re
from itertools import pairwise

import pytest

from freshcall import Caller
from freshcall.conversation import Conversation
from tests.conversation.provider_replies import Turn

ANN = Caller(tenant="acme", user="ann", permissions={"diary"})
RULES = "You run a home. Cool a room only while its window is closed. " * 20
LOOK = Turn(calls=[("window", {"room": "den"})], thinking="Look first.")
COOL = Turn(calls=[("cool", lambda body: {"room": "den", "receipt": last_receipt(body)})])
PAY = Turn(calls=[("pay", {"cents": 5})])


def only(*providers):
    return pytest.mark.parametrize("provider", providers, indirect=True)


def last_receipt(body):
    return re.findall(r"Receipt: ([\w-]+)", json.dumps(body))[-1]


def talk(gateway, provider, conversation_id="home", /, **terms):
    terms = {"provider": provider.name, "model": provider.model, "rules": RULES, "caller": ANN} | terms
    return Conversation(gateway, conversation_id, **terms)


def exchange(chat, provider, message, *turns):
    provider.will(*turns)
    chat.say(message)
    return chat.run(provider.create)


def results(chat):
    return [entry["text"] for entry in chat.export()["entries"] if entry["type"] == "answered"]


def assert_append_only(prompts):
    assert len(prompts) > 1
    for earlier, later in pairwise(prompts):
        assert later.startswith(earlier)


class Home:
    def __init__(self):
        self.state = "closed"
        self.done = []

    def offer(self, gateway):
        @gateway.read(ttl=60, depends_on=["window:{room}"], cost=0.01)
        def window(room: str) -> str:
            """Whether the room's window is open."""
            return self.state

        @gateway.read(ttl=60, depends_on=[], permissions=["diary"])
        def diary() -> str:
            return "dentist on Monday"

        @gateway.write(changes=["climate:{room}"], receipt_from="window")
        def cool(room: str) -> str:
            self.done.append("cool")
            return "cooling"

        @gateway.write(changes=[], cost=0.25)
        def pay(cents: int) -> str:
            self.done.append("pay")
            return "paid"

        @gateway.add
        def ring() -> str:
            self.done.append("ring")
            return "rang"

        return self
