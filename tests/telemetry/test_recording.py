import json
import os
import re
import stat
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Caller, ConfigError, Gateway, Refused, acting_as
from freshcall.gateway.config_file import parse_config
from freshcall.simulate import Log, replay_log
from freshcall.testing import isolated
from tests.telemetry.support import HttpError, Origin, counts, freshcall, user

pytestmark = pytest.mark.usefixtures("ann")


@pytest.fixture
def file(gateway, tmp_path):
    gateway.observe(record=tmp_path / "calls.jsonl")
    return tmp_path / "calls.jsonl"


def lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def test_a_call_is_one_line(gateway, clock, file):
    get_order = Origin(lambda: clock.advance(0.25) or {"id": "A1"}).read_on(gateway)
    get_order("A1"), get_order("A1")
    miss, hit = lines(file)
    assert miss == {
        **{name: miss[name] for name in ("hashed_with", "tenant", "user")},
        "freshcall": 1,
        "time": 1_800_000_000,
        "seconds": 0.25,
        "tool": "get_order",
        "upstream": "python",
        "kind": "read",
        "arguments": {"order_id": "A1"},
        "status": "miss",
        "outcome": "success",
        "result": {"id": "A1"},
    }
    assert hit == miss | {"time": 1_800_000_000.25, "seconds": 0, "status": "hit"}


def test_an_error_is_its_class_and_what_did_not_run_is_left_out(gateway, file):
    with pytest.raises(HttpError):
        Origin(HttpError(404)).read_on(gateway)("A1")
    cancel = gateway.write(name="cancel")(lambda order: order.clear())
    for order in ([1], [1], [2]):
        with suppress(Refused):
            cancel.using(operation_id="op-1")(order)
    failed, written = lines(file)
    assert (failed["error"], failed["outcome"]) == ("HttpError", "rejected")
    assert "example.com" not in file.read_text()
    assert (written["kind"], written["arguments"]) == ("write", {"order": [1]})


def test_tenants_and_users_are_hashed_with_the_secret(tmp_path):
    for secret, name in (("a", "zelda"), ("a", "zelda"), ("a", "link"), ("b", "zelda")):
        with Gateway("shop", "memory://", secret=secret * 32) as gateway, acting_as(Caller("hyrule", name)):
            gateway.observe(record=(file := tmp_path / "calls.jsonl"))
            Origin().read_on(gateway)("A1")
    first, again, other, rekeyed = ((line["tenant"], line["user"]) for line in lines(file))
    assert first == again and first[0] == other[0] and first[1] != other[1]
    assert set(first).isdisjoint(rekeyed)
    assert not re.search("zelda|link|hyrule", file.read_text())


@pytest.mark.parametrize(("tenant", "left"), [("acme", ["acme bob", "other ann"]), (None, ["acme bob"])])
def test_erasing_a_user_blanks_their_lines_and_those_under_another_secret(gateway, file, tenant, left):
    with Gateway("shop", "memory://", secret="earlier" * 5) as earlier:
        earlier.observe(record=file)
        Origin().read_on(earlier)("earlier ann")
    get_order = Origin().read_on(gateway)
    for who in ("acme ann", "acme bob", "other ann", "acme ann"):
        with acting_as(Caller(*who.split())):
            get_order(who)
    gateway.invalidate(user="ann", tenant=tenant, erase=True)
    gateway.observe(record=file)
    get_order("later")
    assert [line["arguments"]["order_id"] for line in lines(file)] == [*left, "later"]
    log = Log([file])
    assert (len(list(log)), log.bad_lines) == (len(left) + 1, [])


@pytest.mark.parametrize(("changed", "hits"), [("{caller.user}", 2), ("{user_id}", 1)])
def test_a_tag_on_the_hashed_user_gives_no_false_wrong_hit(gateway, file, changed, hits):
    cart = []
    get, add = gateway.add(lambda: list(cart), "get"), gateway.add(lambda user_id: cart.append(1), "add")
    get(), get(), add("ann"), get()
    with acting_as(user("bob")):
        gateway.add(lambda user_id: None, "add_nothing")("bob")
    get()
    read = {"kind": "read", "ttl": 60, "depends_on": ["cart:{caller.user}"]}
    config = parse_config({"tools": {"get": read, "add*": {"kind": "write", "changes": [f"cart:{changed}"]}}})
    report = replay_log(Log([file]), config)
    assert (report.hits, report.wrong_hits) == (hits, 0)
    assert any("cart:{caller.user}" in note for note in report.notes) == (hits == 1)


def test_the_rest_of_the_caller_is_hashed(gateway, file):
    get_order = Origin().read_on(gateway)
    for context in ("zelda", "zelda", "zelda!"):
        with acting_as(Caller("acme", "ann", {"doc:zelda"}, session="zelda", context={"key": context})):
            get_order("A1")
    first, second, third = (line["scope"] for line in lines(file))
    assert first == second != third
    assert "zelda" not in file.read_text()


@dataclass
class Customer:
    name: str
    ssn: str | None


def test_what_any_read_redacts_is_cut_from_writes_and_arguments_too(gateway, file):
    update = gateway.write(name="update")(lambda customer: json.dumps({"rows": [vars(customer)]}))
    update(Customer("Ann", None))
    gateway.read(name="get", ttl=60, redact=["ssn"])(lambda: Customer("Ann", "078-05-1120"))()
    assert "078" in update(Customer("Ann", "078-05-1120")) + update(Customer("Ann", "078-05-1121"))
    _, read, first, second = lines(file)
    assert (read["result"], first["result"]) == ({"name": "Ann", "ssn": None}, {"rows": [{"name": "Ann"}]})
    assert first["arguments"]["#"] != second["arguments"]["#"]
    assert "078-05" not in file.read_text()


def test_credentials_handles_and_named_fields_are_cut(gateway, file):
    gateway.observe(redact=["birthday"])

    @gateway.write(inject=["db"])
    def log_in(name, password, db):
        return {"accessToken": "zelda", "headers": {"Set-Cookie": "zelda"}, "birthday": "zelda", "ok": True}

    log_in("ann", "zelda", "postgres://zelda")
    (line,) = lines(file)
    assert (set(line["arguments"]), line["result"]) == ({"name", "#"}, {"headers": {}, "ok": True})


def test_a_cut_argument_that_is_no_json_fails_no_call(gateway, file):
    assert gateway.write(name="log_in")(lambda password: True)("\ud800")
    assert list(lines(file)[0]["arguments"]) == ["#"]


def test_a_sensitive_tool_and_whatever_calls_it_leave_only_hashes(gateway, file):
    get_key = gateway.read(name="get_key", ttl=60, sensitive=True)(lambda name: f"zelda {name}")
    rotate = gateway.write(name="rotate", sensitive=True, changes=[])(lambda name: f"zelda {name}")
    banner = gateway.read(name="banner", ttl=60)(lambda name: get_key(name).upper())
    renew = gateway.write(name="renew", changes=[])(lambda name: rotate(name))
    get_key("zelda"), get_key("zelda"), get_key("link"), banner("zelda"), banner("zelda"), renew("zelda")
    first, again, other, *_ = found = lines(file)
    assert [line["withheld"] for line in found] == [True] * 8
    assert first["result"] == again["result"] != other["result"]
    assert first["arguments"] == again["arguments"] != other["arguments"]
    assert "zelda" not in file.read_text().lower()


class Opaque:
    def __repr__(self):
        return "zelda"


@pytest.mark.parametrize("value", [Opaque(), {"at": Opaque()}, "\ud800 zelda", iter(["zelda"])])
def test_what_cannot_be_looked_into_is_withheld_and_the_call_goes_on(gateway, file, value):
    assert gateway.write(name="echo")(lambda value: value)(value) is value
    (line,) = lines(file)
    assert (line["withheld"], list(line["arguments"])) == (True, ["#"])
    assert "zelda" not in file.read_text()


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc\n "), inner),
)


@given(value=_JSON)
def test_json_values_come_back_as_they_were(tmp_path_factory, value):
    file = tmp_path_factory.mktemp("recording") / "calls.jsonl"
    with Gateway("shop", "memory://", caller=user("ann")) as gateway:
        gateway.observe(record=file)
        gateway.write(name="echo")(lambda value: [value])(value)
    (line,) = lines(file)
    assert (line["arguments"], line["result"]) == ({"value": value}, [value])


def test_the_file_is_private_even_if_it_was_not_or_is_moved_away(gateway, tmp_path):
    (file := tmp_path / "calls.jsonl").touch(0o666)
    gateway.observe(record=file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.rename(tmp_path / "older.jsonl")
    Origin().read_on(gateway)("A1")
    assert (stat.S_IMODE(file.stat().st_mode), len(lines(file))) == (0o600, 1)


def test_recording_stops_at_the_limit_and_says_so_once(gateway, file, caplog):
    gateway.observe(record_limit="1KB")
    get_order = Origin().read_on(gateway)
    assert [get_order(number) for number in range(20)] == ["open"] * 20
    assert 0 < file.stat().st_size <= 1000
    assert counts(gateway)["unrecorded"] == 20 - len(lines(file))
    assert caplog.text.count("record_limit") == 1


def test_a_file_that_cannot_be_written_fails_no_call(gateway, file, caplog):
    file.unlink(), file.mkdir()
    get_order = Origin().read_on(gateway)
    assert get_order("A1") == "open"
    assert "Calls are missing from the recording" in caplog.text
    file.rmdir(), file.write_text('{"freshcall":1,"cut sho')
    get_order("A1")
    assert json.loads(file.read_text().splitlines()[1])["status"] == "hit"


def test_a_users_tests_do_not_write_to_the_recording(gateway, file, monkeypatch):
    monkeypatch.setattr(Gateway, "everyone", {gateway})  # not those that other tests left behind
    get_order = Origin().read_on(gateway)
    with isolated():
        get_order("test")
    get_order("real")
    assert [line["arguments"]["order_id"] for line in lines(file)] == ["real"]


def test_processes_share_a_file_and_simulate_reads_it(tmp_path):
    (tmp_path / "freshcall.toml").write_text(
        '[telemetry]\nrecord = "logs/calls.jsonl"\n[tools.get]\nkind = "read"\nttl = 600\nmode = "shadow"'
    )
    program = """
import os, sys, freshcall
gateway = freshcall.Gateway.from_config(sys.argv[1], caller=freshcall.Caller("acme", os.getpid()))
get = gateway.add(lambda n: "x" * 20_000, "get")
for number in range(100):
    get(number % 10)
"""
    workers = [subprocess.Popen([sys.executable, "-c", program, tmp_path / "freshcall.toml"]) for _ in "abc"]
    assert [worker.wait() for worker in workers] == [0] * 3
    assert len(lines(tmp_path / "logs/calls.jsonl")) == 300
    ran = freshcall("simulate", "logs/calls.jsonl", "--config", "freshcall.toml", "--json", cwd=tmp_path)
    assert [json.loads(ran.stdout)[name] for name in ("calls", "hits", "wrong_hits")] == [300, 270, 0]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("span = true", "telemetry: span: unknown field; did you mean 'spans'"),
        ('spans = "yes"', "telemetry: spans: expected true or false"),
        ("record = true", "telemetry: record: expected a file name"),
        ('record = "."', "not a plain file"),
        ('record = "freshcall.toml"', "holds something other than a recording"),
        ('record = "freshcall.toml/calls.jsonl"', "cannot write to"),
        ('record = "calls.jsonl.gz"', "would not be compressed"),
        ('record_limit = "lots"', "record_limit: 'lots' is not a size"),
    ],
)
def test_a_mistake_in_the_table_stops_the_start(tmp_path, setting, message):
    (path := tmp_path / "freshcall.toml").write_text(f"[telemetry]\n{setting}")
    with pytest.raises(ConfigError, match=message) as raised:
        Gateway.from_config(path)
    assert str(raised.value).startswith(f"{path}: telemetry: ")
    assert os.listdir(tmp_path) == ["freshcall.toml"]
