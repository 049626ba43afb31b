"""The stamp record: epochs, stamps, the floor and holds."""

from collections.abc import Callable

from freshcall.engine.ports import MOST_STAMPS, Changes, Cursor, Hold, Store
from freshcall.testing.contract.fixtures import (
    ANYWHERE,
    BRIEF,
    LONG,
    PAST_BRIEF,
    Fixtures,
    PassTime,
    cursor_at,
    update,
)


def in_force(changes: Changes) -> dict[str, str]:
    return {hold.id: hold.kind for hold in changes.holds}


class StampsContract(Fixtures):
    def test_everyone_finds_the_same_epoch(self, store: Store, other: Store, start: Cursor) -> None:
        assert start.epoch
        assert other.catch_up(start) == Changes(start.epoch, start.clock, 0, start.clock, [], [])

    def test_a_stamp_takes_the_next_clock_value(self, store: Store, other: Store, start: Cursor) -> None:
        marks, cause, clock = (0, 2**53 + 1, 2**63 - 1), "a feed: “café”\n", start.clock + 1
        for changes in (update(store, start, stamp=marks * 2, cause=cause), other.catch_up(start)):
            assert (changes.epoch, changes.clock, changes.after) == (start.epoch, clock, start.clock)
            assert sorted(changes.stamps) == [(mark, clock, cause) for mark in marks]

    def test_only_the_last_stamp_after_the_cursor_is_news(self, store: Store, start: Cursor) -> None:
        first = cursor_at(update(store, stamp=(1, 2), cause="first"))
        last = cursor_at(update(store, stamp=(2,), cause=""))
        assert sorted(store.catch_up(start).stamps) == [(1, first.clock, "first"), (2, last.clock, "")]
        assert store.catch_up(first).stamps == [(2, last.clock, "")]
        assert store.catch_up(last).stamps == []

    def test_a_cursor_of_another_epoch_gets_no_stamps(self, store: Store) -> None:
        now = update(store, stamp=(1,), holds=(Hold("h", (2,), "", LONG),))
        for clock in (0, now.clock + 100):
            changes = store.catch_up(Cursor("another", clock))
            assert (cursor_at(changes), changes.after, changes.stamps) == (cursor_at(now), now.clock, [])
            assert in_force(changes) == {"h": "timed"}

    def test_a_lost_record_starts_a_new_epoch(self, store: Store, lose_stamps: Callable[[], None]) -> None:
        epochs = set()
        for _ in range(3):
            seen = cursor_at(update(store, stamp=(1,)))
            epochs.add(seen.epoch)
            lose_stamps()
            assert not store.is_at(*seen)
            assert store.catch_up(seen).epoch not in epochs

    def test_a_rewound_record_starts_a_new_epoch(self, store: Store, other: Store, start: Cursor) -> None:
        """A cursor from further on is how a store can tell."""
        changes = store.catch_up(Cursor(start.epoch, start.clock + 1))
        assert changes.epoch != start.epoch
        assert other.catch_up(start).epoch == changes.epoch

    def test_stamps_are_forgotten_only_below_the_floor(self, store: Store, start: Cursor) -> None:
        each = MOST_STAMPS // 20
        for number in range(30):
            update(store, stamp=tuple(range(number * each, (number + 1) * each)))
        changes = store.catch_up(start)
        assert changes.epoch == start.epoch
        assert MOST_STAMPS / 2 <= len(changes.stamps) <= MOST_STAMPS * 1.2
        above_floor = range((changes.floor - start.clock) * each, 30 * each)
        assert {mark for mark, _, _ in changes.stamps} >= set(above_floor)

    def test_one_update_can_stamp_more_than_is_kept(self, store: Store, start: Cursor) -> None:
        marks = tuple(range(MOST_STAMPS + 10))
        changes = update(store, start, stamp=marks)
        assert changes.floor > start.clock or {mark for mark, _, _ in changes.stamps} == set(marks)

    def test_is_at_never_hides_news(
        self, store: Store, other: Store, start: Cursor, pass_time: PassTime
    ) -> None:
        store.catch_up(start)
        assert not store.is_at("another", start.clock)
        held = cursor_at(update(other, holds=(Hold("h", (1,), "", BRIEF),)))
        assert not store.is_at(*start)
        store.catch_up(held)
        pass_time(PAST_BRIEF)
        assert not store.is_at(*held)

    def test_the_first_value_is_agreed(self, store: Store, other: Store) -> None:
        assert store.agree("secret", "first", False) == "first"
        epoch = store.catch_up(ANYWHERE).epoch
        assert other.agree("secret", "second", False) == "first"
        assert store.catch_up(ANYWHERE).epoch == epoch
        assert other.agree("epoch", "its own", False) == "its own"

    def test_replacing_a_setting_starts_a_new_epoch(self, store: Store, other: Store) -> None:
        store.agree("secret", "first", False)
        store.agree("colour", "red", False)
        before = cursor_at(update(store, stamp=(1,)))
        assert other.agree("secret", "second", True) == "second"
        assert not store.is_at(*before)
        assert store.catch_up(before).epoch != before.epoch
        assert [store.agree(name, "new", False) for name in ("secret", "colour")] == ["second", "red"]


class HoldsContract(Fixtures):
    def test_a_hold_is_reported_until_released(self, store: Store, other: Store, start: Cursor) -> None:
        placed = update(store, start, holds=(Hold("h", (1, 2**63 - 1), "refund", LONG),))
        assert (placed.clock, placed.stamps) == (start.clock + 1, [])
        assert other.catch_up(cursor_at(placed)).holds == [
            Hold("h", (1, 2**63 - 1), "refund", LONG, "timed", placed.clock)
        ]
        released = update(other, start, release=("h", "unknown"))
        assert (released.clock, released.stamps, released.holds) == (placed.clock + 1, [], [])
        assert released.released == {"h": placed.clock}
        assert store.catch_up(start).released == {}

    def test_a_renewal_takes_no_clock_value(self, store: Store, pass_time: PassTime) -> None:
        update(store, holds=(Hold("h", (1, 2), "", 0.3),))
        renewed = update(store, holds=(Hold("h", (2, 1), "", LONG),))
        pass_time(0.35)
        later = store.catch_up(cursor_at(renewed))
        assert (later.clock, in_force(later)) == (renewed.clock, {"h": "timed"})
        again = update(store, holds=(Hold("h", (1, 2), "", LONG),))
        assert (again.clock, again.holds[0].placed) == (renewed.clock, renewed.holds[0].placed)

    def test_a_hold_with_other_marks_is_news(self, store: Store) -> None:
        placed = update(store, holds=(Hold("h", (1,), "", LONG),))
        replaced = update(store, holds=(Hold("h", (2,), "", LONG),))
        assert replaced.holds == [Hold("h", (2,), "", LONG, "timed", placed.clock + 1)]

    def test_a_timed_hold_ends_in_a_stamp(self, store: Store, other: Store, pass_time: PassTime) -> None:
        placed = cursor_at(update(store, holds=(Hold("h", (1,), "refund", BRIEF),)))
        pass_time(PAST_BRIEF)
        changes = other.catch_up(placed)
        assert (changes.stamps, changes.holds) == ([(1, placed.clock + 1, "refund")], [])

    def test_a_late_renewal_or_release_shows_the_gap(self, store: Store, pass_time: PassTime) -> None:
        placed = cursor_at(update(store, holds=(Hold("a", (1,), "", BRIEF), Hold("b", (2,), "", BRIEF))))
        pass_time(PAST_BRIEF)
        changes = update(store, placed, holds=(Hold("a", (1,), "", LONG),), release=("b",))
        assert sorted(mark for mark, _, _ in changes.stamps) == [1, 2]
        assert changes.holds[0].placed > placed.clock
        assert changes.released == {}

    def test_a_dormant_hold_stands_once_unrenewed(
        self, store: Store, other: Store, pass_time: PassTime
    ) -> None:
        assert update(store, holds=(Hold("feed", (1,), "", LONG, "dormant"),)).holds == []
        renewed = cursor_at(update(store, holds=(Hold("feed", (1,), "", BRIEF, "dormant"),)))
        pass_time(PAST_BRIEF)
        changes = other.catch_up(renewed)
        assert changes.clock > renewed.clock
        assert in_force(changes) == {"feed": "standing"}
        pass_time(PAST_BRIEF)
        assert in_force(other.catch_up(renewed)) == {"feed": "standing"}

    def test_a_hold_that_turns_dormant_is_stamped(self, store: Store, pass_time: PassTime) -> None:
        placed = cursor_at(update(store, holds=(Hold("feed", (1,), "the feed", BRIEF, "standing"),)))
        pass_time(PAST_BRIEF)
        assert cursor_at(store.catch_up(placed)) == placed
        changes = update(store, placed, holds=(Hold("feed", (2,), "", LONG, "dormant"),))
        assert (changes.stamps, changes.holds) == ([(1, placed.clock + 1, "the feed")], [])

    def test_lasting_holds_stand_in_a_new_epoch(self, store: Store) -> None:
        holds = Hold("live", (1,), "", LONG, "dormant"), Hold("dead", (2,), "", LONG, "standing")
        update(store, holds=(*holds, Hold("write", (3,), "", LONG)))
        store.agree("secret", "new", True)
        assert in_force(store.catch_up(ANYWHERE)) == {"live": "standing", "dead": "standing"}

    def test_a_hold_may_be_large(self, store: Store, pass_time: PassTime) -> None:
        placed = update(store, holds=(Hold("h", tuple(range(10_001)), "", BRIEF),))
        assert len(placed.holds[0].marks) == 10_001
        pass_time(PAST_BRIEF)
        assert len(store.catch_up(cursor_at(placed)).stamps) == 10_001
