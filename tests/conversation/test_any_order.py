"""Whatever the application and the model do, in whatever order, each request obeys the provider's rules."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshcall import Caller, ConfigError, Gateway
from freshcall.conversation import Conversation, TooManySteps
from freshcall.testing import FakeClock
from tests.conversation.home import ANN, LOOK, PAY, Home
from tests.conversation.provider import MODELS, ROUTES
from tests.conversation.provider_replies import Turn
from tests.conversation.provider_rules import rendered

TURNS = [
    Turn("Done. " * 30, thinking="So."),
    Turn("Yes."),
    Turn(),
    LOOK,
    PAY,
    Turn("All", [("diary", {}), ("ring", {}), ("missing", {}), ("pay", {"cents": 1})], thinking="Many."),
    Turn(calls=[("pay", {"cents": 1})], cut_off=True),
]
ACTIONS = [
    "say",
    "say",
    "say",
    "notify",
    "wake",
    "ask",
    "restart",
    "mark",
    "retract",
    "persona",
    "permission",
]


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=40)
@given(st.lists(st.sampled_from(ACTIONS + TURNS * 2), min_size=30, max_size=60))
def test_requests_stay_valid_and_resuming_changes_none(name, steps):
    [(check, make_reply, _)] = [route for path, route in ROUTES.items() if path.startswith(f"/{name}/")]
    gateway = Gateway("home", "memory://", clock=FakeClock())
    Home().offer(gateway)
    terms = {"provider": name, "model": MODELS[name], "caller": ANN, "compact_after": 150, "max_steps": 4}
    chat, earlier = Conversation(gateway, "c", **terms), ""
    for number, step in enumerate(steps):
        with suppress(TooManySteps):
            if step == "say":
                chat.say(f"Message {number}", context={"step": number} if number % 2 else None)
            elif step in ("notify", "wake"):
                chat.notify(f"Change {number}", wake=step == "wake")
            elif step == "restart":
                chat = Conversation(gateway, "c", **terms)
            elif step == "mark" and chat.task:
                chat.mark("unfinished")
            elif step == "retract":
                with suppress(ConfigError):
                    chat.retract()
                    earlier = ""
            elif step == "persona":
                chat.persona = terms["persona"] = f"Persona {number}"
                earlier = ""
            elif step == "permission":
                chat.caller = terms["caller"] = Caller("acme", "ann") if chat.caller is ANN else ANN
                earlier = ""
            elif request := chat.next_request():
                check(request)
                compacted = any(item.kind == "summary" for item in request.appended)
                assert compacted or rendered(request).startswith(earlier)
                if request.purpose == "answer":
                    earlier = rendered(request)
                    if number % 3 == 0:
                        chat = Conversation(gateway, "c", **terms)
                        assert chat.next_request() == request
                if isinstance(step, Turn):
                    chat.record(make_reply(step, request, len(rendered(request)) // 4, 0))
    gateway.close()
