"""How soon a change at the source ends hits in another process, and what a busy home costs.

The sources are real servers on loopback, but for the load, which comes from the simulated home.
"""

import json
import multiprocessing
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager

import psutil
import psycopg2
import redis
from psycopg2.extras import LogicalReplicationConnection
from websockets.sync.client import connect

from benchmarks.timing import hot, print_table, repeated
from freshcall import Gateway
from freshcall.cli.demo_home_house import SimulatedHome
from freshcall.engine.view import LEASE
from freshcall.feeds import Feeds, feed_statuses
from freshcall.feeds.home import HomeAssistant
from freshcall.gateway.config_file import parse_config
from tests.feeds.servers import HomeAssistantCore, PostgreSQL
from tests.feeds.support import ANN, COOL_ROOM, WINDOW, Reads, check
from tests.redis_servers import SECRET, Server, until

CHANGES = 300
ENTITIES, EVENTS_A_SECOND, SECONDS = 5000, 1000, 30

_processes = multiprocessing.get_context("spawn")


def main():
    with ExitStack() as stack:
        channel, database = stack.enter_context(Server()), stack.enter_context(PostgreSQL())
        core, folder = (
            stack.enter_context(HomeAssistantCore()),
            stack.enter_context(tempfile.TemporaryDirectory()),
        )
        stores = {"SQLite": f"sqlite:///{folder}/state.db", "Redis": stack.enter_context(Server()).url}
        sources = {
            "Redis": redis_source(channel),
            "PostgreSQL": postgres_source(database),
            "Home Assistant": home_source(core),
        }
        print(
            f"Milliseconds from a change, over {CHANGES} changes. The goal for the gap: {2000 * LEASE:g}.\n"
        )
        print_table(
            ["Source", "Store", "Bare subscriber, p50", "No more hits, p50", "Gap, p50", "Gap, p99"],
            [
                [name, store, *delays(url, *source)]
                for name, source in sources.items()
                for store, url in stores.items()
            ],
        )
        print_table(["A current read of one entity", "µs"], reads(core, stores["SQLite"]).items())
        print(f"{ENTITIES:,} entities, {EVENTS_A_SECOND:,} events a second, on SQLite.\n")
        print_table(
            ["After", "Events heard", "RSS, MiB", "CPU, %", "Lag p50, ms", "Disconnects"],
            load(stores["SQLite"]),
        )


def redis_source(server):
    def change():
        server.client.publish("changes", '{"tags": ["source:1"]}')

    return {"kind": "redis", "url": server.url, "channel": "changes"}, "1", change, hear_redis


def postgres_source(server):
    server.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
    server.sql("CREATE PUBLICATION freshcall FOR TABLE t")
    connection = psycopg2.connect(server.url())
    connection.autocommit = True

    def change():
        connection.cursor().execute("UPDATE t SET n = n + 1")

    return (
        {"kind": "postgres", "url": server.url(), "tables": {"t": "source:{id}"}},
        "1",
        change,
        hear_postgres,
    )


def home_source(core):
    def change():
        core.http.post("/states/sensor.bench", json={"state": str(time.time())})

    change()
    table = {"kind": "home-assistant", "url": core.url, "token": core.token, "entities": ["sensor.bench"]}
    return table, "sensor.bench", change, hear_home


def hear_redis(table, heard):
    subscription = redis.Redis.from_url(table["url"], socket_timeout=None).pubsub()
    subscription.subscribe(table["channel"])
    for _ in subscription.listen():
        heard.send(time.monotonic())


def hear_postgres(table, heard):
    cursor = psycopg2.connect(table["url"], connection_factory=LogicalReplicationConnection).cursor()
    cursor.execute("CREATE_REPLICATION_SLOT bare TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT")
    cursor.start_replication("bare", options={"proto_version": "1", "publication_names": "freshcall"})
    heard.send(time.monotonic())
    cursor.consume_stream(lambda message: message.payload[:1] == b"U" and heard.send(time.monotonic()))


def hear_home(table, heard):
    with connect(f"ws{table['url'][4:]}/api/websocket", proxy=None) as socket:
        socket.send(json.dumps({"type": "auth", "access_token": table["token"]}))
        socket.send(json.dumps({"id": 1, "type": "subscribe_entities", "entity_ids": table["entities"]}))
        for message in socket:
            if json.loads(message)["type"] == "event":
                heard.send(time.monotonic())


def run_feeds(config):
    Feeds.from_config(Gateway.from_config(parse_config(config))).start()
    time.sleep(3600)


@contextmanager
def child(function, *arguments):
    process = _processes.Process(target=function, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


@contextmanager
def followed(store, table):
    """A gateway that only reads, and the process that runs its feed."""
    config = {"name": f"bench-{time.time()}", "store": store, "secret": SECRET, "feeds": {"source": table}}
    with Gateway.from_config(parse_config(config)) as gateway, child(run_feeds, config) as process:
        until(lambda: feed_statuses(gateway)[0].in_sync)
        yield gateway, process


def delays(store, table, key, change, hear):
    heard, hearing = _processes.Pipe(duplex=False)
    bare, ours = [], []
    with followed(store, table) as (gateway, _), child(hear, table, hearing):
        heard.recv()
        read = Reads(gateway, "source")
        for _ in range(CHANGES):
            start = time.monotonic() + LEASE * (1 + random.random())  # at any point of the reader's lease
            while not read.is_hit(key) or time.monotonic() < start:
                time.sleep(0.0002)
            start = time.monotonic()
            change()
            while (asked := time.monotonic()) and read.is_hit(key):
                time.sleep(0.0002)
            ours.append((asked - start) * 1000)
            bare.append((heard.recv() - start) * 1000)
    gaps = [end - start for start, end in zip(bare, ours, strict=True)]
    return [*map(statistics.median, (bare, ours, gaps)), statistics.quantiles(gaps, n=100)[98]]


def reads(core, store):
    home = HomeAssistant(url=core.url, token=core.token, controls={"cool_room": COOL_ROOM})
    with Gateway("bench", store, secret=SECRET, caller=ANN) as gateway, Feeds(gateway, [home]):
        return hot(
            {
                "Home Assistant's REST API, kept alive": repeated(lambda _: core.state(WINDOW)),
                "`home_state`": repeated(lambda _: gateway.call("home_state", {"entities": [WINDOW]})),
                "`check_cool_room`: two entities, and a receipt": repeated(lambda _: check(gateway)),
            }
        )


def load(store):
    with SimulatedHome() as house:
        for number in range(ENTITIES):
            house.set(f"sensor.s{number}", "0", unit_of_measurement="W", friendly_name=f"Sensor {number}")
        table = {"kind": "home-assistant", "url": house.url, "token": house.token, "entities": ["*"]}
        with followed(store, table) as (gateway, process):
            usage, start, rows, lags = psutil.Process(process.pid), time.monotonic(), [], []
            usage.cpu_percent()
            for sent in range(1, EVENTS_A_SECOND * SECONDS + 1):
                house.set(f"sensor.s{sent % ENTITIES}", str(sent))
                time.sleep(max(start + sent / EVENTS_A_SECOND - time.monotonic(), 0))
                if sent % EVENTS_A_SECOND == 0:
                    lags.append((status := feed_statuses(gateway)[0]).lag_seconds * 1000)
                if sent % (10 * EVENTS_A_SECOND) == 0:
                    used = usage.memory_info().rss / 2**20, usage.cpu_percent()
                    after = f"{time.monotonic() - start:.0f} s"
                    rows.append(
                        [after, status.changes, *used, statistics.median(lags[-10:]), status.disconnects]
                    )
            return rows


if __name__ == "__main__":
    main()
