"""Real servers are killed, paused, flushed, filled and failed over, under load through the library."""

from contextlib import contextmanager

import pytest

from tests.redis_servers import Cluster, Sentinels, Server, until
from tests.stores.redis_load import Load

HEAD = "freshcall:{shop}:head"


@contextmanager
def under_load(deployment, may_lose_records=False):
    with Load(deployment.url) as load, load.fault():
        yield load
    assert not load.errors and not load.wrong
    in_the_fault, others = load.run_twice()
    assert not others and (may_lose_records or not in_the_fault)


@pytest.mark.parametrize("flavor", ["redis", "valkey"])
def test_kill_and_restart(flavor):
    with Server("--appendfsync", "always", flavor=flavor) as server, under_load(server) as load:
        server.kill()
        load.wait_for_bypasses()
        server.start()


def test_pause():
    with Server() as server, under_load(server) as load:
        server.pause()
        load.wait_for_bypasses()
        until(lambda: all(gateway.engine.desk.debts for gateway in load.gateways))
        server.resume()


def test_flush():
    with Server() as server, under_load(server, may_lose_records=True) as load:
        for _ in range(3):
            server.client.flushall()
            server.client.script_flush()
            load.wait_for_a_new_epoch()


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru", "allkeys-random"])
def test_full(policy):
    with Server() as server, under_load(server, may_lose_records=policy.startswith("allkeys")) as load:
        server.client.config_set("maxmemory-policy", policy, "maxmemory", 1)
        changed = load.orders.total()
        until(lambda: load.orders.total() > changed + 60)
        server.client.config_set("maxmemory", 0)


def test_sentinel_failover_after_a_pause():
    """The old primary comes back believing that it still is one."""
    with Sentinels() as sentinels, under_load(sentinels, may_lose_records=True) as load:
        old = sentinels.primary()
        old.pause()
        until(lambda: sentinels.primary() is not old)
        load.wait_for_a_new_epoch()
        old.resume()


def test_sentinel_failover_on_request():
    """The old primary goes on answering."""
    with Sentinels(1, down_after=60) as sentinels, under_load(sentinels, may_lose_records=True) as load:
        old, sentinel = sentinels.primary(), sentinels.sentinels[0].client
        until(lambda: sentinel.execute_command("SENTINEL", "FAILOVER", "main"))
        until(lambda: sentinels.primary() is not old)
        load.wait_for_a_new_epoch()


def test_cluster_failovers():
    with Cluster(node_timeout=1.5) as cluster:
        old = cluster.primary(HEAD)
        new, witness = cluster.add_replica(old), next(each for each in cluster.servers if each is not old)
        with under_load(cluster, may_lose_records=True) as load:
            new.client.execute_command("CLUSTER", "FAILOVER")
            until(lambda: cluster.primary(HEAD, witness) is new and old.is_in_sync())
            load.wait_for_a_new_epoch()
            assert not any(load.run_twice())  # an orderly failover loses nothing
            new.pause()
            until(lambda: cluster.primary(HEAD, witness) is old)
            load.wait_for_a_new_epoch()
            new.resume()


def test_cluster_moves_the_slot_of_the_stamp_record():
    with Cluster() as cluster, under_load(cluster):
        source = cluster.primary(HEAD)
        target = next(each for each in cluster.servers if each is not source)
        slot = source.client.execute_command("CLUSTER", "KEYSLOT", HEAD)
        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", cluster.name_of(source))
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", cluster.name_of(target))
        while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)
        for node in (target, source):
            node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", cluster.name_of(target))
