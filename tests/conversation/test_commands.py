"""The example, `freshcall usage` and `freshcall prefix`, as a user runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conversation.home import last_receipt, only
from tests.conversation.provider_replies import Turn

FRESHCALL = Path(sys.executable).with_name("freshcall")
EXAMPLE = Path(__file__).parents[2] / "examples" / "conversation.py"


def run(*command, stdin="", **environment):
    return subprocess.run(command, input=stdin, capture_output=True, text=True, env=os.environ | environment)


@only("anthropic")
def test_the_example_runs_and_usage_reports_on_it(provider, tmp_path):
    cancel = ("cancel_order", lambda body: {"order_id": "A1", "receipt": last_receipt(body)})
    provider.will(Turn(calls=[("get_order", {"order_id": "A1"})]), Turn(calls=[cancel]), "It is cancelled.")
    settings = {"ANTHROPIC_BASE_URL": str(provider.client.base_url), "ANTHROPIC_API_KEY": "test-key"}
    example = run(sys.executable, EXAMPLE, stdin="Cancel A1\n", NO_PROXY="127.0.0.1", **settings)
    assert "It is cancelled." in example.stdout, example.stderr

    shown = run(FRESHCALL, "usage", "--name", "shop-assistant", "--since", "1h").stdout
    assert "Cost per successful task    $0.00" in shown and "1 asked for, 0 refused" in shown
    assert "No usage" in run(FRESHCALL, "usage", "--name", "shop-assistant", "--user", "nobody").stdout
    prices = tmp_path / "prices.toml"
    prices.write_text("[claude-sonnet-4-6]\ncache_read = 0\ncache_write = 0\noutput = 1000")
    report = json.loads(
        run(FRESHCALL, "usage", "--name", "shop-assistant", "--prices", prices, "--json").stdout
    )
    assert report["cost"]["per_successful_task"] == pytest.approx(0.03)


def recording(*times):
    bodies = ({"model": "m", "system": f"It is {time}.\x1b[2J", "messages": []} for time in times)
    return "".join(json.dumps(body) + "\n" for body in bodies)


def test_prefix_passes_without_claiming_a_hit():
    done = run(FRESHCALL, "prefix", "-", "--all", stdin=recording("9:00", "9:00"))
    assert done.returncode == 0
    assert "Line 2 begins with all of line 1" in done.stdout and "not a cache hit" in done.stdout


def test_prefix_fails_with_the_cause_and_the_fix_unless_that_is_allowed():
    done = run(FRESHCALL, "prefix", "-", stdin=recording("9:00", "9:01"))
    assert done.returncode == 1 and "\x1b" not in done.stdout
    assert "A timestamp in the system prompt" in done.stdout and "fix: Take it out" in done.stdout
    allowed = run(
        FRESHCALL, "prefix", "-", "--allow", "timestamp_in_system", "--json", stdin=recording("9:00", "9:01")
    )
    assert allowed.returncode == 0 and json.loads(allowed.stdout)["requests"][1]["matched"] == 9


@pytest.mark.parametrize(
    ("text", "message"), [(recording("9:00") + "{oops\n", "Line 2"), ("\n", "no requests")]
)
def test_prefix_does_not_pass_what_it_cannot_read(text, message):
    done = run(FRESHCALL, "prefix", "-", stdin=text)
    assert done.returncode == 2 and message in done.stdout + done.stderr


def test_prefix_says_whose_messages_it_did_not_compare_and_labels_compare_them():
    bodies = [{"input": f"The window is {state}. Cool the den."} for state in ("open", "closed")]
    done = run(FRESHCALL, "prefix", "-", stdin="\n".join(map(json.dumps, bodies)))
    assert done.returncode == 0 and "messages were not compared: 1." in done.stdout
    labelled = "\n".join(json.dumps({"conversation": "home", "body": body}) for body in bodies)
    assert "1 x message_edited" in run(FRESHCALL, "prefix", "-", stdin=labelled).stdout


def test_prefix_spells_out_a_difference_that_cannot_be_seen():
    shown = run(FRESHCALL, "prefix", "-", stdin=recording("caf\xe9", "cafe\u0301")).stdout
    assert r"caf\xe9" in shown and r"cafe\u0301" in shown
