"""Config files, and the commands that act on a store."""

import csv
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import ConfigError, Gateway, Refused
from freshcall.core.quantities import seconds
from tests.shop import Shop, raising

pytestmark = pytest.mark.usefixtures("ann")

CONFIG = """
name = "shop"
store = "sqlite:///data/state.db"

[tools."get_*"]
kind = "read"
ttl = "${TTL:-1m}"
depends_on = ["order:{order_id}"]

[tools.get_token]
kind = "write"
changes = []
"""


def get_order(order_id, db=None):
    return order_id


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "freshcall.toml").write_text(CONFIG)
    return path


@pytest.fixture
def command(config):
    def run(*arguments, status=0, **environment):
        line = [sys.executable, "-m", "freshcall", *arguments]
        done = subprocess.run(
            line, cwd=config.parent, capture_output=True, text=True, env=os.environ | environment
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


def test_a_function_takes_its_policy_from_the_file(config, monkeypatch):
    monkeypatch.setenv("TTL", "90 seconds")
    config.write_bytes(b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").encode())
    gateway = Gateway.from_config(config)
    read = gateway.add(get_order)
    hit = [read.call("A1") for _ in range(2)][1]
    assert (hit.status, (hit.expires_at - hit.observed_at).seconds) == ("hit", 90)
    assert gateway.add(get_order, name="get_token").call("A1").status == "executed"
    assert (config.parent / "data" / "state.db").exists()


@pytest.mark.parametrize(
    ("fields", "key", "advice"),
    [
        ('kind = "read"\nttll = 3', "ttll", "did you mean 'ttl'"),
        ('kind = "raed"', "kind", "did you mean 'read'"),
        ("ttl = 3", "kind", 'kind = "read"'),
        ('kind = "read"', "ttl", 'ttl = "30s"'),
        ('kind = "read"\nttl = "soon"', "ttl", '"30s"'),
        ('kind = "read"\nttl = -1', "ttl", "not a duration"),
        ('kind = "read"\nttl = "${NOT_SET}"', "ttl", "NOT_SET is not set"),
        ('kind = "write"\nttl = 3', "ttl", "never cached"),
        ('kind = "read"\nttl = 3\ndepends_on = ["o:{orderid}"]', "depends_on", "did you mean 'order_id'"),
        (
            'kind = "read"\nttl = 3\ndepends_on = ["o:{db}"]\ninject = ["db"]',
            "depends_on",
            "left out of the key",
        ),
        (
            'kind = "read"\nttl = 3\ndepends_on = ["c:{caller.user}"]\nshare = "tenant"',
            "depends_on",
            "shared",
        ),
        ('kind = "write"\nchanges = ["o:{order_id"]', "changes", "not a tag"),
        ('kind = "write"\nrequire = "a == b"', "require", "receipt_from"),
        ('kind = "write"\nreceipt_from = "x"\nrequire = "a = = b"', "require", "expression"),
        ('kind = "write"\nclassify = {rejected = "("}', "classify.rejected", "regular expression"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_a_fix(config, fields, key, advice):
    config.write_text(f"[tools.get_order]\n{fields}")
    with pytest.raises(ConfigError) as error:
        Gateway.from_config(config).add(get_order)
    assert str(error.value).startswith(f"{config}: tools.get_order")
    assert f"{key}:" in str(error.value)
    assert advice in str(error.value)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ('name = "shop"'.encode("utf-16"), "UTF-8"),
        (b'store = "C:\\Users\\ann"', "single quotes"),
        (b'store = "postgres://ann:hunter2@db"', "'postgres://' is not a store"),
        (b"a = " + b"[" * 9999, "not valid TOML"),
        (b'[upstreams.a]\ncommand = "python a.py"', "['python', 'a.py']"),
    ],
    ids=range(5),
)
def test_a_bad_file_gets_a_clear_error(config, content, advice):
    config.write_bytes(content)
    with pytest.raises(ConfigError) as error:
        Gateway.from_config(config)
    assert advice in str(error.value)
    assert "hunter2" not in str(error.value)


def test_durations():
    assert list(map(seconds, ["500ms", " 30S", "1h 30m", "1.5 days", "45", 2])) == [
        0.5,
        30,
        5400,
        129600,
        45,
        2,
    ]


@given(st.text("0159.smhde -n") | st.floats() | st.integers() | st.booleans())
def test_any_duration_is_a_sane_number_or_refused(value):
    try:
        assert 0 <= seconds(value) < 1e10
    except ConfigError as error:
        assert "not a duration" in str(error)


def test_invalidate_reaches_a_running_process(config, command):
    read = Gateway.from_config(config).add(get_order)
    read("A1"), read("A2")
    assert command("invalidate", "--tag", "order:A1") == "Outdated tag order:A1.\n"
    assert [read.call(order).status for order in ("A1", "A2")] == ["miss", "hit"]
    assert "needs a user" in command("invalidate", "--erase", status=2)


def test_a_new_secret_loses_entries_and_no_operation(config, command):
    shop = Shop()
    old = shop.on(Gateway.from_config(config))
    old.set_status.using(operation_id="op")("A2"), old.get_order("A1")
    command("invalidate", "--new-secret", FRESHCALL_SECRET="new")
    new = shop.on(Gateway.from_config(config, secret="new"))
    assert new.get_order.call("A1").status == "miss"
    assert new.set_status.using(operation_id="op").call("A2").status == "replayed"
    assert old.get_order.call("A1").reason == "store down"


def test_operations_are_listed_exported_approved_and_settled(config, command):
    gateway = Gateway.from_config(config)
    lost = gateway.write(name="lost")(raising(TimeoutError())).using(operation_id="=cmd|[red]")
    asked = gateway.write(name="asked", approve=True, approve_timeout=0)(lambda n: n).using(operation_id="op")
    with pytest.raises(TimeoutError):
        lost()
    with pytest.raises(Refused):
        asked(1)
    assert "=cmd|[red]" in command("operations", "list", "--state", "unknown")
    assert [row["id"] for row in csv.DictReader(command("operations", "list", "--csv").splitlines())] == [
        "op",
        "'=cmd|[red]",
    ]
    assert json.loads(command("operations", "show", "op", "--json"))["arguments"] == {"n": 1}
    assert "is awaiting, not unknown" in command("operations", "settle", "op", "--as", "failed", status=1)
    command("operations", "approve", "op"), command("operations", "settle", "=cmd|[red]", "--as", "succeeded")
    assert asked(1) == 1
    assert [each["state"] for each in json.loads(command("operations", "list", "--json"))] == [
        "succeeded"
    ] * 2


@pytest.mark.parametrize("words", [["invalidate"], ["operations", "list"]])
def test_a_command_does_not_take_an_unused_store_for_the_real_one(command, words):
    assert "nothing has used the store" in command(*words, status=2)
