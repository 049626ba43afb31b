"""One suite, on each framework's own agent loop."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextvars import ContextVar
from datetime import date, datetime
from functools import wraps
from pathlib import Path
from random import Random

import pytest
from pydantic import HttpUrl, SecretStr

from freshcall import Caller, Gateway, acting_as, current_caller
from freshcall.core.errors import NoCaller
from freshcall.testing import FakeClock
from tests.faults import eventually, unpluggable
from tests.integrations import crashing
from tests.integrations.script import GUARDED, POLICIES, READ, Shop, call

pytestmark = pytest.mark.anyio


def look(order_id="A1", **more):
    return call("get_order", order_id=order_id, **more)


def refund(order_id="A1", **more):
    return call("refund", order_id=order_id, **more)


def refund_with_receipt(replies):
    return refund(receipt=replies[0].receipt)


async def test_a_hit_answers_its_own_call_and_says_how_old_it_is(framework, gateway, shop):
    host = framework(gateway, shop.tools)
    miss, hit, other, fresh = await host.run("ann", look(), look(), look("A2"), look(fresh=True))
    assert [it.is_hit for it in (miss, hit, other, fresh)] == [False, True, False, False]
    assert "refunded 0 times" in miss.text and hit.text.startswith(miss.text)
    assert shop.runs["get_order"] == 3
    assert host.offered["get_order"][1]["properties"].keys() == {"order_id", "fresh"}


async def test_a_miss_is_what_the_model_would_see_without_the_adapter(framework, gateway, shop):
    (bare,) = await framework(None, shop.tools).run("ann", look())
    (miss,) = await framework(gateway, shop.tools).run("ann", look())
    assert miss.text == bare.text


async def test_an_async_tool_is_reused_too(framework, gateway, shop):
    async def get_order(order_id: str) -> dict:
        """Look up an order."""
        return shop.get_order(order_id)

    replies = await framework(gateway, [get_order]).run("ann", look(), look())
    assert [it.is_hit for it in replies] == [False, True] and shop.runs["get_order"] == 1


async def test_two_users_share_nothing(framework, gateway, shop):
    host = framework(gateway, shop.tools)
    replies = [(await host.run(user, look()))[0] for user in ("ann", "bob", "ann", "bob")]
    assert [it.is_hit for it in replies] == [False, False, True, True]


async def test_a_run_for_nobody_does_not_borrow_the_default_caller(framework, shop):
    host = framework(Gateway("shop", "memory://", caller=Caller("acme", "ann")), shop.tools)
    try:
        (reply,) = await host.run("", look())
        assert "refunded" not in reply.text
    except NoCaller:
        pass
    assert not shop.runs


async def test_a_write_outdates_the_reads_that_it_affects(framework, gateway, shop):
    turns = [look(), look("A2")], refund(), look(), look("A2")
    *_, changed, untouched = await framework(gateway, shop.tools).run("ann", *turns)
    assert "refunded 1 times" in changed.text and not changed.is_hit and untouched.is_hit


async def test_a_tool_without_a_policy_always_runs_and_outdates_reads(framework, gateway, shop):
    host = framework(gateway, shop.tools, {"get_order": READ})
    *_, after = await host.run("ann", look(), refund(), refund(), look())
    assert "refunded 2 times" in after.text


async def test_a_write_runs_once_on_a_receipt(framework, gateway, shop):
    host = framework(gateway, shop.tools, GUARDED)
    _, done, again = await host.run("ann", look(), refund_with_receipt, refund_with_receipt)
    assert "refund number 1" in done.text
    assert "refund did not run: the receipt was already used" in again.text and shop.runs["refund"] == 1
    assert set(host.offered["refund"][1]["required"]) == {"order_id", "receipt"}


async def test_a_refused_receipt_tells_the_model_the_current_state(framework, gateway, shop):
    host = framework(gateway, shop.tools, GUARDED)
    (seen,) = await host.run("ann", look())
    await host.run("bob", look(), refund_with_receipt)
    turns = refund(receipt=seen.receipt), refund(), refund(receipt="r_0123456789")
    outdated, missing, forged = await host.run("ann", *turns)
    assert "Error: refund did not run: the result of get_order is outdated" in outdated.text
    assert "Current result of get_order" in outdated.text and "refunded 1 times" in outdated.text
    assert "it needs the receipt of a call to get_order" in missing.text
    assert "not one that was given to this user" in forged.text
    assert shop.runs["refund"] == 1


async def test_a_requirement_is_tested_on_a_new_read(framework, gateway, shop):
    policies = GUARDED | {"refund": GUARDED["refund"] | {"require": "state == 'refunded 0 times'"}}
    host = framework(gateway, shop.tools, policies)
    first, second = [(await host.run("ann", look(), refund_with_receipt))[1] for _ in range(2)]
    assert "refund number 1" in first.text and "is not met" in second.text


async def test_a_deliberate_second_request_runs_even_if_call_ids_recur(framework, gateway, shop):
    host, same = framework(gateway, shop.tools), call("refund", "call_0", order_id="A1")
    replies = [*await host.run("ann", same), *await host.run("ann", same, refund())]
    assert shop.runs["refund"] == 3 and not any(it.is_replay for it in replies)


@pytest.mark.parametrize("call_id", ["call_0", "call_Qk3vX9mB7tLz2RwY5nHc8dJa"])
async def test_resuming_a_checkpoint_again_replays_its_write(framework, gateway, shop, call_id):
    host, calls = framework(gateway, shop.tools), [refund(id=call_id)]
    saved = await host.paused("ann", calls)
    assert not shop.runs
    (first,), (second,) = await host.resume("ann", calls, saved), await host.resume("ann", calls, saved)
    assert second.is_replay and second.text.startswith(first.text) and shop.runs["refund"] == 1


@pytest.mark.parametrize("name", ["langchain", "openai-agents", "pydantic-ai", "fastmcp"])
async def test_a_crashed_run_is_resumed_without_paying_twice(name, tmp_path):
    saved = await crashing.open_shop(name, tmp_path).paused("ann", crashing.CALLS)
    (tmp_path / "saved").write_bytes(saved)
    command = [sys.executable, "-m", crashing.__name__, name, tmp_path]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == crashing.CRASHED
    host = crashing.open_shop(name, tmp_path, FakeClock(time.time() + 3600))
    settled, cut_off = await host.resume("ann", crashing.CALLS, saved)
    assert settled.is_replay and "paid by process" in settled.text
    assert f"process {os.getpid()}" not in settled.text
    assert "unknown" in cut_off.text
    assert sorted((tmp_path / "paid").read_text().split()) == ["A1", "A2"]


async def test_with_the_store_down_reads_run_and_declared_writes_do_not(framework, gateway, shop):
    store, host = unpluggable(gateway), framework(gateway, shop.tools)
    store.is_down = True
    first, second, refused = await host.run("ann", look(), look(), refund())
    store.is_down = False
    assert "refunded 0 times" in first.text and second.text == first.text
    assert "Error: refund did not run" in refused.text and shop.runs == {"get_order": 2}


async def test_the_same_call_goes_on_once_it_is_approved(framework, gateway, shop):
    asking = POLICIES["refund"] | {"approve": True, "approve_timeout": 0.01}
    host = framework(gateway, shop.tools, {"refund": asking})
    if hasattr(host, "server"):
        saved, calls = await host.paused("ann", []), [refund()]
        ask = lambda: host.resume("ann", calls, saved)  # noqa: E731
    else:
        ask = lambda: host.run("ann", refund())  # noqa: E731
    (pending,) = await ask()
    assert "approv" in pending.text and not shop.runs
    (operation,) = gateway.operations.find()
    gateway.operations.approve(operation.id)
    (done,) = await ask()
    assert "refund number 1" in done.text


async def test_a_tool_is_offered_only_with_its_permission(framework, gateway, shop):
    host = framework(gateway, shop.tools, {"refund": POLICIES["refund"] | {"permissions": ["refunds"]}})
    for user, tools in [("ann", {"get_order", "refund"}), ("bob", {"get_order"})]:
        await host.run(user)
        assert host.offered.keys() == tools


async def test_authorization_runs_on_hits(framework, shop):
    gateway = Gateway("shop", "memory://", authorize=lambda *call: not shop.runs)
    allowed, denied = await framework(gateway, shop.tools).run("ann", look(), look())
    assert "refunded" in allowed.text and "may not call get_order" in denied.text


async def test_a_tool_with_context_is_reused_once_the_policy_says_what_varies(framework, gateway):
    asked = []
    my_notes = framework.with_context(lambda user, topic: asked.append(user) or {"of": user})
    host = framework(gateway, [my_notes], {"my_notes": READ | {"vary": []}})
    ann, bob, again = [(await host.run(it, call("my_notes", topic="x")))[0] for it in ("ann", "bob", "ann")]
    assert "ann" in ann.text and "bob" in bob.text and asked == ["ann", "bob"]
    assert again.is_hit and again.text.startswith(ann.text)


@pytest.mark.parametrize(
    ("policy", "advice"),
    [({}, "with vary="), ({"vary": ["shelf"]}, "'shelf', which is not in Caller.context")],
)
async def test_context_that_the_caller_may_not_cover_stops_reuse(framework, gateway, caplog, policy, advice):
    asked = []
    my_notes = framework.with_context(lambda user, topic: asked.append(user) or {"of": user})
    host = framework(gateway, [my_notes], {"my_notes": READ | policy})
    await host.run("ann", call("my_notes", topic="x"), call("my_notes", topic="x"))
    assert asked == ["ann", "ann"] and caplog.text.count(advice) == 1


async def test_parallel_calls_of_parallel_runs_each_keep_their_caller(framework, gateway):
    users, everyone_is_in = ["ann", "bob"], threading.Barrier(4, timeout=60)

    def get_order(order_id: str) -> str:
        """Look up an order."""
        everyone_is_in.wait()
        return f"{order_id} of {current_caller().user}"

    host = framework(gateway, [get_order])
    runs = [host.run(user, [look("A1"), look("A2")], [look("A2"), look("A1")]) for user in users]
    for user, replies in zip(users, await asyncio.gather(*runs), strict=True):
        assert [it.text[:9] for it in replies] == [f"{it} of {user}" for it in ("A1", "A2", "A2", "A1")]
        assert [it.is_hit for it in replies] == [False, False, True, True]


async def test_equal_parallel_reads_share_a_fetch_and_equal_writes_both_run(framework, gateway, shop):
    await framework(gateway, shop.tools).run("ann", [look(), look(), look()], [refund(), refund()])
    assert shop.runs == {"get_order": 1, "refund": 2}


async def test_an_error_that_became_text_is_not_reused(framework, gateway):
    answers = iter([OSError("the disk is busy"), "Error: try later", "found"])

    def get_order(order_id: str) -> str:
        """Look up an order."""
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    _, worded, found, hit = await framework(gateway, [get_order]).run("ann", *(look() for _ in range(4)))
    assert [worded.text, found.text] == ["Error: try later", "found"] and hit.is_hit


async def test_a_write_that_timed_out_is_not_sent_again(framework, gateway, shop):
    def pay(order_id: str) -> str:
        """Pay an order back."""
        shop.refund(order_id)
        raise TimeoutError("no answer")

    host = framework(gateway, [pay], {"pay": POLICIES["refund"]})
    _, again = await host.run("ann", call("pay", order_id="A1"), call("pay", order_id="A1"))
    assert "unknown" in again.text and shop.runs["refund"] == 1


async def test_bad_arguments_are_the_frameworks_to_word_and_spend_no_receipt(framework, gateway, shop):
    def pay(order_id: str, cents: int) -> str:
        """Pay an order back."""
        return shop.refund(order_id)

    def paying(cents):
        return lambda replies: call("pay", order_id="A1", cents=cents, receipt=replies[0].receipt)

    host = framework(gateway, [shop.get_order, pay], {"get_order": READ, "pay": GUARDED["refund"]})
    _, wrong, right = await host.run("ann", look(), paying("many"), paying(5))
    assert "refund number" not in wrong.text and "refund number 1" in right.text


async def test_arguments_that_validation_turns_into_objects_reach_the_tool(framework, gateway):
    def visit(url: HttpUrl, day: date, key: SecretStr) -> str:
        """Visit a page."""
        return f"{url.host} {day.year} {key.get_secret_value()}"

    def visiting(key):
        return call("visit", url="https://shop.example/", day="2027-01-02", key=key)

    replies = await framework(gateway, [visit], {"visit": READ}).run("ann", *map(visiting, "aab"))
    assert [it.text[:19] for it in replies] == [f"shop.example 2027 {key}" for key in "aab"]
    (reply,) = await framework(gateway, [visit], {"visit": {"kind": "write"}}).run("ann", visiting("c"))
    assert reply.text == "shop.example 2027 c"


async def test_a_bucket_rounds_the_argument_that_the_tool_gets(framework, gateway):
    def sales(since: datetime) -> str:
        """Count sales."""
        return f"since {since:%H:%M}"

    host = framework(gateway, [sales], {"sales": READ | {"bucket": {"since": "1h"}}})
    miss, hit = await host.run("ann", *(call("sales", since=f"2027-01-02T10:{it}:00Z") for it in (15, 45)))
    assert miss.text == "since 10:00" and hit.is_hit


async def test_redaction_cuts_misses_and_hits_alike(framework, gateway, shop):
    host = framework(gateway, shop.tools, {"get_order": READ | {"redact": ["state"]}})
    miss, hit = await host.run("ann", look(), look())
    assert hit.is_hit and "A1" in miss.text and "refunded" not in repr([miss, hit])


async def test_the_operation_id_is_handed_to_a_tool_that_wants_it(framework, gateway):
    def refund(order_id: str, key: str) -> str:
        """Pay an order back."""
        return key

    host = framework(gateway, [refund], {"refund": POLICIES["refund"] | {"pass_id_as": "key"}})
    (reply,) = await host.run("ann", call("refund", order_id="A1"))
    assert [reply.text] == [it.id for it in gateway.operations.find()]
    assert host.offered["refund"][1]["properties"].keys() == {"order_id"}


async def test_tools_of_one_name_that_hold_different_handles_share_nothing(framework, gateway):
    def tool_over(database):
        def get_order(order_id: str) -> str:
            """Look up an order."""
            return database.name

        return get_order

    hosts = [framework(gateway, [tool_over(type("Database", (), {"name": it})())]) for it in ("east", "west")]
    assert [(await host.run("ann", look()))[0].text for host in hosts] == ["east", "west"]


async def test_naming_the_upstream_lets_such_tools_share(framework, gateway):
    hosts = [framework(gateway, Shop().tools, upstream="orders") for _ in range(2)]
    _, second = [(await host.run("ann", look()))[0] for host in hosts]
    assert "Reused result from orders" in second.text


async def test_a_write_is_confirmed_through_the_agents_own_read(framework, gateway, shop):
    confirm = {"read": "get_order", "when": "state == 'refunded 1 times'"}
    host = framework(gateway, shop.tools, POLICIES | {"refund": POLICIES["refund"] | {"confirm": confirm}})
    (reply,) = await host.run("ann", refund())
    assert "[freshcall] Confirmation: reported." in reply.text


async def test_a_hit_is_refreshed_behind_the_run(framework, gateway, shop, clock):
    host = framework(gateway, shop.tools, {"get_order": READ | {"refresh_ahead": 10, "timeout": 60}})

    def later(replies):
        clock.advance(25)
        return look()

    _, hit = await host.run("ann", look(), later)
    await asyncio.to_thread(eventually, lambda: shop.runs["get_order"] == 2)
    assert hit.is_hit


async def test_in_any_order_of_calls_a_read_shows_every_earlier_write(framework, gateway, shop):
    host, chance, expected, hits = framework(gateway, shop.tools), Random(7), Counter(), 0
    for _ in range(5):
        calls = [chance.choice([look, look, look, refund])(chance.choice(["A1", "A2"])) for _ in range(5)]
        replies = await host.run(chance.choice(["ann", "bob"]), *calls)
        for (name, arguments, _), reply in zip(calls, replies, strict=True):
            expected[order := arguments["order_id"]] += name == "refund"
            assert name == "refund" or f"refunded {expected[order]} times" in reply.text
            hits += reply.is_hit
    assert hits and shop.refunded == expected


def get_order(order_id: str) -> str:
    """Look up an order."""
    return "packed"


async def test_the_config_files_policy_holds_and_hits_outlive_a_restart(framework, tmp_path):
    config = tmp_path / "freshcall.toml"
    config.write_text(
        'name = "shop"\nstore = "sqlite:///state.db"\n[tools.get_order]\nkind = "read"\nttl = 600'
    )
    for is_hit in (False, True):
        with Gateway.from_config(config) as gateway:
            (reply,) = await framework(gateway, [get_order], None).run("ann", look())
        assert reply.is_hit is is_hit


async def test_a_setting_made_after_the_agent_keeps_two_programs_apart(framework, tmp_path):
    for region in ("east", "west"):
        module = {"__name__": __name__}
        exec("def get_order(order_id: str) -> str:\n    'Look up an order.'\n    return REGION", module)
        with Gateway("shop", f"sqlite:///{tmp_path}/state.db") as gateway:
            host = framework(gateway, [module["get_order"]])
            module["REGION"] = region
            assert (await host.run("ann", look()))[0].text == region


async def test_a_misspelt_policy_is_pointed_out(framework, gateway, shop, caplog):
    await framework(gateway, shop.tools, {"refunds": POLICIES["refund"]}).run("ann")
    assert "policies names 'refunds', but the tool is 'refund'" in caplog.text


def decorated_tools(gateway, shop, **guards):
    @gateway.read(ttl=30, depends_on=["order:{order_id}"])
    def get_order(order_id: str) -> dict:
        """Look up an order."""
        return shop.get_order(order_id)

    @gateway.write(changes=["order:{order_id}"], **guards)
    def refund(order_id: str) -> str:
        """Pay an order back."""
        return shop.refund(order_id)

    return [get_order, refund]


async def test_the_plain_decorators_work_under_the_frameworks_own(framework, shop):
    gateway = Gateway("shop", "memory://", caller=Caller("acme", "ann"))
    bare, host = framework(None, shop.tools), framework(None, decorated_tools(gateway, shop))
    await bare.run("ann")
    miss, hit, _, after = await host.run("ann", look(), look(), refund(), look())
    assert host.offered == bare.offered
    assert hit.text == miss.text and "refunded 1 times" in after.text and shop.runs["get_order"] == 2


async def test_the_plain_decorators_keep_acting_as_across_the_frameworks_threads(framework, gateway, shop):
    host = framework(None, decorated_tools(gateway, shop))
    for user in ("ann", "bob", "ann"):
        with acting_as(Caller("acme", user)):
            await host.run(user, [look("A1"), look("A2")])
    assert shop.runs["get_order"] == 4


async def test_a_plain_decorator_never_shares_between_contexts(framework):
    gateway = Gateway("shop", "memory://", caller=Caller("acme", "everyone"))
    host = framework(None, [gateway.read(ttl=30)(framework.with_context(lambda user, topic: {"of": user}))])
    for user in ("ann", "bob"):
        (reply,) = await host.run(user, call("my_notes", topic="x"))
        assert user in reply.text


async def test_a_decorator_gives_the_adapter_its_policy_and_the_call_counts_once(framework, gateway, shop):
    host = framework(gateway, decorated_tools(gateway, shop, receipt_from="get_order"), None)
    _, hit, done, after = await host.run("ann", look(), look(), refund_with_receipt, look())
    assert hit.is_hit and "refund number 1" in done.text and "refunded 1 times" in after.text
    assert len([*gateway.operations.find()]) == 1 and shop.runs == {"get_order": 2, "refund": 1}


async def test_an_operator_undoes_an_agents_write_through_a_decorated_tool(framework, gateway, shop):
    @gateway.write()
    def charge(order_id: str) -> None:
        shop.refunded[order_id] -= 1

    host = framework(gateway, decorated_tools(gateway, shop, undo={"write": "charge"}), None)
    await host.run("ann", refund())
    (operation,) = gateway.operations.find()
    gateway.operations.undo(operation.id)
    assert shop.runs["refund"] == 1 and shop.refunded["A1"] == 0


async def test_a_hit_does_not_skip_a_decorator_above_freshcalls(framework, gateway, shop):
    inner, checks = decorated_tools(gateway, shop)[0], []

    @wraps(inner)
    def checked(order_id: str) -> dict:
        checks.append(order_id)
        return inner(order_id)

    await framework(gateway, [checked], None).run("ann", look(), look())
    assert checks == ["A1", "A1"]


BRANCH = ContextVar("branch")


def branch():
    return BRANCH.get("none")


async def test_a_context_variable_that_a_helper_reads_counts_as_context(framework, gateway):
    def get_order(order_id: str) -> str:
        """Look up an order."""
        return branch()

    for policy, is_hit in [(READ, False), (READ | {"vary": []}, True)]:
        _, second = await framework(gateway, [get_order], {"get_order": policy}).run("ann", look(), look())
        assert second.is_hit is is_hit


def over_a_long_text(text):
    document = text + " " * 200_000

    def get_order(order_id: str) -> str:
        """Look up an order."""
        return document.strip()

    return get_order


def over_a_helpers_default(text):
    def helper(text=text):
        return text

    def get_order(order_id: str) -> str:
        """Look up an order."""
        return helper()

    return get_order


@pytest.mark.parametrize("build", [over_a_long_text, over_a_helpers_default])
async def test_tools_from_one_factory_share_only_what_they_hold_alike(framework, gateway, build):
    hosts = [framework(gateway, [build(it)]) for it in ("east", "west", "east")]
    replies = [(await host.run("ann", look()))[0] for host in hosts]
    assert [(it.text[:4], it.is_hit) for it in replies] == [("east", False), ("west", False), ("east", True)]
