"""Connections that are slow to open, opened in a crowd, or closed behind the store's back."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshcall.core.errors import StoreDown
from freshcall.engine.ports import Cursor
from freshcall.stores.redis import RedisStore, pool
from tests.redis_servers import PATIENT, Server, until
from tests.stores.redis_load import Shop


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.fixture
def before_each_lookup(monkeypatch):
    look_up = socket.getaddrinfo

    def patch(action):
        monkeypatch.setattr(socket, "getaddrinfo", lambda *question: (action(), look_up(*question))[1])

    return patch


def test_a_connection_closed_while_idle_is_no_outage(server):
    with Shop() as shop:
        gateway = shop.gateway(f"{server.url}?{PATIENT}")
        gateway.get(1)
        server.client.client_kill_filter(_type="normal", skipme=True)
        assert gateway.change.using(operation_id="op-1").call(1).reason is None


def test_no_read_waits_for_dns_that_hangs(server, before_each_lookup):
    with Shop() as shop:
        gateway, dns_is_back = shop.gateway(server.url), threading.Event()
        until(lambda: gateway.get.call(1).status == "hit")
        answered = []
        before_each_lookup(lambda: answered.append(dns_is_back.wait(30)))
        gateway.close()
        assert gateway.get.call(2).status == "bypass"
        assert not answered
        dns_is_back.set()
        until(lambda: gateway.get.call(2).status == "hit")


def test_a_slow_first_connection_to_a_server_without_the_scripts_is_no_outage(server, before_each_lookup):
    server.client.script_flush()
    before_each_lookup(lambda: time.sleep(1.1))
    assert RedisStore(f"{server.url}?timeout=1", "shop").catch_up(Cursor()).epoch


def test_a_crowd_opens_a_few_connections_at_a_time(server, before_each_lookup):
    store, all_are_waiting, opening = RedisStore(f"{server.url}?{PATIENT}", "shop"), threading.Event(), []
    store.catch_up(Cursor())
    store.close()
    before_each_lookup(lambda: (opening.append(1), all_are_waiting.wait(30)))
    with ThreadPoolExecutor(40) as threads:
        replies = [threads.submit(store.catch_up, Cursor()) for _ in range(40)]
        until(lambda: all(reply.running() for reply in replies) and len(opening) >= pool._MOST_OPENING)
        assert len(opening) == pool._MOST_OPENING
        all_are_waiting.set()
    assert len({reply.result().epoch for reply in replies}) == 1


def test_nobody_waits_for_a_connection_behind_commands_that_hang(server):
    """Or else a read would wait out one timeout after another."""
    store = RedisStore(f"{server.url}?timeout=100", "shop")
    store.catch_up(Cursor())
    server.client.client_pause(100_000, all=False)
    with ThreadPoolExecutor(40) as threads:
        try:
            threads.map(store.catch_up, [Cursor()] * 40)
            until(lambda: server.client.info("clients")["blocked_clients"] == 40)
        finally:
            server.client.client_unpause()


def test_it_connects_when_no_thread_can_start(server, monkeypatch):
    """As at exit, from Python 3.12 on."""

    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert RedisStore(f"{server.url}?{PATIENT}", "shop").catch_up(Cursor()).epoch
    with Server() as gone:
        gone.kill()
        with pytest.raises(StoreDown, match="refused"):
            RedisStore(f"{gone.url}?{PATIENT}", "shop").catch_up(Cursor())
