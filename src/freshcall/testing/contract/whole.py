"""The store as a whole: against a model, under threads and forks, closed and broken."""

import os
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from typing import Any

import pytest

from freshcall.core.errors import StoreDown
from freshcall.engine.ports import Batch, Claim, Cursor, Entry, Row, Store, Update
from freshcall.testing.contract.fixtures import ANYWHERE, LONG, PAST_BRIEF, Fixtures, PassTime, update, write
from freshcall.testing.contract.model import (
    KEYS,
    LABELS,
    NAMES,
    Model,
    news_in,
    some_batch,
    some_seconds,
    some_update,
)

_THREADS = 8


def _contents(rows: Iterable[Row | None]) -> list[Any]:
    return [row and (row.key, row.body, row.revision, row.labels, row.at) for row in rows]


def _increment(store: Store) -> None:
    while True:
        [row] = store.read(["total"])
        assert row
        new = Row("total", b"", str(int(row.revision) + 1))
        if write(store, new, expect={"total": row.revision}, durable=True):
            return


class WholeContract(Fixtures):
    @pytest.mark.parametrize("seed", range(3))
    def test_it_agrees_with_the_model(
        self, seed: int, store: Store, other: Store, start: Cursor, pass_time: PassTime
    ) -> None:
        random, model = Random(seed), Model(start.clock)
        for _ in range(200):
            cursor = Cursor(start.epoch, random.randint(start.clock, model.clock))
            step = random.choice([self._commit, self._commit, self._use_entry])
            step(random, random.choice([store, other]), model, cursor)
            if model.end_what_is_brief():
                pass_time(PAST_BRIEF)
            reader = random.choice([store, other])
            assert cursor.clock == model.clock or not reader.is_at(*cursor)
            assert news_in(reader.catch_up(cursor)) == model.news(cursor.clock)
            assert _contents(reader.read(KEYS)) == _contents(map(model.rows.get, KEYS))
            before = random.choice([None, (float(random.randint(0, 2)), random.choice(KEYS))])
            search = random.choice(LABELS), before, random.randint(1, 4)
            assert _contents(reader.search(*search)) == _contents(model.search(*search))

    def _commit(self, random: Random, store: Store, model: Model, cursor: Cursor) -> None:
        change = random.choice([None, some_update(random), some_update(random)])
        batch = random.choice([None, some_batch(random, model, self.commits_as_one or not change)])
        changes, released = store.commit(cursor, change, batch), model.commit(change, batch)
        assert (changes and changes.released) == released
        assert not changes or news_in(changes) == model.news(cursor.clock)

    def _use_entry(self, random: Random, store: Store, model: Model, cursor: Cursor) -> None:
        key, seconds = random.choice(KEYS[:2]), some_seconds(random)
        number, token = random.choice([None, 1, 2]), random.choice([None, *NAMES[:2]])
        if random.random() < 0.4:
            entry = Entry(number, random.randbytes(3)) if number else None
            store.put(key, entry, seconds, token)
            model.put(key, entry, seconds, token)
        else:
            claim = Claim(token, seconds) if token else None
            found = store.look(cursor, key, number, claim)
            assert (found.entry, found.rival) == model.look(key, number, claim)

    def test_threads_lose_no_commit(self, store: Store, other: Store, start: Cursor) -> None:
        def work(number: int) -> int:
            mine = (store, other)[number % 2]
            _increment(mine)
            return update(mine, stamp=(number,)).clock

        write(store, Row("total", b"", "0"))
        with ThreadPoolExecutor(_THREADS) as pool:
            clocks = list(pool.map(work, range(80)))
        assert sorted(clocks) == list(range(start.clock + 1, start.clock + 81))
        assert [row and row.revision for row in store.read(["total"])] == ["80"]

    def test_one_thread_gets_the_claim(self, store: Store, other: Store) -> None:
        def rival(number: int) -> str | None:
            return (store, other)[number % 2].look(ANYWHERE, "k", None, Claim(str(number), LONG)).rival

        with ThreadPoolExecutor(_THREADS) as pool:
            rivals = list(pool.map(rival, range(_THREADS)))
        assert rivals.count(None) == 1
        assert set(rivals) == {None, str(rivals.index(None))}

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
    def test_parent_and_child_both_go_on_after_a_fork(self, store: Store) -> None:
        def gets_its_own_replies(key: str) -> bool:
            write(store, Row(key, b"", key))
            return all([row and row.revision for row in store.read([key])] == [key] for _ in range(100))

        assert gets_its_own_replies("before")
        with warnings.catch_warnings(action="ignore"):  # about forking with threads
            child = os.fork()
        if not child:
            with suppress(BaseException):
                os._exit(0 if gets_its_own_replies("child") else 1)
            os._exit(2)
        assert gets_its_own_replies("parent")
        assert os.waitpid(child, 0)[1] == 0
        assert gets_its_own_replies("after")

    def test_counters_add_up(self, store: Store, other: Store) -> None:
        assert store.counts() == {}
        store.count({"shop\x1fcafé\x1fhit": 2**40, "seconds": 1e-7})
        other.count({"shop\x1fcafé\x1fhit": 1, "seconds": 0.25})
        other.count({})
        assert store.counts() == {"shop\x1fcafé\x1fhit": 2**40 + 1, "seconds": pytest.approx(0.2500001, 1e-9)}

    def test_it_opens_again_after_closing(self, store: Store, start: Cursor) -> None:
        write(store, Row("op:1", b"", "r1"))
        store.close()
        store.close()
        assert store.catch_up(start).epoch == start.epoch
        assert all(store.read(["op:1"]))

    def test_it_says_what_kind_it_is(self, store: Store) -> None:
        assert {type(flag) for flag in (store.blocks, store.is_shared, store.is_remote)} == {bool}

    def test_it_fails_only_with_store_down(
        self, store: Store, start: Cursor, break_store: Callable[[], None]
    ) -> None:
        break_store()
        calls: list[Callable[[], object]] = [
            lambda: store.commit(start, Update((1,)), Batch([Row("op:1", b"", "r1")])),
            lambda: store.look(start, "k", None, Claim("mine", LONG)),
            lambda: store.put("k", Entry(1, b""), LONG, "mine"),
            lambda: store.drop(""),
            lambda: store.catch_up(start),
            lambda: store.agree("secret", "value", False),
            lambda: store.read(["op:1"]),
            lambda: store.search("all", None, 1),
            lambda: store.count({"hit": 1}),
            store.counts,
        ]
        for call in calls:
            with pytest.raises(StoreDown):
                call()
        for optional in (store.weakness, store.sweep, store.scrub):
            with suppress(StoreDown):
                optional()
        assert not store.is_at(*start)
        assert store.peek("k") is None
