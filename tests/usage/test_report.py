import pytest

from freshcall import Caller, ConfigError, FreshcallError, Gateway
from freshcall.conversation import Conversation, ConversationConflict
from freshcall.core.result import moment
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.gateway.config_file import parse_config
from freshcall.usage import selection, usage_report
from tests.conversation.home import ANN, Home

# With these prices, a reply costs $0.90 + $1 + $1 = $2.90, and would cost $11 without the cache.
PRICES = {"m": {"input": 10_000, "cache_read": 1_000, "output": 100_000}}
USAGE = {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 900, "completion_tokens": 10}


def response(*calls, usage=USAGE, finish="stop"):
    calls = [{"id": "c", "type": "function", "function": {"name": n, "arguments": a}} for n, a in calls]
    return {
        "choices": [{"message": {"content": "Ok", "tool_calls": calls}, "finish_reason": finish}],
        "usage": usage,
    }


def task(gateway, *responses, caller=ANN):
    chat, script = Conversation(gateway, "c", provider="deepseek", model="m", caller=caller), list(responses)
    chat.say("Go.")
    chat.run(lambda **request: script.pop(0))
    return chat


def test_the_cost_per_successful_task_includes_everything_else(place, monkeypatch):
    monkeypatch.setattr(selection, "_PAGE", 3)
    gateway, look = place.gateway(), ("window", '{"room": "den"}')
    Home().offer(gateway)
    task(gateway, response(look), response(look, ("pay", '{"cents": 1}')), response())
    task(gateway, response(("cool", '{"room": "den", "receipt": "forged"}')), response()).mark("failed")
    task(gateway, response(finish="length"))
    chat = task(gateway, response())
    with pytest.raises(ConversationConflict):
        chat.record(response())

    report = usage_report(place.gateway(), prices=PRICES)
    assert (report.tasks.succeeded, report.tasks.failed, report.tasks.unfinished) == (2, 1, 1)
    assert (report.requests.answer, report.requests.discarded, report.tasks.marked) == (7, 1, 1)
    assert (report.calls.reads, report.calls.reads_reused) == (2, 1)
    assert (report.calls.writes, report.calls.writes_refused) == (2, 1)
    assert report.tokens.cached_share == 0.9
    assert report.cost.per_successful_task == pytest.approx((8 * 2.90 + 0.01 + 0.25) / 2)
    assert report.savings.message_layout == pytest.approx(8 * (11 - 2.90))
    assert report.savings.fewer_tool_calls == 0.01


def test_the_latest_mark_counts(gateway):
    chat = task(gateway, response())
    chat.mark("unfinished")
    chat.mark("failed")
    assert usage_report(gateway).tasks.failed == 1
    for wrong in ({"outcome": "fine"}, {"outcome": "failed", "task": 2}):
        with pytest.raises(ConfigError):
            chat.mark(**wrong)


def test_notices_that_waited_are_a_saving_of_their_own(gateway):
    chat = task(gateway, response())
    for wake in (False, False, True):
        chat.notify("Warmer", key="heat", wake=wake)
    chat.run(lambda **request: response())
    savings = usage_report(gateway, prices=PRICES).savings
    assert (savings.notices_held, savings.fewer_model_calls) == (2, pytest.approx(5.80))


def test_an_unknown_price_or_usage_makes_the_total_unknown(gateway):
    task(gateway, response())
    cost = usage_report(gateway).cost
    assert (cost.total, cost.per_successful_task, cost.unpriced_models) == (None, None, ["m"])
    task(gateway, response(usage=None))
    task(gateway, response(usage={"prompt_tokens": "lots"}))
    report = usage_report(gateway, prices=PRICES)
    assert (report.cost.total, report.cost.model, report.requests.without_usage) == (
        None,
        pytest.approx(2.90),
        2,
    )


def test_selects_by_tenant_user_and_time(gateway, clock):
    for tenant, user in (("acme", "ann"), ("acme", "bob"), ("other", "ann")):
        clock.advance("1h")
        task(gateway, response(), caller=Caller(tenant, user))
    selections = [{}, {"tenant": "acme"}, {"user": "ann"}, {"tenant": "acme", "user": "ann"}]
    selections.append({"since": moment(clock.wall() - 60)})
    assert [usage_report(gateway, **each).tasks.succeeded for each in selections] == [3, 2, 2, 1, 1]


def test_prices_come_from_the_config():
    with Gateway.from_config(
        parse_config({"name": "shop", "store": "memory://", "prices": PRICES})
    ) as gateway:
        task(gateway, response())
        assert usage_report(gateway).cost.total == pytest.approx(2.90)


def test_a_damaged_record_is_named_and_later_ones_can_still_be_reported(gateway, clock):
    records = gateway.engine.records
    row = Row(
        "usage:x", b"[1, \xff", "damaged", selection.labels_of(records, "usage", "a", "b"), clock.wall()
    )
    gateway.run(records.link.commit(Change(batch=Batch([row]))))
    clock.advance("1h")
    task(gateway, response())
    with pytest.raises(FreshcallError, match="2027-01-15 08:00 UTC is damaged"):
        usage_report(gateway)
    assert usage_report(gateway, since=moment(clock.wall() - 60)).tasks.succeeded == 1
