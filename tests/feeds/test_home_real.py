"""Against Home Assistant Core itself."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from mcp import StdioServerParameters
from mcp.client.client import Client

from freshcall import Gateway
from freshcall.core.errors import ConfigError, FreshcallError
from freshcall.feeds import feed_statuses
from freshcall.feeds.home import HomeAssistant
from tests.feeds.servers import HomeAssistantCore, Relay
from tests.feeds.support import (
    ANN,
    COOL_ROOM,
    FRESHCALL,
    ROOM,
    WINDOW,
    Reads,
    act,
    check,
    refusal,
    until_in_sync,
)
from tests.redis_servers import free_port, until

SKILL = Path(__file__).parents[2] / "examples/home-skill"
PUMP = {
    "entity": "input_boolean.pump",
    "services": ["turn_on", "turn_off", "explode"],
    "feedback": {"entity": "binary_sensor.flow", "state": {"turn_on": "on", "turn_off": "off"}},
}

pytestmark = pytest.mark.xdist_group("home-assistant")


@pytest.fixture(scope="module")
def started():
    with HomeAssistantCore() as core:
        yield core


@pytest.fixture
def core(started):
    started.reset()
    return started


@pytest.fixture
def follow(core, gateway, running):
    def follow(**settings):
        controls = {"cool_room": COOL_ROOM, "pump": PUMP}
        defaults = {"url": core.url, "token": core.token, "controls": controls}
        return running(gateway, HomeAssistant(**defaults | settings))

    return follow


def set_point(core):
    return core.state(ROOM)["attributes"]["temperature"]


def test_the_window_opens_between_read_and_action(core, gateway, follow):
    follow()
    first = check(gateway)
    core.move_window("on")
    refused = refusal(gateway, first)
    assert refused.code == "receipt_outdated"
    assert refused.current["check_cool_room"]["entities"][WINDOW]["state"] == "on"
    assert refusal(gateway, check(gateway)).code == "requirement_failed"

    core.move_window("off")
    assert refusal(gateway, first).code == "receipt_outdated"
    assert set_point(core) == 22

    second = check(gateway)
    done = act(gateway, second)
    assert (done.status, done.confirmation, set_point(core)) == ("executed", "reported", 26)

    core.call("climate.set_temperature", ROOM, temperature=24)
    assert (act(gateway, second).status, set_point(core)) == ("replayed", 24)


def test_a_drifting_reading_voids_no_receipt_but_a_new_set_point_does(core, gateway, follow):
    follow()
    receipt = check(gateway)
    core.call("input_number.set_value", "input_number.degrees", value=31.5)
    until(lambda: core.state(ROOM)["attributes"]["current_temperature"] == 31.5)
    assert act(gateway, receipt).status == "executed"

    receipt = check(gateway)
    for temperature in (20, 26):
        core.call("climate.set_temperature", ROOM, temperature=temperature)
    assert refusal(gateway, receipt).code == "receipt_outdated"


def test_an_unavailable_sensor_is_not_closed(core, gateway, follow):
    follow()
    receipt = check(gateway)
    core.switch("offline", "on", window="unavailable")
    assert refusal(gateway, receipt).code == "receipt_outdated"
    assert refusal(gateway, check(gateway)).code == "requirement_failed"
    assert set_point(core) == 22


def test_the_entity_s_own_ranges_and_modes_are_checked_and_spend_no_receipt(core, gateway, follow):
    follow()
    receipt = check(gateway)
    assert "from 7 to 35" in str(refusal(gateway, receipt, temperature=99))
    assert "['cool', 'off']" in str(refusal(gateway, receipt, temperature=26, hvac_mode="heat"))
    assert act(gateway, receipt).status == "executed"


def test_a_validation_error_halfway_through_is_not_taken_for_nothing_done(core, gateway, follow):
    follow(controls={"halfway": {"entity": "switch.halfway", "services": "turn_on"}})
    receipt = check(gateway, "halfway")
    for _ in range(2):
        with pytest.raises(FreshcallError, match="may have taken effect in part"):
            gateway.call("halfway", caller=ANN, receipt=receipt)
        assert core.state("input_boolean.safe")["state"] == "on"


def test_a_feedback_sensor_makes_it_physical(core, gateway, follow):
    follow()
    assert refusal(gateway, check(gateway, "pump"), "pump", service="explode").code == "origin_refused"
    stray = {"service": "turn_on", "entity_id": "input_boolean.safe"}
    assert refusal(gateway, check(gateway, "pump"), "pump", **stray).code == "bad_arguments"
    assert act(gateway, check(gateway, "pump"), "pump", service="turn_on").confirmation == "physical"
    assert core.state("input_boolean.safe")["state"] == "off"


def test_what_vanished_during_a_disconnect_is_gone(core, gateway, follow, stack):
    relay = stack.enter_context(Relay(core.port))
    core.http.post("/states/sensor.attic", json={"state": "17"}).raise_for_status()
    feeds = follow(url=f"http://127.0.0.1:{relay.port}", entities=["sensor.*"])
    cached = Reads(gateway, "home", origin=lambda entity: core.state(entity).get("state"))
    cached.warm("sensor.attic")
    assert "sensor.attic" in gateway.call("home_state", caller=ANN).value["entities"]

    relay.cut()
    cached.until_held("sensor.attic")
    core.http.delete("/states/sensor.attic").raise_for_status()
    relay.mend()
    until_in_sync(feeds)
    shown = gateway.call("home_state", caller=ANN).value["entities"]
    assert "sensor.temperature" in shown
    assert "sensor.attic" not in shown
    assert "input_boolean.safe" not in shown
    assert cached("sensor.attic").value is None


def test_a_restart_in_mid_task(core, gateway, follow):
    feeds = follow(controls={"cool_room": COOL_ROOM | {"receipt_ttl": "10m"}})
    receipt = check(gateway)
    core.stop()
    until_in_sync(feeds, False)
    assert refusal(gateway, receipt).code == "receipt_outdated"
    core.start()
    core.reset()
    until_in_sync(feeds)
    assert refusal(gateway, receipt).code == "receipt_outdated"
    assert act(gateway, check(gateway)).confirmation == "reported"


def test_a_bad_token_or_address_fails_at_start_with_the_fix(core, follow):
    with pytest.raises(ConfigError, match="long-lived access token"):
        follow(token="not-a-token")
    with pytest.raises(ConfigError, match="the address at which you open"):
        follow(url=f"{core.url}/lovelace")


@pytest.fixture
def skill(core, tmp_path, monkeypatch):
    """A copy of the example."""
    folder = shutil.copytree(SKILL, tmp_path / "skill")
    monkeypatch.setenv("HA_URL", core.url)
    monkeypatch.setenv("HA_TOKEN", core.token)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return folder


def test_from_the_skill_s_script_with_nothing_else_running(core, skill, stack):
    def home(*words):
        done = subprocess.run([skill / "scripts/home", *words], capture_output=True, text=True, timeout=60)
        return done.returncode, json.loads(done.stdout)

    gateway = stack.enter_context(Gateway.from_config(skill / "freshcall.toml"))
    assert set(home("state")[1]["value"]["entities"]) == {"sensor.temperature", ROOM, WINDOW}
    assert feed_statuses(gateway)[0].runners == 0

    receipt = home("check")[1]["receipt"]
    core.move_window("on")
    core.move_window("off")
    code, answer = home("cool", "26", receipt)
    assert (code, answer["error"]["code"], set_point(core)) == (3, "receipt_outdated", 22)

    receipt = home("check")[1]["receipt"]
    assert [home("cool", "26", receipt)[1]["status"] for _ in range(2)] == ["executed", "replayed"]
    assert set_point(core) == 26
    assert home("off", home("check-off")[1]["receipt"])[1]["value"]["state"] == "off"
    assert feed_statuses(gateway)[0].runners == 1

    (skill / "freshcall.toml").unlink()
    until(lambda: feed_statuses(gateway)[0].runners == 0)


async def the_story_over_mcp(client, core):
    assert {"home_state", "check_cool_room", "cool_room"} <= {
        tool.name for tool in (await client.list_tools()).tools
    }

    async def text_of(tool, **arguments):
        return "\n".join(block.text for block in (await client.call_tool(tool, arguments)).content)

    async def receipt():
        return (await text_of("check_cool_room")).partition("Receipt: ")[2].split()[0]

    first = await receipt()
    core.move_window("on")
    assert "outdated" in await text_of("cool_room", temperature=26, receipt=first)
    assert "binary_sensor.window is now on" in await text_of("home_notices")
    core.move_window("off")
    assert set_point(core) == 22
    assert "Confirmation: reported" in await text_of("cool_room", temperature=26, receipt=await receipt())
    assert set_point(core) == 26


@pytest.mark.anyio
async def test_through_the_proxy(core, skill):
    proxy = StdioServerParameters(
        command=FRESHCALL[0], args=[*FRESHCALL[1:], "proxy"], cwd=skill, env=dict(os.environ)
    )
    async with Client(proxy) as client:
        await the_story_over_mcp(client, core)


@pytest.mark.anyio
async def test_through_the_server(core, skill, stack):
    port = free_port()
    server = stack.enter_context(
        subprocess.Popen([*FRESHCALL, "serve", "--no-auth", "--port", str(port)], cwd=skill)
    )
    stack.callback(server.terminate)

    def is_up():
        assert server.poll() is None
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/", trust_env=False)

    until(is_up)
    async with Client(f"http://127.0.0.1:{port}/mcp") as client:
        await the_story_over_mcp(client, core)
