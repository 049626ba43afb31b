"""Rows, conditional commits and searches."""

import pytest
from msgspec.structs import replace

from freshcall.engine.ports import Batch, Cursor, Hold, Row, Store, Update
from freshcall.testing.contract.fixtures import BRIEF, LONG, PAST_BRIEF, Fixtures, PassTime, update, write

ROW = Row("op:1", b"body", "r1")


def revisions(store: Store, *keys: str) -> list[str | None]:
    return [row.revision if row else None for row in store.read(keys)]


def found(store: Store, label: str, before: tuple[float, str] | None = None, limit: int = 100) -> list[str]:
    return [row.key for row in store.search(label, before, limit)]


class LedgerContract(Fixtures):
    def test_a_row_comes_back_as_it_was_put(self, store: Store, other: Store) -> None:
        row = Row("op:é {1}", bytes(range(256)), "r1", ("b", "a é"), 1_800_000_000.1234567)
        assert write(store, row, Row("empty", b"", "", lifetime=LONG), durable=True)
        first, missing, empty, again = other.read([row.key, "missing", "empty", row.key])
        assert first and again and empty and missing is None
        assert replace(first, age=0.0) == replace(again, age=0.0) == row
        assert (empty.body, empty.labels) == (b"", ())
        assert empty.lifetime == pytest.approx(LONG)
        assert [replace(each, age=0.0) for each in other.search("a é", None, 5)] == [row]
        assert other.read([]) == []

    def test_age_counts_from_the_last_put(self, store: Store, pass_time: PassTime) -> None:
        write(store, ROW, replace(ROW, key="renewed"))
        pass_time(0.1)
        write(store, replace(ROW, key="renewed", age=LONG))
        old, renewed = store.read([ROW.key, "renewed"])
        assert old and renewed
        assert 0 <= renewed.age < old.age - 0.09 < LONG

    def test_a_row_past_its_lifetime_is_gone(self, store: Store, pass_time: PassTime) -> None:
        brief = replace(ROW, labels=("all",), lifetime=BRIEF)
        write(store, brief, replace(brief, key="kept"), replace(brief, key="longer"))
        write(store, replace(brief, key="kept", lifetime=None), replace(brief, key="longer", lifetime=LONG))
        pass_time(PAST_BRIEF)
        assert revisions(store, ROW.key) == [None]
        assert found(store, "all", limit=2) == ["longer", "kept"]
        assert not write(store, expect={ROW.key: "r1"})
        assert write(store, expect={ROW.key: None})
        store.sweep()
        assert revisions(store, ROW.key, "kept", "longer") == [None, "r1", "r1"]

    def test_a_commit_needs_every_revision_as_expected(self, store: Store) -> None:
        assert not write(store, ROW, expect={ROW.key: "r1"})
        assert write(store, ROW, Row("blank", b"", ""), expect={ROW.key: None})
        for expect in ({ROW.key: None}, {ROW.key: "r0"}, {ROW.key: "r1", "absent": ""}, {"blank": None}):
            assert not write(store, Row("new", b"", "r1"), delete=[ROW.key], expect=expect)
        assert revisions(store, ROW.key, "new") == ["r1", None]
        assert write(store, delete=[ROW.key, "absent"], expect={ROW.key: "r1", "absent": None})
        assert revisions(store, ROW.key) == [None]

    def test_a_refused_commit_leaves_the_stamp_record_alone(self, store: Store, start: Cursor) -> None:
        refused, hold = Batch([ROW], expect={ROW.key: "r0"}), Hold("h", (1,), "", LONG)
        assert store.commit(start, Update(holds=(hold,)), refused) is None
        assert store.catch_up(start).holds == []
        if self.commits_as_one:
            assert store.commit(start, Update((2,)), refused) is None
            assert store.catch_up(start).clock == start.clock

    def test_one_commit_stamps_and_records(self, store: Store, other: Store, start: Cursor) -> None:
        changes = store.commit(start, Update((1,), "refund"), Batch([ROW], expect={ROW.key: None}))
        assert changes and changes.stamps == [(1, start.clock + 1, "refund")]
        assert revisions(other, ROW.key) == ["r1"]

    def test_a_batch_alone_catches_up(self, store: Store, other: Store, start: Cursor) -> None:
        update(other, stamp=(1,))
        for batch in (Batch([ROW]), Batch()):
            changes = store.commit(start, None, batch)
            assert changes and (changes.clock, len(changes.stamps)) == (start.clock + 1, 1)

    def test_a_search_pages_from_the_highest_down(self, store: Store) -> None:
        places = [(at, key) for at in (-2.5, -1e-9, 0.0, 9.0, 10.0, 1.8e9) for key in ("B", "a", "aa", "é")]
        rows = [Row(f"{key}@{at}", b"", "r1", ("all",), at) for at, key in places]
        write(store, *rows, Row("stranger", b"", "r1", ("al", "all2", "ALL"), 5.0))
        listed: list[Row] = []
        while page := store.search("all", (listed[-1].at, listed[-1].key) if listed else None, 5):
            assert len(page) <= 5 and len(listed) < len(rows)
            listed += page
        assert [(row.at, row.key) for row in listed] == sorted(
            ((row.at, row.key) for row in rows), reverse=True
        )
        assert found(store, "all", (-1e-9, ""), 1) == ["é@-2.5"]
        assert found(store, "nothing") == found(store, "all", limit=0) == []

    def test_a_search_follows_changes(self, store: Store) -> None:
        write(store, Row("a", b"", "r1", ("old", "all"), 1.0), Row("b", b"", "r1", ("all",), 2.0))
        write(store, Row("a", b"", "r2", ("new", "all"), 3.0))
        assert [found(store, label) for label in ("old", "new", "all")] == [[], ["a"], ["a", "b"]]
        write(store, delete=["a"])
        assert [found(store, label) for label in ("new", "all")] == [[], ["b"]]

    def test_a_batch_may_be_large(self, store: Store) -> None:
        rows = [Row(f"op:{number}", b"x", "r1", ("all",), number) for number in range(9000)]
        keys = [row.key for row in rows]
        assert write(store, *rows, expect=dict.fromkeys(keys))
        assert all(store.read(keys))
        assert found(store, "all", limit=10_000) == keys[::-1]

    def test_rows_outlast_entries_and_epochs(self, store: Store) -> None:
        write(store, ROW)
        store.agree("secret", "new", True)
        store.drop("")
        store.sweep()
        store.scrub()
        assert revisions(store, ROW.key) == ["r1"]
        assert store.weakness() is None
