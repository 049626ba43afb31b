"""What is particular to Redis: logins, settings, lost replies, and who is the primary."""

import asyncio
import select
import shutil
import socket
import subprocess
import threading
import traceback
import uuid
from contextlib import contextmanager, suppress
from urllib.parse import quote

import pytest
from redis.crc import key_slot

from freshcall import Refused
from freshcall.core.errors import ConfigError, StoreDown, WrongStore
from freshcall.engine.ports import Claim, Cursor, Entry
from freshcall.stores.redis import RedisStore
from tests.redis_servers import PATIENT, Cluster, Sentinels, Server, free_port, shared, until
from tests.stores.redis_load import Shop

HEAD = "freshcall:{shop}:head"


@pytest.fixture
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture
def server():
    with Server() as server:
        yield server


def is_shared_through(shop, url):
    first, second, number = shop.gateway(url), shop.gateway(url), uuid.uuid4().int
    return [first.get.call(number).status, second.get.call(number).status] == ["miss", "hit"]


def refusal_at_start(shop, url, **settings):
    with pytest.raises(WrongStore) as raised:
        shop.gateway(f"{url}{'&' if '?' in url else '?'}{PATIENT}", **settings)
    return "".join(traceback.format_exception(raised.value, limit=0))


def refusal_of_an_operation(gateway):
    with pytest.raises(Refused) as raised:
        gateway.change.using(operation_id="op-1")(1)
    return str(raised.value)


def test_passwords(shop):
    with Server(password="hunter2") as server:
        address, password = f"127.0.0.1:{server.port}", "p@ss/w#rd"
        server.client.execute_command("ACL", "SETUSER", "app", "on", f">{password}", "~freshcall:*", "+@all")
        server.client.execute_command("ACL", "SETUSER", "guest", "on", ">hunter3", "~other:*", "+@all")
        assert is_shared_through(shop, f"{server.url}/2?{PATIENT}")
        assert is_shared_through(shop, f"redis://app:{quote(password, safe='')}@{address}?{PATIENT}")
        for login, advice in {
            "": "password",
            ":hunter3@": "password",
            "guest:hunter3@": "permission",
        }.items():
            said = refusal_at_start(shop, f"redis://{login}{address}")
            assert advice in said and "hunter" not in said


def test_the_documented_permissions_are_enough(shop, server):
    rules = "-@all +@scripting +@read +@write -@dangerous +@connection +info +time +cluster|slots"
    server.client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~freshcall:*", *rules.split())
    gateway = shop.gateway(f"redis://app:pw@127.0.0.1:{server.port}/1?{PATIENT}")
    assert gateway.change.using(operation_id="op-1").call(1).reason is None
    assert gateway.get.call(1).status == "miss"
    gateway.invalidate(user="ann", erase=True)
    assert gateway.stats()
    assert not server.client.acl_log()


def test_sentinels_can_have_their_own_password(shop, server):
    watching = f"sentinel monitor main 127.0.0.1 {server.port} 1\n"
    with Server("--sentinel", password="hunter2", config=watching) as sentinel:
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/main"
        assert "sentinel_password" in refusal_at_start(shop, url)
        assert is_shared_through(shop, f"{url}?sentinel_password=hunter2&{PATIENT}")


def test_tls(shop, tmp_path):
    certificate, key, port = tmp_path / "certificate.pem", tmp_path / "key.pem", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run(
        [shutil.which("openssl") or pytest.skip("openssl is not installed"), *request.split()]  # noqa: RUF005
        + ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    files = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    with Server("--tls-port", port, *files) as server:
        mutual = f"ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={key}"
        assert is_shared_through(shop, f"rediss://127.0.0.1:{port}?{mutual}&{PATIENT}")
        assert "ssl_ca_certs" in refusal_at_start(shop, f"rediss://127.0.0.1:{port}")
        assert "the certificate names" in refusal_at_start(shop, f"rediss://localhost:{port}?{mutual}")
        for url, doubt in {
            f"redis://127.0.0.1:{port}?{PATIENT}": "may want TLS",
            f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}&{PATIENT}": "client certificate",
            f"rediss://127.0.0.1:{server.port}": "no TLS on this port",
        }.items():
            with pytest.raises(StoreDown, match=doubt):
                RedisStore(url, "shop").catch_up(Cursor())
    for option in (f"ssl_ca_certs={key}", f"ssl_certfile={certificate}", f"ssl_keyfile={key}"):
        with pytest.raises(ConfigError, match="must be a PEM"):
            RedisStore(f"rediss://127.0.0.1:{port}?{option}", "shop")


def test_a_server_that_hides_a_needed_command_fails_at_start(shop):
    with Server("--rename-command", "TIME", "") as server:
        assert "able to call INFO and TIME" in refusal_at_start(shop, server.url)


def test_a_url_to_the_wrong_kind_of_server_fails_at_start(shop, request):
    node, cluster = shared(request), shared(request, "cluster")
    sentinel = shared(request, "sentinel").sentinels[0]
    for url, advice in {
        sentinel.url: "redis+sentinel://",
        f"redis+sentinel://127.0.0.1:{sentinel.port}/typo": "no primary named 'typo'",
        f"redis+sentinel://127.0.0.1:{node.port}/main": "kind of server",
        f"redis+cluster://127.0.0.1:{node.port}": "leave +cluster out",
        f"{cluster.url}/1": "leave the database number out",
        f"{node.url}/99": "another database number",
    }.items():
        assert advice in refusal_at_start(shop, url)


def test_a_newer_format_is_refused_and_left_alone(shop, server):
    running = shop.gateway(f"{server.url}?{PATIENT}")
    server.client.hset(HEAD, "format", 2)
    before = server.client.hgetall(HEAD)
    assert "format 2, which is newer than 1" in refusal_at_start(shop, server.url)
    assert running.get.call(1).status == "bypass"
    assert "upgrade freshcall" in refusal_of_an_operation(running)
    assert server.client.hgetall(HEAD) == before


def test_applications_share_nothing(request):
    url, name = f"{shared(request, 'cluster').url}?{PATIENT}", uuid.uuid4().hex
    stores = [RedisStore(url, name + ending) for ending in ("", "*", ":k", "}", " é")]
    for number, store in enumerate(stores):
        store.put("k:k", Entry(number, b""), 60, None)
    stores[0].drop("")
    found = [store.look(Cursor(), "k:k", None, None) for store in stores]
    assert [each.entry and each.entry.id for each in found] == [None, 1, 2, 3, 4]
    assert len({each.changes.epoch for each in found}) == 5


def test_entries_spread_over_a_cluster(shop, request):
    cluster, name = shared(request, "cluster"), uuid.uuid4().hex
    hosts = ",".join(f"127.0.0.1:{node.port}" for node in cluster.servers)
    gateway = shop.gateway(f"redis+cluster://{hosts}?{PATIENT}", name)
    for number in range(60):
        gateway.get(number)
    assert all(node.client.keys(f"*{name}*:entry") for node in cluster.servers)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--appendonly", "no"], "set appendonly to yes"),
        (["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"], "may evict the ledger"),
        (["--maxmemory", "1"], "Redis is full"),
    ],
)
def test_operations_are_refused_where_the_ledger_is_unsafe(shop, tmp_path, options, advice):
    with Server(*options) as server:
        url = f"{server.url}?{PATIENT}"
        assert advice in refusal_of_an_operation(shop.gateway(url))
        assert not shop.runs
        assert shop.gateway(url).change.call(1).reason is None
        apart = shop.gateway(url, ledger=f"sqlite:///{tmp_path}/ledger.db")
        assert [apart.change.using(operation_id="op-1")(1) for _ in range(2)] == [2, 2]


def test_a_server_that_is_durable_in_its_own_way_can_say_so():
    with Server("--appendonly", "no", "--maxmemory-policy", "allkeys-lru") as server:  # and has no limit
        assert RedisStore(f"{server.url}?durable=true&{PATIENT}", "shop").weakness() is None


def test_a_full_redis_still_stamps_and_frees_claims(shop, server):
    url = f"{server.url}?{PATIENT}"
    reader, writer = shop.gateway(url), shop.gateway(url)
    reader.get(1)
    server.client.config_set("maxmemory", 1)
    assert writer.change.call(1).reason is None
    assert [(read.value, read.status) for read in map(reader.get.call, [1, 1])] == [(1, "miss"), (1, "hit")]
    assert not server.client.keys("*:claim")


def test_a_restored_snapshot_revives_nothing(shop):
    with Server("--appendonly", "no") as server:
        url = f"{server.url}?{PATIENT}"
        gateway = shop.gateway(url)
        gateway.get(1)
        server.client.save()
        gateway.change(1)
        server.kill()
        server.start()
        assert server.client.keys("*:entry")
        assert [shop.gateway(url).get(1), gateway.get(1)] == [1, 1]


def test_damage_fails_no_read(shop, server):
    url = f"{server.url}?{PATIENT}"
    for damage in (lambda key: server.client.set(key, "x"), lambda key: server.client.rpush(key, "x")):
        shop.gateway(url).get(1)
        [key] = server.client.keys("*:entry")
        server.client.delete(key)
        damage(key)
        assert shop.gateway(url).get.call(1).status == "miss"
    for field in ("in force", "state", "format"):
        server.client.hset(HEAD, field, b"\xc1 damaged")
        assert shop.gateway(url).get.call(1).status == "bypass"


def test_expired_rows_leave_nothing_behind(shop, server):
    gateway = shop.gateway(f"{server.url}?{PATIENT}", retention="1s")
    gateway.change.using(operation_id="op-1")(1)
    assert server.client.exists("freshcall:{shop}:rows", "freshcall:{shop}:labels") == 2
    until(lambda: gateway.engine.link.store.sweep() or not server.client.exists("freshcall:{shop}:rows"))
    assert not server.client.exists("freshcall:{shop}:labels", "freshcall:{shop}:expiries")


def test_a_server_that_is_down_at_start_is_used_once_it_is_up(shop, server):
    server.kill()
    gateway = shop.gateway(server.url)
    assert gateway.get.call(1).status == "bypass"
    server.start()
    until(lambda: gateway.get.call(1).status == "hit")


def test_async_calls_do_not_block_the_loop(shop, server):
    gateway = shop.gateway(f"{server.url}?{PATIENT}")

    async def read_while_paused():
        server.pause()
        read = asyncio.create_task(gateway.acall("get", {"number": 1}))
        await asyncio.sleep(0.05)
        assert not read.done()
        server.resume()
        return await read

    assert asyncio.run(read_while_paused()).status == "miss"


@contextmanager
def losing_one_reply(server, marker):
    """A way to the server that breaks after it has run the first command with the marker in it."""
    armed = [True]

    def relay(client):
        with client, socket.create_connection(("127.0.0.1", server.port)) as upstream, suppress(OSError):
            while data := (source := select.select([client, upstream], [], [])[0][0]).recv(1 << 20):
                (upstream if source is client else client).sendall(data)
                if source is client and marker in data and armed:
                    if (reply := upstream.recv(1 << 20)).startswith(b"-NOSCRIPT"):
                        client.sendall(reply)
                    else:
                        return armed.clear()
        return None

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}?{PATIENT}"
        listener.shutdown(socket.SHUT_RDWR)
    assert not armed


def test_an_admission_whose_reply_is_lost_is_withdrawn(shop, server):
    with losing_one_reply(server, b"running") as url:
        gateway = shop.gateway(url)
        assert "did not run" in refusal_of_an_operation(gateway)
        assert not shop.runs
        until(lambda: gateway.get.call(1).status == "hit")
        assert gateway.change.using(operation_id="op-1").call(1).status == "executed"


def test_an_outcome_whose_reply_is_lost_is_replayed(shop, server):
    with losing_one_reply(server, b"succeeded") as url:
        change = shop.gateway(url).change.using(operation_id="op-1")
        assert "store down" in change.call(1).reason
        assert change.call(1).status == "replayed"
        assert shop.runs.total() == 1


def test_an_operation_can_wait_for_replicas(shop):
    with Sentinels(1, down_after=60, password="hunter2") as sentinels:
        gateway = shop.gateway(f"{sentinels.url}?replicas=1&timeout=1")
        gateway.change.using(operation_id="op-0")(1)
        replica = sentinels.servers[1]
        assert replica.client.hlen("freshcall:{shop}:rows")
        replica.pause()
        assert "only 0 of 1 Redis replicas" in refusal_of_an_operation(gateway)
        assert shop.runs.total() == 1


def test_a_replica_is_never_believed(shop, request):
    replica = shared(request, "sentinel").servers[1]
    assert shop.gateway(f"{replica.url}?{PATIENT}", uuid.uuid4().hex).get.call(1).status == "bypass"


def test_a_replaced_primary_is_left_although_it_still_answers(shop):
    with Sentinels(1, down_after=60) as sentinels:
        url, (old, new, _) = f"{sentinels.url}?{PATIENT}", sentinels.servers
        reader = shop.gateway(url)
        reader.get(1)
        until(lambda: new.client.exists(HEAD))
        until(lambda: sentinels.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", "main"))
        until(lambda: reader.get(1) == 0 and sentinels.primary() is new)
        shop.gateway(url).invalidate(tag="order:1")
        shop.orders[1] = 1
        assert reader.get(1) == 1
        assert old.client.ping()


def test_a_sentinel_that_hangs_is_passed_over(shop, request):
    sentinels = shared(request, "sentinel")
    with Server() as hung:
        hung.pause()
        gateway = shop.gateway(sentinels.url.replace("://", f"://127.0.0.1:{hung.port},"), uuid.uuid4().hex)
        until(lambda: gateway.get.call(1).status == "hit")


def test_a_cluster_is_down_for_reads_until_every_node_is_back():
    """Otherwise it would seem to recover, and then make another read wait."""
    with Cluster(node_timeout=60) as cluster:
        store = RedisStore(cluster.url, "shop")
        away = next(node for node in cluster.servers if node is not cluster.primary(HEAD))
        keys = {cluster.primary(f"{{shop:{key}}}") is away: str(key) for key in range(30)}

        def can_look_at(key):
            with suppress(StoreDown):
                return store.look(Cursor(), key, None, Claim("mine", 1))

        until(lambda: can_look_at(keys[True]))
        away.pause()
        assert not any(map(can_look_at, [keys[True], keys[False], keys[False]]))
        away.resume()
        until(lambda: can_look_at(keys[False]))


def test_an_entry_whose_slot_is_moving_is_only_a_miss():
    with Cluster(node_timeout=60) as cluster:
        store, target = RedisStore(f"{cluster.url}?{PATIENT}", "shop"), cluster.primary(HEAD)
        key = next(key for key in map(str, range(30)) if cluster.primary(f"{{shop:{key}}}") is not target)
        source, slot = cluster.primary(f"{{shop:{key}}}"), key_slot(f"{{shop:{key}}}".encode())
        store.put(key, Entry(1, b""), 60, None)
        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", cluster.name_of(source))
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", cluster.name_of(target))
        assert store.look(Cursor(), key, None, Claim("mine", 60)).entry is None
        source.client.migrate("127.0.0.1", target.port, source.client.keys("*:entry"), 0, 5000)
        assert store.look(Cursor(), key, None, Claim("mine", 60)).entry is None
        store.put(key, Entry(2, b""), 60, "mine")
        for node in (target, source):
            node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", cluster.name_of(target))
        assert until(lambda: store.look(Cursor(), key, None, None).entry).id == 1
