"""Entries and claims. A store may lose any entry, but has no reason to lose these few."""

from freshcall.engine.ports import Claim, Cursor, Entry, Store
from freshcall.testing.contract.fixtures import ANYWHERE, BRIEF, LONG, PAST_BRIEF, Fixtures, PassTime, update

ENTRY = Entry(7, b"body")
MINE, THEIRS = Claim("mine", LONG), Claim("theirs", LONG)


def look(
    store: Store, key: str = "k", useless: int | None = None, claim: Claim | None = None
) -> tuple[Entry | None, str | None]:
    found = store.look(ANYWHERE, key, useless, claim)
    return found.entry, found.rival


class EntriesContract(Fixtures):
    def test_an_entry_comes_back_as_it_was_put(self, store: Store, other: Store) -> None:
        assert look(store) == (None, None)
        for entry in (Entry(0, b""), Entry(2**63 - 1, bytes(range(256))), Entry(1, b"\r\n" * 1_000_000)):
            assert store.put("k", entry, LONG, None) == 0
            assert look(other) == (entry, None)
        assert look(other, "K") == (None, None)

    def test_an_entry_expires(self, store: Store, pass_time: PassTime) -> None:
        store.put("k", ENTRY, LONG, None)
        store.put("k", ENTRY, BRIEF, None)
        pass_time(PAST_BRIEF)
        assert look(store) == (None, None)

    def test_a_peek_gives_the_latest_entry_or_nothing(
        self, store: Store, other: Store, pass_time: PassTime
    ) -> None:
        assert store.peek("k") is None
        for entry in (ENTRY, Entry(8, b"later")):
            other.put("k", entry, LONG, None)
            assert look(store) == (entry, None)
            assert store.peek("k") in ((entry, None) if store.is_remote else (entry,))
        other.drop("k")
        assert store.peek("k") is None
        store.put("k", ENTRY, BRIEF, None)
        pass_time(PAST_BRIEF)
        assert store.peek("k") is None

    def test_only_the_useless_entry_is_left_out(self, store: Store) -> None:
        store.put("k", Entry(2**62, b""), LONG, None)
        assert look(store, useless=2**62) == (None, None)
        assert look(store, useless=2**62 + 1) == (Entry(2**62, b""), None)

    def test_a_look_catches_up(self, store: Store, other: Store, start: Cursor) -> None:
        update(other, stamp=(5,), cause="cancel")
        assert store.look(start, "k", None, None).changes.stamps == [(5, start.clock + 1, "cancel")]

    def test_the_first_claim_stands(self, store: Store, other: Store) -> None:
        assert look(store, claim=MINE) == (None, None)
        assert look(other, claim=THEIRS) == (None, "mine")
        assert look(other) == (None, "mine")
        assert look(store, claim=MINE) == (None, None)
        assert look(other, "another", claim=THEIRS) == (None, None)

    def test_no_claim_is_taken_or_reported_with_an_entry(self, store: Store) -> None:
        store.put("k", ENTRY, LONG, None)
        assert look(store, claim=MINE) == (ENTRY, None)
        assert look(store, useless=ENTRY.id, claim=THEIRS) == (None, None)
        assert look(store, claim=MINE) == (ENTRY, None)

    def test_a_claim_lasts_as_long_as_its_last_renewal_says(self, store: Store, pass_time: PassTime) -> None:
        look(store, claim=MINE)
        look(store, claim=Claim("mine", BRIEF))
        pass_time(PAST_BRIEF)
        assert look(store, claim=THEIRS) == (None, None)
        assert look(store, claim=MINE) == (None, "theirs")

    def test_a_put_drops_only_its_own_claim(self, store: Store) -> None:
        look(store, claim=MINE)
        store.put("k", ENTRY, LONG, "theirs")
        store.put("k", None, 0, None)
        assert look(store, useless=ENTRY.id) == (None, "mine")
        store.put("k", None, 0, "mine")
        assert look(store, useless=ENTRY.id) == (None, None)
        assert look(store) == (ENTRY, None)

    def test_drop_takes_a_prefix_literally(self, store: Store, other: Store) -> None:
        keys = ["a*", "a*1", "a?", "ab", "a[b]", "a%", "ba*", *[f"many{number}" for number in range(50)]]
        for key in keys:
            store.put(key, ENTRY, LONG, None)
        for prefix in ("a*", "a[b]", "a_", "many"):
            other.drop(prefix)
        assert [key for key in keys if look(store, key)[0]] == ["a?", "ab", "a%", "ba*"]
        other.drop("")
        assert not any(look(store, key)[0] for key in keys)
