"""Values come back with their types, and arguments make the right keys."""

import enum
import io
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Gateway, Limits
from freshcall.core.copying import copier_for
from freshcall.core.errors import Unfaithful
from freshcall.core.packing import pack, unpack, unpack_loosely

pytestmark = pytest.mark.usefixtures("ann")
T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    tags: list


@dataclass
class Doubled:
    n: int
    items: list = field(default_factory=list)

    def __post_init__(self):
        self.n *= 2


@dataclass(frozen=True, slots=True)
class Slotted:
    items: list


class Model(pydantic.BaseModel, extra="allow"):
    at: datetime
    link: pydantic.HttpUrl | None = None
    items: list[int] = []
    _note: str = "private"


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Record(msgspec.Struct, frozen=True):
    items: list


class Text(str):
    pass


STORABLE = [
    *(None, 0, "", [], False, 1.0, -0.0, float("inf"), 2**100, b"\0", bytearray(b"x"), (), (1, [2]), 1j),
    *({1, 2}, frozenset("a"), {1: 2, (3, 4): [5]}, OrderedDict(b=1, a=[2]), Counter("aab"), deque([[1]], 3)),
    datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2027, 1, 2, tzinfo=timezone(timedelta(hours=2), "EET")),
    *(datetime(2027, 1, 2), date(2027, 1, 2), time(1, tzinfo=UTC), timedelta(-1, 2, 3)),
    *(Decimal("1.10"), UUID(int=7), Path("a/b"), Colour.RED, Access.READ | Access.WRITE),
    *(Point(1, ["a"]), Doubled(2, [[1]]), Slotted([1]), Record([{"a": 1}]), Page[int](items=[1])),
    Model(at="2027-01-02T03:04:05+01:00", link="https://example.com/a", more={"b": [1]}),
]


@pytest.mark.parametrize("value", STORABLE, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("rows", [1, 8])
def test_a_hit_has_the_value_and_type_of_the_miss(gateway, value, rows):
    read = gateway.read(ttl=9, name="read")(lambda: [value] * rows)
    read()
    for _ in range(4):
        hit = read.call()
        assert (hit.status, type(hit.value[0]), repr(hit.value)) == ("hit", type(value), repr([value] * rows))
        assert hit.value == [value] * rows


def test_a_class_defined_in_a_function_is_not_confused_with_its_namesake():
    def make():
        @dataclass
        class Local:
            n: int

        return Local

    first, second = make(), make()
    assert [type(each) for each in unpack(pack([first(1), second(1)]))] == [first, second]


def test_a_record_whose_class_changed_is_refused_or_read_as_plain_data():
    packed = pack(Doubled(1)).replace(b"Doubled", b"Slotted")
    with pytest.raises(Unfaithful, match="changed"):
        unpack(packed)
    assert unpack_loosely(packed) == {"n": 2, "items": []}


def cyclic():
    loop = []
    loop.append(loop)
    return loop


def exploding():
    value = [0]
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "make",
    [object, io.BytesIO, cyclic, exploding, lambda: Text("a"), lambda: defaultdict(list), lambda: "\ud800"],
)
def test_what_cannot_be_stored_faithfully_runs_uncached(make):
    gateway = Gateway("shop", "memory://", limits=Limits(result_size=10_000))
    read = gateway.read(ttl=9, name="read")(lambda: make())
    results = [read.call(), read.call()]
    assert all(result.status == "bypass" and result.reason.startswith("not storable: ") for result in results)
    assert gateway.stats()["read"]["bypass"] == 2


def test_generators_pass_through(gateway):
    @gateway.read(ttl=9)
    def lines():
        yield from "ab"

    assert [list(lines()), list(lines())] == [["a", "b"]] * 2


leaves = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary()),
    *(st.datetimes(), st.decimals(allow_nan=False), st.uuids(), st.timedeltas()),
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        *(
            st.lists(inner),
            st.lists(inner).map(tuple),
            st.dictionaries(leaves, inner),
            st.sets(st.integers()),
        ),
        inner.map(lambda row: [row] * 7),
        st.lists(st.fixed_dictionaries({"a": inner, "b": leaves}), min_size=6, max_size=7),
        *(st.builds(Slotted, inner), st.builds(Record, inner), st.builds(Point, st.just(1), inner)),
    ),
    max_leaves=20,
)


def mutable_parts(value):
    if isinstance(value, Slotted | Record):
        return [id(value), *mutable_parts(value.items)]
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    own = [id(value)] if isinstance(value, dict | list | set) else []
    return own + [part for child in children for part in mutable_parts(child)]


@given(values)
def test_copies_are_equal_and_share_nothing_mutable(value):
    copy, _ = copier_for(unpack(pack(value)), sys.maxsize)
    first, second = copy(), copy()
    assert first == value
    assert pack(first, canonical=True) == pack(value, canonical=True)
    assert not set(mutable_parts(first)) & set(mutable_parts(second))


@given(values, st.data())
def test_damaged_bytes_give_a_value_or_a_clear_error(value, data):
    packed = bytearray(pack(value))
    packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    try:
        again = unpack(bytes(packed))
    except Unfaithful as error:
        assert str(error)
    else:
        assert not callable(again)


class TestKeys:
    @pytest.fixture
    def status(self, gateway):
        @gateway.read(ttl=9)
        def search(query, /, filters=None, *more, limit=10, **extra):
            return 1

        return lambda *args, **kwargs: search.call(*args, **kwargs).status

    def test_spelling_does_not_matter(self, status):
        assert status("a", {"x": 1, "y": {"p": {1, 9}, "q": 2}}, b=1, c=2) == "miss"
        assert status("a", c=2, b=1, limit=10, filters={"y": {"q": 2, "p": {9, 1}}, "x": 1}) == "hit"

    def test_types_do(self, status):
        distinct = [
            1,
            1.0,
            True,
            "1",
            b"1",
            [1],
            (1,),
            {1},
            Decimal(1),
            Access.READ,
            None,
            "None",
            {1: 1},
            {"1": 1},
        ]
        assert {status(value) for value in distinct} == {"miss"}
        assert {status([value]) for value in distinct[1:]} == {"miss"}
        assert {status(value) for value in distinct} == {"hit"}

    def test_a_keyword_cannot_stand_in_for_a_parameter(self, gateway):
        echo = gateway.read(ttl=9, name="echo")(lambda a, /, *rest, **extra: [a, rest, extra])
        assert echo(1, 2, a=3, rest=4) == [1, (2,), {"a": 3, "rest": 4}]
        assert echo(1, 2, a=5, rest=4) == [1, (2,), {"a": 5, "rest": 4}]

    def test_long_arguments_are_told_apart(self, status):
        assert [status("x" * 9000 + end) for end in "aba"] == ["miss", "miss", "hit"]

    def test_past_the_limits_a_call_runs_uncached(self, status):
        def nested(levels):
            return [nested(levels - 1)] if levels else 0

        assert [status(nested(100)), status(nested(101)), status("x" * (2**20 + 1))] == [
            "miss",
            "bypass",
            "bypass",
        ]

    def test_self_is_never_silently_dropped(self, gateway):
        class Client:
            def __init__(self, token):
                self.token = token

            @gateway.read(ttl=9)
            def whoami(self):
                return self.token

            def plain(self):
                return self.token

        assert [Client("a").whoami(), Client("b").whoami()] == ["a", "b"]
        assert "argument 'self' is a value of type Client" in Client.whoami.call(Client("a")).reason
        assert gateway.read(ttl=9)(Client("a").plain).call().status == "bypass"
        injected = gateway.read(ttl=9, inject="self")(Client("a").plain)
        assert [injected.call().status for _ in range(2)] == ["miss", "hit"]

    def test_functions_from_one_factory_do_not_share(self, gateway):
        def tool_for(client):
            return gateway.read(ttl=9, name="read")(lambda: client.read())

        assert [tool_for(io.StringIO(text))() for text in "ab"] == ["a", "b"]

    def test_ignored_and_injected_arguments_reach_the_origin_but_not_the_key(self, gateway):
        read = gateway.read(ttl=9, name="read", ignore="trace", inject="db")(lambda db, trace: trace)
        assert [read(object(), 1), read(object(), 2)] == [1, 1]

    @pytest.mark.parametrize(
        ("first", "second", "rounded"),
        [
            ("2027-01-02T10:04:59Z", "2027-01-02T10:00:01Z", "2027-01-02T10:00:00Z"),
            (datetime(2027, 1, 2, 10, 4), datetime(2027, 1, 2, 10, 1), datetime(2027, 1, 2, 10)),
            (1_800_000_299, 1_800_000_001, 1_800_000_000),
            (1_800_000_299_000, 1_800_000_001_000, 1_800_000_000_000),
            ("yesterday", "yesterday", "yesterday"),
        ],
    )
    def test_bucket_rounds_what_the_origin_gets(self, gateway, first, second, rounded):
        read = gateway.read(ttl=9, name="read", bucket={"since": "5m"})(lambda since: since)
        assert read(first) == rounded
        assert read.call(second).status == "hit"
