"""Memory over a million keys, `invalidate` against the number of entries, and the time to import."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.shapes import value_of
from benchmarks.timing import hot, print_table
from freshcall import Caller, Gateway, Limits

KEYS = 1_000_000


def fill(folder):
    limits = Limits(disk=4 << 30)  # so that all the entries stay
    gateway = Gateway("bench", f"sqlite:///{folder}/state.db", caller=Caller("acme", "ann"), limits=limits)
    value, process = value_of("records", 300), psutil.Process()
    read = gateway.read(ttl=3600, depends_on="order:{n}", name="read")(lambda n: value)
    read(-1)
    before, peak = process.memory_info().rss, 0
    for n in range(1, KEYS + 1):
        for _ in range(1 + 2 * (n % 3 == 0)):  # every third is used enough to be unpacked
            read(n)
        if n % 1000 == 0:
            peak = max(peak, process.memory_info().rss - before)
        if n in (1000, KEYS):
            purge = hot({"purge": lambda count: [gateway.invalidate(tenant="acme") for _ in range(count)]})
            yield [f"`invalidate` with {n:,} entries", f"{purge['purge'] / 1000:.1f} ms"]
    yield [
        f"growth in memory over {KEYS:,} keys (bound: {limits.memory >> 20} MiB)",
        f"{peak / 2**20:.0f} MiB",
    ]
    gateway.close()


def start_times():
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    samples = {"pass": [], "import freshcall": []}
    for _ in range(21):
        for code, times in samples.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], check=True, env=environment)
            times.append(time.perf_counter() - start)
    bare, ours = (statistics.median(times) for times in samples.values())
    yield ["`import freshcall`", f"{ours * 1000:.0f} ms, {ours / bare:.1f} times a bare interpreter"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        print_table(["", "measured"], [*start_times(), *fill(folder)])


if __name__ == "__main__":
    main()
