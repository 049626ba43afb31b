"""What the contract's tests are given."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from freshcall.engine.ports import Batch, Changes, Cursor, Row, Store, Update

OpenStore = Callable[[], Store]
PassTime = Callable[[float], None]

# No test needs to be quicker than something brief, so a slow machine fails none.
BRIEF, LONG = 0.01, 600.0
PAST_BRIEF = 3 * BRIEF
ANYWHERE = Cursor()


class Fixtures:
    commits_as_one = True
    """False for a store that keeps its ledger apart, and so may stamp for a commit that it then refuses."""

    @pytest.fixture
    def open_store(self) -> OpenStore:
        """Each call opens the same store, as another process would. It is empty when the test begins."""
        raise NotImplementedError("give your subclass a fixture named open_store")

    @pytest.fixture
    def pass_time(self) -> PassTime:
        """For a store on a fake clock, return that clock's `advance`."""
        return time.sleep

    @pytest.fixture
    def lose_stamps(self) -> Callable[[], None]:
        """Destroys the stamp record from outside, as a flush would."""
        pytest.skip("there is no lose_stamps fixture")

    @pytest.fixture
    def break_store(self) -> Callable[[], None]:
        """Makes every part of the store unusable from outside."""
        pytest.skip("there is no break_store fixture")

    @pytest.fixture
    def store(self, open_store: OpenStore) -> Iterator[Store]:
        yield (store := open_store())
        store.close()

    @pytest.fixture
    def other(self, open_store: OpenStore) -> Iterator[Store]:
        yield (store := open_store())
        store.close()

    @pytest.fixture
    def start(self, store: Store) -> Cursor:
        return cursor_at(store.catch_up(ANYWHERE))


def cursor_at(changes: Changes) -> Cursor:
    return Cursor(changes.epoch, changes.clock)


def update(store: Store, cursor: Cursor = ANYWHERE, **fields: Any) -> Changes:
    changes = store.commit(cursor, Update(**fields), None)
    assert changes
    return changes


def write(store: Store, *rows: Row, **fields: Any) -> bool:
    return store.commit(ANYWHERE, None, Batch(rows, **fields)) is not None
