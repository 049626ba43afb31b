"""What an outage of Redis costs a read, and how much one stamp record can take."""

import statistics
import time
import timeit
from itertools import islice

from benchmarks.redis import POLICY, new_keys, open_gateway
from benchmarks.timing import print_table
from freshcall.engine.link import Change, Holding
from freshcall.engine.ports import MOST_STAMPS
from tests.redis_servers import PATIENT, Cluster, Sentinels, Server, until

OUTAGE = 2.0


def delays(deployment, victim, fault):
    """Milliseconds of the slowest read during the outage, of the next slowest, and of the median one."""
    with deployment() as running, open_gateway(running.url) as gateway:
        read, keys = gateway.read(**POLICY, name="read")(lambda order_id: 1), new_keys()
        until(lambda: read.call("A1").status == "hit")
        fault(victim(running, f"{{{gateway.name}}}"))
        times, end = [], time.monotonic() + OUTAGE
        while time.monotonic() < end:
            times.append(timeit.timeit(lambda: read(next(keys)), number=1) * 1000)
            time.sleep(0.002)
        return [*sorted(times)[:-3:-1], statistics.median(times)]


def outages():
    def home(running, key):
        return running.primary(key)

    def another(running, key):
        return next(server for server in running.servers[::-1] if server is not running.primary(key))

    def slow_sentinels():
        return Sentinels(down_after=60)

    cases = {
        "one node, killed": (Server, home, Server.kill),
        "one node, paused": (Server, home, Server.pause),
        "Sentinel, primary paused": (slow_sentinels, home, Server.pause),
        "Sentinel, the sentinel in use paused": (
            slow_sentinels,
            lambda each, _: each.sentinels[0],
            Server.pause,
        ),
        "Cluster, node of the stamp record paused": (Cluster, home, Server.pause),
        "Cluster, another node paused": (Cluster, another, Server.pause),
    }
    return [[label, *delays(*case)] for label, case in cases.items()]


def server_cost(server, call, count=1000):
    """The CPU time of Redis's main thread for each call, and so how many one core can take a second."""

    def spent():
        cpu = server.client.info("cpu")
        return cpu["used_cpu_sys_main_thread"] + cpu["used_cpu_user_main_thread"]

    call()
    before = spent()
    for _ in range(count):
        call()
    seconds = (spent() - before) / count
    return [seconds * 1e6, 1 / seconds]


def capacity(server):
    gateway, keys = open_gateway(f"{server.url}?{PATIENT}"), new_keys()
    link = gateway.engine.link
    link.store.is_shared = False  # nobody else follows it, so there is no lease to wait out between writes
    read = gateway.read(**POLICY, name="read")(lambda order_id: "x" * 1000)
    write = gateway.write(changes=POLICY["depends_on"], name="write")(lambda order_id: "x" * 100)

    def memory(*names):
        return sum(
            server.client.memory_usage(f"freshcall:{{{gateway.name}}}:{name}", samples=0) for name in names
        )

    def operate():
        write.using(operation_id=(key := next(keys)))(key)

    calls = {
        "catch-up with no news": lambda: link.store.catch_up(link.view.cursor),
        "miss, 1 KB": lambda: read(next(keys)),
        "operation": operate,
    }
    rows = [[label, *server_cost(server, call)] for label, call in calls.items()]
    ledger_bytes = memory("rows", "labels", "expiries") / 1001
    rows.append(["write", *server_cost(server, lambda: write(next(keys)))])
    rows.append(
        ["invalidate", *server_cost(server, lambda: gateway.invalidate(tenant="acme", tag=f"a:{next(keys)}"))]
    )
    holds = [
        Holding(key, {("tag", key, str(n)) for n in range(10)}, "write", 600) for key in islice(keys, 100)
    ]
    gateway.run(link.commit(Change(holds=holds)))
    rows.append(["catch-up, with 100 writes running", *server_cost(server, calls["catch-up with no news"])])
    rows.append(["operation, with 100 writes running", *server_cost(server, operate, 300)])
    print_table(["one core of Redis", "µs each", "a second"], rows)

    while not link.view.floor:
        gateway.invalidate(tenant="acme", tag=[f"a:{key}" for key in islice(keys, 100)])
    sizes = [
        ["ledger, bytes for an operation with a 100 B result", ledger_bytes],
        [f"stamp record just after trimming from {MOST_STAMPS:,} stamps, MB", memory("head", "stamps") / 1e6],
    ]
    print_table(["memory in Redis", ""], sizes)


def main():
    print_table(["ms a read, in an outage", "slowest", "next slowest", "median"], outages())
    with Server() as server:
        capacity(server)


if __name__ == "__main__":
    main()
