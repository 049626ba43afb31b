"""What a durable operation costs, and listing and lookup with a million records. On SQLite."""

import statistics
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime
from itertools import count, cycle
from pathlib import Path
from random import Random

from benchmarks.timing import hot, print_table
from freshcall import Caller, Gateway
from freshcall.core.operation import Operation, State
from freshcall.engine.ports import Batch, Cursor
from freshcall.engine.steps import Ask, Sleep
from freshcall.gateway.decorated import options_from

RECORDS = 1_000_000
WRITES = 200
_BATCH = 5000


def open_shop(folder):
    return Gateway("bench", f"sqlite:///{folder}/state.db", caller=Caller("acme", "ann"))


def counted(flow, totals):
    """The flow, with its commits and sleeps added up. A step that fails ends the benchmark."""
    reply = None
    while True:
        try:
            step = flow.send(reply)
        except StopIteration as finished:
            return finished.value
        totals["commits"] += isinstance(step, Ask) and step.method.__name__ == "commit"
        totals["slept"] += step.seconds if isinstance(step, Sleep) else 0
        reply = yield step


def writes(gateway):
    gateway.read(ttl=60, depends_on="order:{n}", name="get_order")(lambda n: n)
    ids = count()

    def origin(n, seconds):
        time.sleep(seconds)
        return {"refunded": n}

    gateway.write(changes="order:{n}", name="refund")(origin)
    gateway.write(changes="order:{n}", name="cancel", receipt_from="get_order")(origin)

    def row(label, tool, seconds, numbers):
        totals, times = Counter(), []
        for n in numbers:
            receipt = gateway.call("get_order", {"n": n}).receipt if tool == "cancel" else None
            began = time.perf_counter()
            call = gateway.begin(tool, {"n": n, "seconds": seconds}, None, options_from(receipt, f"op-{n}"))
            gateway.run(counted(gateway.engine.perform(call), totals))
            times.append(time.perf_counter() - began)
        milliseconds = statistics.median(times) * 1000
        return [label, totals["commits"] / WRITES, totals["slept"] * 1000 / WRITES, milliseconds]

    for label, tool, seconds in [
        ("operation ID, origin takes 20 ms", "refund", 0.02),
        ("operation ID and receipt, origin takes 20 ms", "cancel", 0.02),
        ("operation ID, origin answers at once", "refund", 0),
    ]:
        numbers = [next(ids) for _ in range(WRITES)]
        yield row(label, tool, seconds, numbers)
    yield row("replay", "refund", 0, numbers)


def fill(gateway, numbers, began):
    """Straight into the store, since a million real writes would take hours. One in 1,000 failed."""
    records, random = gateway.engine.records, Random(numbers.start)
    for first in numbers[::_BATCH]:
        rows = []
        for n in range(first, min(first + _BATCH, numbers.stop)):
            operation = Operation(
                id=f"past-{n}",
                state=State.FAILED if n % 1000 == 0 else State.SUCCEEDED,
                created_at=began + n,
                updated_at=began + n,
                tenant=f"tenant-{n % 10}",
                user=f"user-{n % 100}",
                tool=f"tool-{n % 7}",
                digest=random.randbytes(16).hex(),
                result=random.randbytes(100),
            )
            rows.append(records.row(operation, records.key(operation.tenant, operation.user, operation.id)))
        gateway.engine.link.store.commit(Cursor(), None, Batch(rows))


def queries(gateway, size, began):
    """Milliseconds for each."""
    operations, random = gateway.operations, Random(0)
    ids = cycle([f"past-{random.randrange(size)}" for _ in range(10_000)])
    middle = datetime.fromtimestamp(began + size / 2, UTC)

    def listing(**filters):
        return lambda: list(operations.find(limit=50, **filters))

    asked = {
        "look up one ID": lambda: operations.get(next(ids)),
        "newest 50": listing(),
        "50 from the middle, by time": listing(until=middle),
        "50 of a user": listing(user="user-7"),
        "50 of a tool in a tenant": listing(tool="tool-3", tenant="tenant-4"),
        "up to 50 that failed": listing(state="failed"),
        "all unknown (none)": listing(state="unknown"),
        "a user's unknown (none)": listing(user="user-7", state="unknown"),
        "a user's failed (none)": listing(user="user-7", state="failed"),
        "a tool in a tenant that has no records": listing(tool="tool-3", tenant="new"),
    }
    times = hot({name: lambda n, ask=ask: [ask() for _ in range(n)] for name, ask in asked.items()})
    return {name: microseconds / 1000 for name, microseconds in times.items()}


def main(records=RECORDS):
    header = ["commits", "wait for the lease (ms)", "median time (ms)"]
    with tempfile.TemporaryDirectory() as folder, open_shop(folder) as gateway:
        print_table(["write", *header], list(writes(gateway)))
    with tempfile.TemporaryDirectory() as folder, open_shop(folder) as gateway:
        began = time.time() - records
        fill(gateway, range(1000), began)
        few = queries(gateway, 1000, began)
        fill(gateway, range(1000, records), began)
        many = queries(gateway, records, began)
        rows = [[name, few[name], many[name]] for name in few]
        print_table(["query (ms)", "1,000 records", f"{records:,} records"], rows)
        print(f"{Path(folder, 'state.db').stat().st_size / records:,.0f} bytes a record on disk.\n")
        print_table([f"write, with {records:,} records", *header], list(writes(gateway)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
