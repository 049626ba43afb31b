import asyncio
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Gateway, Refused, acting_as
from freshcall.core.errors import StoreDown
from freshcall.testing import MemoryStore
from tests.telemetry.support import HttpError, Origin, counts, python, user

pytestmark = pytest.mark.usefixtures("ann")


def test_counts_add_up_across_processes_and_are_handed_over_once(place):
    first, second = place.gateway(), place.gateway()
    for gateway in (first, second):
        get_order = Origin().read_on(gateway, cost=0.25)
        get_order("A1"), get_order("A1")
        gateway.stats(), gateway.close()
    found = counts(place.gateway())
    assert (found["hit"], found["miss"], found["dollars_saved"]) == (3, 1, 0.75)


def test_applications_on_one_store_count_apart(place):
    Origin().read_on(gateway := place.gateway())("A1")
    assert counts(gateway) == {"miss": 1}
    assert place.gateway(f"{place.name}-other").stats() == {}


def test_ages_and_time_saved(gateway, clock):
    origin = Origin(lambda: clock.advance(0.5) or "open")
    get_order = origin.read_on(gateway, stale_if_error=600)
    get_order("A1")
    for wait in (0, 4.5, 10):
        clock.advance(wait)
        get_order("A1")
    clock.advance(85)
    origin.answer = HttpError(503)
    assert get_order.call("A1").status == "stale"
    assert counts(gateway) == {
        "miss": 1,
        "hit": 3,
        "stale": 1,
        "origin_error:unavailable": 1,
        "seconds_saved": 1.5,
        "age:1": 1,
        "age:5": 1,
        "age:15": 1,
        "age:300": 1,
        "age_seconds": 0.5 + 5 + 15 + 100,
    }


def test_scopes_are_the_named_permissions_alone(gateway):
    get_order = Origin().read_on(gateway, permissions=["orders:read"])
    gateway.observe(scopes=["admin"])
    for caller in (user("ann", "orders:read", "doc:ann"), user("bob", "orders:read", "admin")):
        with acting_as(caller):
            get_order("A1"), get_order("A1")
    for caller in (user("cy", "admin"), user("di", "doc:di")):
        with acting_as(caller), pytest.raises(Refused):
            get_order("A1")
    assert {name: amount for name, amount in counts(gateway).items() if name.startswith("scope:")} == {
        "scope:hit:orders:read": 2,
        "scope:hit:admin": 1,
        "scope:denied:admin": 1,
        "scope:denied:(none)": 1,
    }
    assert (counts(gateway)["hit"], counts(gateway)["denied"]) == (2, 2)


def test_endless_mixes_of_permissions_take_bounded_memory_and_lose_no_hit(gateway):
    scopes = [f"scope-{bit}" for bit in range(11)]
    get_order = Origin().read_on(gateway, share="public")
    gateway.observe(scopes=scopes)
    for number in range(2001):
        held = [scope for bit, scope in enumerate(scopes) if number >> bit & 1]
        with acting_as(user(number, f"doc:{number}", *held)):
            get_order("A1")
    found = counts(gateway)
    assert found["hit"] == 2000
    assert found["scope:hit:(other)"] == 2000 - 256
    assert len(gateway.toolbox["get_order"].tallies.by_permissions) <= 256


def test_threads_lose_no_hit_while_counts_are_handed_over(gateway, ann):
    get_order = Origin().read_on(gateway)
    get_order("A1")

    def hit():
        with acting_as(ann):
            for _ in range(20_000):
                get_order("A1")

    threads = [threading.Thread(target=hit) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        gateway.stats()
    assert counts(gateway)["hit"] == 80_000


@pytest.mark.anyio
async def test_one_event_loop_can_read_them_many_times_at_once(tmp_path):
    with Gateway("shop", f"sqlite:///{tmp_path}/state.db") as gateway:
        Origin().read_on(gateway)("A1")
        engine = gateway.engine
        readings = await asyncio.gather(
            *(gateway.arun(engine.counters.stored(engine.link)) for _ in range(9))
        )
    assert readings == [{"get_order": {"miss": 1}}] * 9


def test_counts_wait_for_a_store_that_is_down(monkeypatch):
    def refuse(amounts):
        raise StoreDown("full")

    with Gateway("shop", store := MemoryStore()) as gateway:
        with monkeypatch.context() as patch:
            patch.setattr(store, "count", refuse)
            Origin().read_on(gateway)("A1")
            with pytest.raises(StoreDown):
                gateway.stats()
        assert counts(gateway) == {"miss": 1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_report_its_parents_counts():
    ran = python(
        "-c",
        """
import os, freshcall
gateway = freshcall.Gateway("shop", caller=freshcall.Caller("acme", "ann"))
get = gateway.read(ttl=60, name="get")(lambda: 1)
get(), get(), get()
if os.fork() == 0:
    get(), gateway.close(), os._exit(0)
os.wait()
print(int(gateway.stats()["get"]["hit"]))
""",
    )
    assert ran.stdout == "3\n", ran.stderr


@given(st.text(st.characters(), min_size=1))
def test_any_tool_name_is_counted_under_a_printable_one(name):
    with Gateway("shop\x1f", "memory://", caller=user("ann")) as gateway:
        gateway.write(name=name + "\x1f")(lambda: None)()
        ((shown, found),) = gateway.stats().items()
    assert shown.isprintable()
    assert found["executed"] == 1
