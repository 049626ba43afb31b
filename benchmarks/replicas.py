"""Two replicas on a Redis Cluster: is a write through one seen by the very next read through the other?

    python -m benchmarks.replicas [ROUNDS]

Two tenants call through the MCP SDK's client, in both revisions, and through curl. Then Redis is paused, to
see how late that makes a read.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import print_table
from tests.redis_servers import Cluster
from tests.server.registers import call
from tests.server.replicas import Replicas, write_here_read_there
from tests.server.serving import bearer


def milliseconds_to_read(http, key, expected):
    headers, began = bearer(), time.perf_counter()
    response = call(http, headers, "order", key=key)
    elapsed = time.perf_counter() - began
    assert response.json()["status"] == expected, response.text
    return elapsed * 1000


def outage_row(cluster, http):
    misses = [milliseconds_to_read(http, f"up-{number}", "miss") for number in range(200)]
    for server in cluster.servers:
        server.pause()
    first, *rest = [milliseconds_to_read(http, f"down-{number}", "bypass") for number in range(1000)]
    return [statistics.median(misses), first, statistics.median(rest), max(rest)]


def main(rounds=10_000):
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster() as cluster,
        Replicas(Path(folder), cluster.url) as replicas,
    ):
        began = time.perf_counter()
        tally = asyncio.run(write_here_read_there(replicas, rounds))
        counts = [tally[name] for name in ("was a hit before", "was wrong before", "saw the write")]
        header = ["Writes", "The read before was a hit", "It was wrong", "The next read saw the write"]
        row = [f"{count:,}" for count in (rounds, *counts)]
        print_table([*header, "Seconds"], [[*row, time.perf_counter() - began]])
        header = ["A miss, ms", "Redis paused: first read", "Later reads, median", "Slowest"]
        print_table(header, [outage_row(cluster, replicas.both[0].http)])
    if tally["was wrong before"] or tally["saw the write"] != rounds:
        sys.exit("A read was wrong.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
