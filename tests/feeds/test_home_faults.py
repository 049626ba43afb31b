"""Against a simulated home, for what a real one cannot be made to do on demand."""

import re
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Caller, Refused
from freshcall.cli.demo_home_house import SimulatedHome
from freshcall.conversation.notices import MAX_NOTICES
from freshcall.core.errors import TimedOut
from freshcall.feeds import Feeds
from freshcall.feeds.home import HomeAssistant
from freshcall.feeds.home.mirror import Mirror
from tests.feeds.servers import Relay
from tests.feeds.support import (
    ANN,
    COOL_ROOM,
    ROOM,
    WINDOW,
    Reads,
    act,
    check,
    freshcall,
    refusal,
    until_in_sync,
)
from tests.redis_servers import until


@pytest.fixture
def house(stack):
    house = stack.enter_context(SimulatedHome())
    house.set(WINDOW, "off")
    house.set(ROOM, "cool", temperature=22, min_temp=16, max_temp=30, hvac_modes=["off", "cool"])
    return house


@pytest.fixture
def home(house):
    def home(url=house.url, entities=("sensor.*",), notify=(), permissions=(), **control):
        settings = {"entities": entities, "notify": notify, "permissions": permissions}
        controls = {"cool_room": COOL_ROOM | {"confirm_timeout": 0.2} | control}
        return HomeAssistant(url=url, token=house.token, controls=controls, **settings)

    return home


@pytest.fixture
def relay(house, stack):
    relay = stack.enter_context(Relay(int(house.url.rpartition(":")[2])))
    relay.url = f"http://127.0.0.1:{relay.port}"
    return relay


def texts(feed, caller=ANN):
    feed.current()
    return [notice.text for notice in feed.take_notices(caller)]


def test_the_drill(tmp_path):
    lines = freshcall("demo", "home", folder=tmp_path).stdout.splitlines()
    assert "simulated home and a scripted model" in lines[0]
    assert [line[-2] for line in lines if "Writes to the device" in line] == ["0", "0", "1", "1"]
    shown = " ".join(" ".join(lines).split())
    first, second, *others = re.split(r"Request \d appends:", shown)[1:]
    assert ("user Cool the room" in first, "user Cool the room" in second, len(others)) == (True, False, 4)
    assert "call check_cool_room {} result" in second
    for part in ("cool_room did not run", "window is now on", "requests caused: 0", "again: replayed"):
        assert part in shown


def test_only_configured_entities_are_visible_and_without_their_tokens(house, home, gateway, running):
    house.set("lock.door", "locked")
    house.set("sensor.camera", "idle", access_token="t", entity_picture="/p?token=t", zoom=[1])
    running(gateway, home())
    asked = {"entities": ["lock.door", "lock.*", "sensor.camera"]}
    shown = gateway.call("home_state", asked, caller=ANN).value
    assert (list(shown["entities"]), shown["missing"]) == (["sensor.camera"], ["lock.door"])
    shown["entities"]["sensor.camera"]["attributes"]["zoom"].append(2)
    again = gateway.call("home_state", asked, caller=ANN).value
    assert again["entities"]["sensor.camera"]["attributes"] == {"zoom": [1]}


def test_control_takes_the_permission_and_this_session_s_receipt(house, home, gateway, running):
    running(gateway, home())
    receipt = check(gateway)
    assert refusal(gateway, receipt, caller=replace(ANN, permissions=())).code == "not_allowed"
    assert refusal(gateway, receipt, caller=replace(ANN, session="two")).code == "receipt_unknown"
    assert refusal(gateway, None).code == "receipt_missing"
    assert house.calls == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"temperature": 17},
        {"temperature": 30.5},
        {"temperature": float("nan")},
        {"temperature": "26"},
        {"temperature": True},
        {"temperature": None},
        {"target_temp_low": 17, "target_temp_high": 20},
        {"temperature": 26, "hvac_mode": "off"},
        {"temperature": 26, "hvac_mode": "dry"},
        {"temperature": 26, "area_id": "house"},
        {"temperature": 26, "entity": "climate.other"},
        {"service": "turn_off"},
        {"service": ["set_temperature"]},
    ],
)
def test_bad_arguments_never_reach_the_home(house, home, gateway, running, arguments):
    running(gateway, home(limits={"temperature": [18, 40], "hvac_mode": ["cool", "dry"]}))
    assert refusal(gateway, check(gateway), **arguments).code == "bad_arguments"
    assert house.calls == []


def test_the_model_is_shown_the_limits_and_may_use_all_within_them(house, home, gateway, running):
    running(gateway, home(limits={"temperature": [18, 28], "target_temp_low": [16, 20], "hvac_mode": "cool"}))
    shown = gateway.toolbox["cool_room"].schema["properties"]
    assert shown["hvac_mode"] == {"type": "string", "enum": ["cool"]}
    assert shown["target_temp_high"] == {"type": "number", "minimum": 18, "maximum": 28}
    done = act(gateway, check(gateway), target_temp_low=16, target_temp_high=28, hvac_mode="cool")
    assert done.confirmation == "reported"


def test_a_receipt_is_for_one_of_a_control_s_entities(house, home, gateway, running):
    house.set("climate.attic", "unavailable")
    house.set("climate.hall", "off")
    running(gateway, home(entity="climate.*"))
    receipt = check(gateway, entity=ROOM)
    assert refusal(gateway, receipt, entity="climate.hall", temperature=26).code == "receipt_mismatched"
    for entity in ("climate.attic", "climate.absent"):
        refused = refusal(gateway, check(gateway, entity=entity), entity=entity, temperature=26)
        assert refused.code == "target_unavailable"
    house.set("climate.hall", "cool")
    assert act(gateway, receipt, entity=ROOM, temperature=26).status == "executed"
    assert len(house.calls) == 1


@pytest.mark.parametrize(
    ("control", "passing", "failing"),
    [
        ({"require": {"sensor": {"air": ["good", "it's `ok`"]}}}, "it's `ok`", "bad"),
        ({"require": "entities.\"sensor.air\".state != 'bad'", "rests_on": "sensor.air"}, "good", "unknown"),
        ({"require": {"sensor.air.label": "fine"}}, "fine", "poor"),
    ],
)
def test_forms_of_require(house, home, gateway, running, control, passing, failing):
    running(gateway, home(**control))
    assert refusal(gateway, check(gateway)).code == "requirement_failed"
    house.set("sensor.air", failing, label=failing)
    assert refusal(gateway, check(gateway)).code == "requirement_failed"
    house.set("sensor.air", passing, label=passing)
    assert act(gateway, check(gateway)).status == "executed"


def test_the_last_attributes_of_an_unavailable_entity_meet_no_requirement(house, home, gateway, running):
    house.set("cover.window", "unavailable", current_position=0)
    running(gateway, home(require={"cover.window.current_position": 0}))
    assert refusal(gateway, check(gateway)).code == "requirement_failed"


def test_confirmation_is_never_more_than_is_known(house, home, gateway, running, monkeypatch):
    house.set("binary_sensor.compressor", "on")
    running(gateway, home(feedback={"entity": "binary_sensor.compressor", "state": "on"}))
    assert act(gateway, check(gateway)).confirmation == "reported"

    house.set(ROOM, assumed_state=True)
    assumed = act(gateway, check(gateway), temperature=25)
    assert (assumed.confirmation, "assumption" in assumed.value["note"]) == ("reported", True)

    monkeypatch.setattr(house, "act", lambda call: {"success": True})
    assert act(gateway, check(gateway), temperature=24).confirmation == "accepted"


def test_a_late_effect_is_waited_for(house, home, gateway, running, monkeypatch):
    def slowly(call):
        threading.Timer(0.1, SimulatedHome.act, [house, call]).start()
        return {"success": True}

    monkeypatch.setattr(house, "act", slowly)
    running(gateway, home(confirm_timeout=30))
    assert act(gateway, check(gateway)).confirmation == "reported"


def test_a_timeout_is_reconciled_against_the_state_and_never_retried(
    house, home, gateway, running, monkeypatch
):
    running(gateway, home(timeout=0.2))
    monkeypatch.setattr(house, "act", lambda call: SimulatedHome.act(house, call) and None)
    assert act(gateway, check(gateway)).confirmation == "reported"

    monkeypatch.setattr(house, "act", house.calls.append)
    receipt = check(gateway)
    with pytest.raises(TimedOut):
        act(gateway, receipt, temperature=20)
    assert refusal(gateway, receipt, temperature=20).code == "outcome_unknown"
    assert len(house.calls) == 2


def test_a_connection_lost_in_mid_call_is_reconciled(house, home, relay, gateway, running, monkeypatch):
    def cutting(call):
        relay.cut()
        SimulatedHome.act(house, call)
        relay.mend()

    monkeypatch.setattr(house, "act", cutting)
    running(gateway, home(relay.url, confirm_timeout=30))
    assert (act(gateway, check(gateway)).confirmation, len(house.calls)) == ("reported", 1)


@pytest.mark.parametrize(
    "event", [{"c": {WINDOW: {"+": {"s": "on", "lc": 1.0}}}}, {"c": [1]}, {"a": {WINDOW: {}}}, {"x": 1}, None]
)
def test_an_old_or_malformed_event_changes_no_state_and_widens(house, home, gateway, running, event):
    feeds, cached = running(gateway, home()), Reads(gateway, "home")
    cached.warm("sensor.other")
    house.announce(event)
    cached.until_miss("sensor.other")
    until_in_sync(feeds)
    assert gateway.call("home_state", caller=ANN).value["entities"][WINDOW]["state"] == "off"


def test_a_mirror_that_lags_the_stamps_gives_no_receipt(house, home, relay, process, running):
    quick, lagging = process(), process()
    running(quick, home())
    running(lagging, home(relay.url))
    relay.flowing.clear()
    house.set(WINDOW, "on")
    check(quick)
    with pytest.raises(Refused, match="cannot be reached"):
        check(lagging)


def test_a_change_that_no_feed_stamped_still_refuses(house, home, relay, process, running, stack):
    """As in the moments between a feed's death and its hold."""
    running(process(), home(relay.url, require={}, rests_on=WINDOW))
    visitor = process()
    stack.callback(Feeds(visitor, [home(require={}, rests_on=WINDOW)]).close)
    receipt = check(visitor)
    relay.flowing.clear()
    house.set(WINDOW, "on")
    house.set(WINDOW, "off")
    assert refusal(visitor, receipt).code == "receipt_outdated"


def test_a_home_that_is_down_at_start_is_waited_for(home, relay, gateway, running):
    relay.cut()
    feeds = running(gateway, home(relay.url))
    with pytest.raises(Refused, match="cannot be reached"):
        check(gateway)
    relay.mend()
    until_in_sync(feeds)
    assert act(gateway, check(gateway)).status == "executed"


def test_notices_go_to_those_with_a_live_receipt_or_a_subscription(house, home, gateway, running):
    house.set("sensor.power", "1")
    running(gateway, feed := home())
    subscriber, bystander = replace(ANN, session="two"), Caller("acme", "bob")
    assert feed.subscribe(subscriber, ["sensor.*", "lock.door"]) == ["sensor.power"]
    assert texts(feed, bystander) == []
    check(gateway)
    house.set(ROOM, current_temperature=27)
    for state in ("on", "off", "on"):
        house.set(WINDOW, state)
    house.set("sensor.power", "2", unit="W")
    feed.current()
    assert [(each.text, each.count) for each in feed.take_notices(ANN)] == [(f"{WINDOW} is now on", 3)]
    assert texts(feed, subscriber) == ["sensor.power is now 2 (unit: W)"]
    assert texts(feed, bystander) == texts(feed) == []
    assert "sensor.power is 2" in [notice.text for notice in feed.resync(subscriber)]


def test_an_expired_receipt_and_one_s_own_action_give_no_notice(house, home, process, running):
    running(gateway := process(), feed := home())
    act(gateway, check(gateway))
    assert texts(feed) == []
    running(gateway := process(), feed := home(receipt_ttl=1e-6))
    check(gateway)
    house.set(WINDOW, "on")
    assert texts(feed) == []


def test_notices_are_bounded_and_need_the_permission(house, home, gateway, running):
    running(gateway, feed := home(notify="sensor.*", permissions="home:control"))
    outsider = Caller("acme", "bob")
    assert texts(feed) == texts(feed, outsider) == []
    for number in range(100):
        house.set(f"sensor.s{number}", "1")
    assert len(texts(feed)) == MAX_NOTICES + 1
    assert texts(feed, outsider) == []


def test_a_change_during_a_disconnect_is_noticed(house, home, relay, gateway, running):
    feeds = running(gateway, feed := home(relay.url))
    check(gateway)
    relay.cut()
    assert "is lost" in until(lambda: feed.take_notices(ANN))[0].text
    house.set(WINDOW, "on")
    relay.mend()
    until_in_sync(feeds)
    assert f"{WINDOW} is now on" in texts(feed)


_attributes = st.dictionaries(st.sampled_from("abc"), st.integers(0, 2))


@given(
    st.lists(st.tuples(st.sampled_from(["x.a", "x.b"]), st.none() | st.tuples(st.text("01"), _attributes)))
)
def test_the_mirror_equals_the_source_after_any_diffs(steps):
    mirror, source = Mirror(lambda entity: True), {}
    for now, (entity, new) in enumerate(steps, 1):
        old = source.pop(entity, None)
        if new is None:
            event = {"r": [entity]}
        elif old is None:
            event = {"a": {entity: {"s": new[0], "a": new[1], "lc": now}}}
        else:
            plus = {"lu": now} if old[0] == new[0] else {"s": new[0], "lc": now}
            plus["a"] = dict(new[1].items() - old[1].items())
            event = {"c": {entity: {"+": plus, "-": {"a": list(old[1].keys() - new[1].keys())}}}}
        source |= {entity: new} if new else {}
        list(mirror.apply(event))
        assert {name: (each.state, each.attributes) for name, each in mirror.states.items()} == source
