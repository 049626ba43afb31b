"""Two replicas on a real Redis Cluster, in health and through faults of each part."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest

from tests.redis_servers import Cluster, until
from tests.server.registers import call, journal, value
from tests.server.replicas import Replicas, Traffic, write_here_read_there
from tests.server.serving import bearer, eventually

ANN = bearer()


@pytest.fixture(scope="module")
def cluster():
    with Cluster(node_timeout=60) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def replicas(cluster, tmp_path_factory):
    with Replicas(tmp_path_factory.mktemp("shop"), f"{cluster.url}?timeout=1") as both:
        yield both


@contextmanager
def under_load(replicas, may_lose_records=False):
    with Traffic(replicas) as traffic:
        traffic.wait_for("hit", "executed", "replayed")
        yield traffic
        traffic.wait_for("hit", "executed")
    assert not traffic.faults
    assert may_lose_records or not traffic.run_twice()


@pytest.mark.anyio
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
async def test_a_write_through_one_replica_is_seen_by_the_next_read_through_the_other(replicas):
    tally = await write_here_read_there(replicas, 72)
    assert (tally["saw the write"], tally["was wrong before"]) == (72, 0)
    assert tally["was a hit before"] > 60


def test_redis_is_paused(cluster, replicas):
    with under_load(replicas) as traffic:
        for server in cluster.servers:
            server.pause()
        try:
            traffic.wait_for("bypass", "store_unavailable")
            assert replicas.both[0].http.get("/readyz").json() == {"ready": True, "store": "down"}
        finally:
            for server in cluster.servers:
                server.resume()


def test_redis_is_flushed(cluster, replicas):
    with under_load(replicas, may_lose_records=True):
        for server in cluster.servers:
            server.client.flushall()


def test_redis_is_full(cluster, replicas):
    with under_load(replicas) as traffic:
        for server in cluster.servers:
            server.client.config_set("maxmemory", 1)
        try:
            traffic.wait_for("ledger_unsafe", "miss")
        finally:
            for server in cluster.servers:
                server.client.config_set("maxmemory", 0)


def test_redis_is_killed(cluster, replicas):
    primary = cluster.primary(f"{{{replicas.folder.name}}}")
    primary.client.config_set("appendfsync", "always")
    with under_load(replicas) as traffic:
        primary.kill()
        traffic.wait_for("bypass")
        primary.start()


def test_redis_fails_over(cluster, replicas):
    record = f"{{{replicas.folder.name}}}"
    successor = cluster.add_replica(old := cluster.primary(record))
    with under_load(replicas):
        successor.client.execute_command("CLUSTER", "FAILOVER")
        until(lambda: cluster.primary(record) is successor and old.is_in_sync())


def test_a_replica_is_paused(replicas):
    paused, other = replicas.both
    for _ in range(2):
        call(paused.http, ANN, "get", key="before-the-pause")
    with under_load(replicas):
        paused.process.suspend()
        try:
            call(other.http, ANN, "put", key="before-the-pause", value="during")
        finally:
            paused.process.resume()
        assert value(call(paused.http, ANN, "get", key="before-the-pause")) == "during"


def test_the_upstream_hangs(replicas):
    http = replicas.both[0].http
    call(http, ANN, "order", key="A1")
    replicas.upstream.process.suspend()
    try:
        assert call(http, ANN, "order", key="A1").json()["status"] == "hit"
        hung = call(http, ANN, "hang", key="A1")
        assert (hung.status_code, hung.json()["outcome"]) == (424, "timeout")
    finally:
        replicas.upstream.process.resume()
    assert call(http, ANN, "order", key="B2").json()["status"] == "miss"


def test_a_replica_is_killed_in_the_middle_of_a_write(replicas):
    survivor = replicas.both[1]
    write = {"key": "cut", "value": "cut-short", "seconds": 600}
    with replicas.another() as killed, ThreadPoolExecutor() as pool:
        sent = pool.submit(call, killed.http, ANN, "put", "op-cut", **write)
        eventually(lambda: "cut-short" in journal(replicas.folder))
        killed.process.kill()
        assert isinstance(sent.exception(), httpx2.TransportError)
        with under_load(replicas):
            assert call(survivor.http, ANN, "get", key="cut").json()["status"] != "hit"
        eventually(
            lambda: call(survivor.http, ANN, "put", "op-cut", **write).json()["code"] == "outcome_unknown"
        )
    assert journal(replicas.folder).count("cut-short") == 1
