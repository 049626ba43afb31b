"""Every store against the contract."""

import shutil
import uuid

import pytest

from freshcall.engine.ports import Cursor
from freshcall.stores.redis import RedisStore
from freshcall.stores.split import SplitStore
from freshcall.stores.sqlite import SqliteStore
from freshcall.testing import MemoryStore
from freshcall.testing.contract import StoreContract
from tests.redis_servers import DEPLOYMENTS, PATIENT, Server, shared


class OnFakeClock(StoreContract):
    @pytest.fixture
    def pass_time(self, clock):
        return clock.advance


class InMemory(OnFakeClock):
    @pytest.fixture
    def memory(self, clock):
        return MemoryStore(clock)

    @pytest.fixture
    def lose_stamps(self, memory):
        return memory.lose_cache

    # Nothing outside the process can reach it.
    test_it_fails_only_with_store_down = test_a_rewound_record_starts_a_new_epoch = None


class TestMemory(InMemory):
    @pytest.fixture
    def open_store(self, memory):
        return lambda: memory


class TestSplit(InMemory):
    commits_as_one = False

    @pytest.fixture
    def open_store(self, memory, clock, tmp_path):
        return lambda: SplitStore(memory, SqliteStore(tmp_path / "ledger.db", clock))


class TestSqlite(OnFakeClock):
    @pytest.fixture
    def folder(self, tmp_path):
        return tmp_path / "store"

    @pytest.fixture
    def open_store(self, folder, clock):
        return lambda: SqliteStore(folder / "state.db", clock)

    @pytest.fixture
    def lose_stamps(self, folder):
        return lambda: shutil.rmtree(folder)

    @pytest.fixture
    def break_store(self, folder):
        def put_a_file_in_its_place():
            shutil.rmtree(folder)
            folder.touch()

        return put_a_file_in_its_place


class TestRedis(StoreContract):
    @pytest.fixture(params=DEPLOYMENTS)
    def deployment(self, request):
        return shared(request, request.param)

    @pytest.fixture
    def name(self):
        return uuid.uuid4().hex

    @pytest.fixture
    def open_store(self, deployment, name):
        return lambda: RedisStore(f"{deployment.url}?{PATIENT}", name)

    @pytest.fixture(params=["head", "stamps"])
    def lose_stamps(self, request, deployment, name):
        """Eviction takes one key at a time."""
        key = f"freshcall:{{{name}}}:{request.param}"
        return lambda: deployment.primary(key).client.delete(key)

    def test_it_fails_only_with_store_down(self):
        with Server() as own:
            store = RedisStore(f"{own.url}?{PATIENT}", "shop")
            store.catch_up(Cursor())
            super().test_it_fails_only_with_store_down(store, Cursor("gone", 1), own.kill)
