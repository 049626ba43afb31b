"""The default store, under real processes and real faults."""

import multiprocessing
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from freshcall import ConfigError, Gateway, Limits, Refused
from freshcall.stores.sqlite import state
from freshcall.stores.sqlite.database import Database
from tests.faults import eventually
from tests.shop import ANN, Shop


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def start(folder):
    shop = Shop()
    return lambda **settings: shop.on(Gateway("shop", f"sqlite:///{folder}/state.db", caller=ANN, **settings))


def run(script, source, **options):
    script.parent.mkdir(exist_ok=True)
    script.write_text(
        f"from freshcall import *\ngateway = Gateway('shop', caller=Caller('t', 'u'))\n{source}"
    )
    return subprocess.run(
        [sys.executable, script], capture_output=True, text=True, check=True, **options
    ).stdout.split()


def test_a_restart_hits_unless_the_code_changed(tmp_path):
    source = """
RATE = {}
@gateway.read(ttl=600)
def price(): return RATE
result = price.call()
print(result.status, result.value)
"""
    outputs = [run(tmp_path / "app.py", source.format(rate)) for rate in (1, 1, 2)]
    assert outputs == [["miss", "1"], ["hit", "1"], ["miss", "2"]]


def test_unrelated_scripts_with_one_name_share_nothing(tmp_path):
    source = "@gateway.read(ttl=600, version='1')\ndef where(): return __file__\nprint(where())"
    scripts = [tmp_path / name / "app.py" for name in "ab"]
    assert [run(script, source) for script in scripts] == [[str(script)] for script in scripts]


def test_a_worker_killed_in_mid_write_is_not_rerun(tmp_path):
    source = """
import os, sys
from freshcall.engine import records
records.ABANDONED_AFTER = 0.01
@gateway.write()
def withdraw(): print("withdrawn", flush=True); os._exit(0)
try: withdraw.using(operation_id=os.environ["ID"])()
except Refused as refused: print(refused.code)
"""
    outputs = [
        run(tmp_path / "app.py", source, env=os.environ | {"ID": each}) for each in ("op", "op", "new")
    ]
    assert outputs == [["withdrawn"], ["outcome_unknown"], ["outcome_unknown"]]


def test_importing_loads_nothing_heavy():
    code = "import freshcall, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "msgspec" in loaded
    assert not {"asyncio", "mcp", "typer", "rich", "starlette", "pydantic", "redis", "opentelemetry"} & set(
        loaded
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_shares_the_store(start):
    tools = start()
    tools.get_order("A1")

    def child():
        assert tools.get_order.call("A1").status == "hit"
        tools.set_status("A1")

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start(), process.join()
    assert (process.exitcode, tools.get_order.call("A1").reason) == (0, "outdated by set_status")


def test_files_are_private(start, folder):
    tools = start()
    tools.get_order("A1"), tools.set_status("A1")
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}


def test_the_cache_file_and_memory_are_bounded(start, folder):
    gateway = start(limits=Limits(disk=1 << 20, memory=1 << 20)).gateway
    read = gateway.read(ttl=600, name="read")(lambda n: "x" * 5000)
    for n in range(1000):
        read(n)
    assert [read.call(n).status for n in (999, 0)] == ["hit", "miss"]
    assert gateway.stats()["read"]["evict"] > 1000
    gateway.close()
    assert (folder / "state.db-cache").stat().st_size < 1.1 * (1 << 20)


def test_expired_entries_are_swept(start, folder, clock):
    tools = start(clock=clock)
    tools.get_order("A1"), clock.advance("1h")
    with closing(sqlite3.connect(folder / "state.db-cache")) as cache:
        eventually(lambda: cache.execute("SELECT count(*) FROM entries").fetchone() == (0,))


def test_trimming_stamps_voids_what_they_outdated(start, monkeypatch, clock):
    monkeypatch.setattr(state, "MOST_STAMPS", 20)
    monkeypatch.setattr(state, "_TRIM_EVERY", 1)
    here, there = start(clock=clock), start(clock=clock)
    there.get_order("A1"), here.set_status("A1")
    for n in range(30):
        here.gateway.invalidate(tag=f"other:{n}")
    result = there.get_order.call("A1")
    assert (result.value["status"], "forgotten" in result.reason) == ("cancelled", True)


@pytest.mark.parametrize("name", ["state.db", "state.db-cache"])
def test_a_locked_file_fails_no_read(start, folder, name):
    tools = start()
    tools.get_order("A2")
    with closing(sqlite3.connect(folder / name)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert [tools.get_order("A1")["status"] for _ in range(50)] == ["open"] * 50
        assert tools.set_status("A1")
        assert tools.get_order("A1")["status"] == "cancelled"
    eventually(lambda: tools.get_order.call("A1").status == "hit")
    assert start().get_order("A1")["status"] == "cancelled"


def test_a_corrupt_cache_file_is_replaced(start, folder):
    with start().gateway as gateway:
        (
            gateway.call("set_status", {"order_id": "A1"}, operation_id="op"),
            gateway.call("get_order", {"order_id": "A1"}),
        )
    (folder / "state.db-cache").write_bytes(b"garbage" * 999)
    tools = start()
    eventually(lambda: tools.get_order.call("A1").status == "hit")
    assert tools.set_status.using(operation_id="op").call("A1").status == "replayed"


def test_a_corrupt_ledger_is_left_for_a_person_and_fails_no_read(start, folder):
    start().gateway.close()
    (folder / "state.db").write_bytes(garbage := b"garbage" * 999)
    tools = start()
    assert tools.get_order.call("A1").reason == "store down"
    with pytest.raises(Refused, match="not a database"):
        tools.set_status.using(operation_id="op")("A1")
    assert (folder / "state.db").read_bytes() == garbage


def test_a_folder_that_cannot_be_written_fails_no_read(start, folder):
    folder.write_text("a file where the folder should be")
    assert start().get_order.call("A1").status == "bypass"


def test_a_full_disk_fails_no_read(tmp_path):
    source = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
read = gateway.read(ttl=60, name="read")(lambda n: str(n) * 9000)
results = [read.call(n) for n in range(100)]
print(all(r.value == str(n) * 9000 for n, r in enumerate(results)), *sorted({r.status for r in results}))
"""
    assert run(tmp_path / "app.py", source) == ["True", "bypass", "miss"]


@pytest.mark.parametrize("deleted", ["state.db", "*"])
@pytest.mark.parametrize("writer", ["old", "new"])
def test_deleting_the_store_under_a_process_causes_only_misses(start, folder, deleted, writer):
    old = start()
    old.get_order("A1"), time.sleep(0.02), old.get_order("A1")
    for file in folder.glob(deleted):
        file.unlink()
    new = start()
    new.get_order("A1")
    {"old": old, "new": new}[writer].set_status("A1")
    assert old.get_order("A1")["status"] == new.get_order("A1")["status"] == "cancelled"


def test_a_restored_copy_revives_nothing(start, folder):
    tools = start()
    tools.get_order("A1"), tools.gateway.close()
    shutil.copy(folder / "state.db", folder / "backup")
    tools.set_status("A1"), tools.gateway.close()
    shutil.copy(folder / "backup", folder / "state.db")
    tools.get_order("A2")
    assert start().get_order("A1")["status"] == "cancelled"


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 99", "upgrade"), ("PRAGMA application_id = 1", "another program")],
)
def test_a_file_that_is_not_ours_to_use_is_refused(start, folder, statement, message):
    start().gateway.close()
    with closing(sqlite3.connect(folder / "state.db")) as other:
        other.execute(statement)
    with pytest.raises(ConfigError, match=message):
        start()


def test_different_secrets_fail_at_start(start):
    start(secret="one")
    for other in ("two", None):
        with pytest.raises(ConfigError, match="different secret"):
            start(secret=other)


@pytest.mark.parametrize(
    "fetching",
    [
        "URL = os.environ['ORIGIN']\ndef fetch(): return URL",
        "def fetch(): return os.getenv('ORIGIN')",
        "import httpx2\nclient = httpx2.Client(base_url='//' + os.environ['ORIGIN'])\n"
        "def fetch(): return client.base_url.host",
    ],
)
def test_a_setting_from_the_environment_is_in_the_key(tmp_path, fetching):
    source = f"""
import os
@gateway.read(ttl=60)
def read(): return fetch()
{fetching}
print(read.call().status, read())
"""
    seen = [run(tmp_path / "a.py", source, env=os.environ | {"ORIGIN": each}) for each in "xyx"]
    assert seen == [["miss", "x"], ["miss", "y"], ["hit", "x"]]


def test_two_runs_around_different_handles_share_nothing(tmp_path):
    source = """
import io, os
def main(db):
    @gateway.read(ttl=60)
    def read(): return db.getvalue()
    print(read())
main(io.StringIO(os.environ["DB"]))
"""
    assert [run(tmp_path / "a.py", source, env=os.environ | {"DB": each}) for each in "xy"] == [["x"], ["y"]]


def test_typed_results_are_shared_with_a_spawned_process(tmp_path):
    source = """
import multiprocessing, typing, pydantic
T = typing.TypeVar("T")
class Order(pydantic.BaseModel): id: int
class Page(pydantic.BaseModel, typing.Generic[T]): items: list[T]
@gateway.read(ttl=60)
def read() -> Page[Order]: return Page[Order](items=[Order(id=1)])
def work(): read()
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start(), child.join()
    print(read.call().status, type(read()) is Page[Order])
"""
    assert run(tmp_path / "a.py", source) == ["hit", "True"]


def test_a_flipped_bit_in_an_entry_is_a_miss(start, folder):
    (first := start()).get_order("A1"), first.gateway.close()
    with closing(sqlite3.connect(folder / "state.db-cache")) as connection, connection:
        (body,) = connection.execute("SELECT body FROM entries").fetchone()
        connection.execute("UPDATE entries SET body = ?", [body.replace(b"open", b"oper")])
    assert start().get_order("A1")["status"] == "open"


def test_a_schema_that_is_no_longer_text_fails_no_read(start, folder):
    (first := start()).get_order("A1"), first.gateway.close()
    cache = folder / "state.db-cache"
    cache.write_bytes(cache.read_bytes().replace(b"CREATE TABLE", b"CREATE \xff\xfeBLE"))
    assert start().get_order("A1")["status"] == "open"


def test_a_long_queue_for_the_file_is_no_outage(folder):
    database = Database(folder / "state.db", "CREATE TABLE IF NOT EXISTS t (n);", 1)
    with ThreadPoolExecutor(150) as pool:
        turns = [pool.submit(database.run, lambda connection: time.sleep(0.01), 1.0) for _ in range(150)]
    assert [turn.exception() for turn in turns] == [None] * 150
