"""What the suite needs of a framework, and the shop that it gives to each."""

import re
from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple
from uuid import uuid4

from freshcall import Caller

HOSTS = {
    "langchain": "on_langchain.Blocking",
    "langchain-async": "on_langchain.Awaiting",
    "langgraph": "on_langchain.OwnGraph",
    "openai-agents": "on_openai_agents.Agents",
    "pydantic-ai": "on_pydantic_ai.Pydantic",
    "fastmcp": "on_fastmcp.Server",
}

READ = {"kind": "read", "ttl": 30}
POLICIES = {
    "get_order": READ | {"depends_on": ["order:{order_id}"]},
    "refund": {"kind": "write", "changes": ["order:{order_id}"]},
}
GUARDED = POLICIES | {"refund": POLICIES["refund"] | {"receipt_from": "get_order"}}


def host_class(name):
    module, kind = HOSTS[name].split(".")
    return getattr(import_module(f"tests.integrations.{module}"), kind)


@dataclass
class Visitor:
    """A run's context."""

    user: str


def caller_for(user):
    return Caller("acme", user, permissions={"refunds"} if user == "ann" else ()) if user else None


class Call(NamedTuple):
    name: str
    arguments: dict
    id: str


def call(name, id=None, **arguments):
    return Call(name, arguments, id or f"call_{uuid4().hex}")


class Reply(NamedTuple):
    """What the model was shown for one call."""

    text: str
    raw: Any = None

    @property
    def is_hit(self):
        return "[freshcall] Reused result from python: observed 20" in self.text

    @property
    def is_replay(self):
        return "[freshcall] Already done at 20" in self.text

    @property
    def receipt(self):
        return re.search(r"\[freshcall\] Receipt: (\w+)", self.text)[1]


class Script:
    """The model's part. A turn is a call, a list of parallel calls, or a function of the replies so far."""

    def __init__(self, turns, asked=()):
        self._turns, self._asked, self.replies = iter(turns), list(asked), []

    def next_calls(self, replies_by_id):
        self.replies += [replies_by_id[each.id] for each in self._asked]
        turn = next(self._turns, [])
        turn = turn(self.replies) if callable(turn) else turn
        self._asked = [turn] if isinstance(turn, Call) else turn
        return self._asked


class Host:
    """A framework, with these functions as its tools. Without a gateway, it has no adapter.

    `run(user, *turns)` takes one request through the agent loop and gives the replies. `paused(user, calls)`
    gives the bytes of the framework's checkpoint between the model's calls and their running, and
    `resume(user, calls, saved)` goes on from those. `with_context(body)` makes the tool `my_notes(topic)`,
    which gets its user from the framework.
    """

    def __init__(self, gateway, functions, policies=POLICIES, **settings):
        self.gateway, self.functions = gateway, functions
        self.settings = {"policies": policies, **settings}
        self.offered = {}
        """The description and the schema of each tool that the model was last offered."""


class Shop:
    def __init__(self):
        self.runs, self.refunded = Counter(), Counter()

    def get_order(self, order_id: str) -> dict:
        """Look up an order."""
        self.runs["get_order"] += 1
        return {"order": order_id, "state": f"refunded {self.refunded[order_id]} times"}

    def refund(self, order_id: str) -> str:
        """Pay an order back."""
        self.runs["refund"] += 1
        self.refunded[order_id] += 1
        return f"refund number {self.runs['refund']}"

    @property
    def tools(self):
        return [self.get_order, self.refund]
