"""Functions as people really write them: wrapped, bound, made by factories, and raising odd things."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, replace

import pytest

from freshcall import Caller, ConfigError, Gateway, Refused, ReplayedFailure, acting_as, current_caller
from freshcall.testing import isolated
from tests.shop import ANN, BOB, raising


@dataclass
class Account:
    number: str

    def pay(self, cents):
        return f"{cents} from {self.number}"


class Connection:
    def query(self):
        return id(self)


@pytest.mark.usefixtures("ann")
class TestWhatAFunctionCarries:
    @pytest.mark.parametrize(
        "function",
        [
            functools.partial(lambda db: 1, db=Connection()),
            functools.partial(lambda **options: 1, db=Connection()),
            functools.lru_cache(Connection().query),
            [Connection()].copy,
        ],
    )
    def test_a_handle_is_never_silently_left_out_of_the_key(self, gateway, function):
        assert "not keyable" in gateway.read(ttl=9, name="read")(function).call().reason

    def test_a_write_on_another_object_is_no_replay(self, gateway):
        first, second = (gateway.write()(Account(number).pay) for number in "12")
        first.using(operation_id="op")(5)
        with pytest.raises(Refused, match="other arguments"):
            second.using(operation_id="op")(5)

    def test_nor_is_one_that_a_factory_made_for_another_account(self, gateway):
        def charger(account):
            return gateway.write(name="charge")(lambda cents: account).using(operation_id="op")

        assert [charger("A").call(5).status for _ in range(2)] == ["executed", "replayed"]
        with pytest.raises(Refused, match="other arguments"):
            charger("B")(5)

    def test_a_read_that_is_made_for_each_request_hits_while_its_handle_is_the_same(self):
        gateway = Gateway("shop")

        def reader(db):
            return gateway.read(ttl=9, name="read")(lambda: db.query())

        first, second = Connection(), Connection()
        statuses = [reader(db).call().status for db in (first, first, second, second)]
        assert statuses == ["miss", "hit", "miss", "hit"]

    def test_a_write_with_a_handle_can_be_undone_by_one_without(self, gateway):
        gateway.write(name="refund")(lambda cents: -cents)
        gateway.write(name="refund_on", inject="db")(lambda db, cents: -cents)
        pay = gateway.write(name="pay", inject="db", undo="refund")(lambda db, cents: cents)
        assert gateway.operations.undo(pay.call(Connection(), 5).operation_id).value == -5
        with pytest.raises(ConfigError, match="needs the handle 'db'"):
            gateway.write(name="pay_on", inject="db", undo="refund_on")(lambda db, cents: cents)

    def test_a_handle_among_the_arguments_does_not_hide_a_retry(self, gateway):
        pay = gateway.write(name="pay")(lambda db, cents: raising(TimeoutError())())
        with pytest.raises(TimeoutError):
            pay(Connection(), 5)
        with pytest.raises(Refused, match="unknown"):
            pay(Connection(), 5)
        with pytest.raises(TimeoutError):
            pay(Connection(), 6)

    def test_call_and_using_on_a_method_need_the_object(self, gateway):
        class Shop:
            @gateway.write(inject="self")
            def refund(self, order_id="A0"):
                return order_id

        shop = Shop()
        assert shop.refund("A1") == shop.refund.call(shop, "A1").value == "A1"
        for wrong in (shop.refund.call, shop.refund.using(operation_id="op")):
            with pytest.raises(TypeError, match="take the object first"):
                wrong("A1")

    def test_a_decorator_beneath_may_fill_in_an_optional_argument(self, gateway):
        def with_db(function):
            return functools.wraps(function)(lambda *a, **named: function(*a, **{"db": "main"} | named))

        @gateway.read(ttl=9)
        @with_db
        def read(key, db=None):
            return key, db

        assert [read(1), read(2, db=None)] == [(1, "main"), (2, None)]
        assert gateway.call("read", {"key": 3}).value == (3, "main")

    def test_a_plain_wrapper_around_an_async_function_is_refused(self, gateway):
        async def pay(): ...

        with pytest.raises(ConfigError, match="beneath"):
            gateway.write()(functools.wraps(pay)(lambda: pay()))


class TestOneNameForTwo:
    def test_namesakes_from_two_places_are_refused(self, gateway):
        class Billing:
            def get(self): ...

        class Crm:
            def get(self): ...

        gateway.read(ttl=9)(Billing().get)
        with pytest.raises(ConfigError, match=r"Billing\.get has this name"):
            gateway.read(ttl=9)(Crm().get)
        assert gateway.read(ttl=9, name="crm_get")(Crm().get)

    def test_two_lambdas_are_two_tools(self, gateway, ann):
        pay = gateway.write()(lambda cents: cents)
        refund = gateway.write()(lambda cents: -cents)
        pay.using(operation_id="op")(5)
        with pytest.raises(Refused, match="another tool"):
            refund.using(operation_id="op")(5)

    @pytest.mark.parametrize("order", [1, -1])
    def test_a_factory_cannot_make_a_write_read_through_another_users_handle(self, gateway, order):
        def tools_for(notes):
            def get_notes():
                return notes

            def clear_notes():
                notes.clear()

            declarations = [gateway.read(ttl=9), gateway.write(receipt_from="get_notes")]
            for declare, function in list(zip(declarations, [get_notes, clear_notes], strict=True))[::order]:
                declare(function)

        tools_for(["ann's"])
        with pytest.raises(ConfigError, match="made again"):
            tools_for(["bob's"])


@dataclass(frozen=True)
class Frozen(TimeoutError):
    code: int


class Empty(Exception):
    def __len__(self):
        return 0


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.usefixtures("ann")
@pytest.mark.parametrize(
    "error", [Frozen(1), Empty(), Unprintable(), StopIteration(), OSError("\udcff")], ids=type
)
def test_any_exception_reaches_its_caller_and_goes_on_record(gateway, error):
    read = gateway.read(ttl=9, name="read")(raising(error))
    write = gateway.write(name="write")(raising(error)).using(operation_id="op")
    for tool in (read, read, write):
        with pytest.raises(type(error)):
            tool()
    with pytest.raises((ReplayedFailure, Refused)):
        write()
    assert gateway.operations.get("op").detail.startswith(type(error).__name__)


class TestWhoIsCalling:
    def test_authorize_runs_as_the_caller_on_hits_too(self):
        seen = []
        gateway = Gateway("shop", "memory://", authorize=lambda *_: not seen.append(current_caller()))
        gateway.read(ttl=9, name="read")(lambda: 1)
        with acting_as(ANN):
            assert [gateway.call("read", caller=BOB).status for _ in range(2)] == ["miss", "hit"]
        assert seen == [BOB, BOB]

    def test_acting_as_is_no_decorator(self):
        with pytest.raises(TypeError, match="inside the function"):
            acting_as(ANN)(asyncio.sleep)

    def test_a_thread_of_one_users_tool_does_not_become_the_default_caller(self):
        gateway = Gateway("shop", "memory://", caller=ANN)
        whose = gateway.read(ttl=9, name="whose")(lambda: current_caller().user)
        with ThreadPoolExecutor() as pool:
            page = gateway.read(ttl=9, name="page")(lambda: pool.submit(whose).result())
            assert page() == "ann"
            with acting_as(BOB), pytest.raises(Refused, match="copy_context"):
                page()
        assert whose() == "ann"

    def test_nor_does_one_that_makes_that_users_first_call(self):
        whose = Gateway("shop", "memory://", caller=ANN).read(ttl=9, name="whose")(current_caller)
        with ThreadPoolExecutor() as pool, acting_as(BOB), pytest.raises(Refused, match="several users"):
            pool.submit(whose).result()

    def test_a_user_in_a_context_variable_is_not_taken_for_the_default_caller(self):
        gateway, user = Gateway("shop", "memory://", caller=Caller("local", "me")), ContextVar("user")
        notes = gateway.read(ttl=9, name="notes")(lambda: f"{user.get()}'s notes")
        for name in ("ann", "bob"):
            user.set(name)
            assert notes() == f"{name}'s notes"
        with acting_as(BOB):
            assert [notes.call().status for _ in range(2)] == ["miss", "hit"]

    @pytest.mark.parametrize("first", [BOB, None])
    def test_what_a_shared_read_makes_of_a_refusal_is_not_shared(self, gateway, first):
        prices = gateway.read(ttl=9, name="prices", permissions="prices")(lambda: "12.00")

        @gateway.read(ttl=9, share="public")
        def page():
            try:
                return prices()
            except Refused:
                return "sign in"

        assert gateway.call("page", caller=first).value == "sign in"
        assert gateway.call("page", caller=replace(ANN, permissions="prices")).value == "12.00"


def test_a_gateway_made_in_isolation_does_not_keep_the_stopped_clock():
    with isolated() as clock:
        gateway = Gateway("shop")
    assert gateway.engine.link.clock is not clock
