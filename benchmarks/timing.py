"""Timing contenders side by side: in turns, so that a busy moment of the machine hits them all."""

import gc
import statistics
import time

ROUNDS = 9
SLICE = 0.02


def hot(contenders):
    """Microseconds a call in a tight loop: the median of the rounds. Each contender takes a count."""
    gc.freeze()  # or a full collection of the benchmark's own heap falls to whoever's turn it is
    fastest = {name: min(_seconds(run, 3) for _ in range(3)) / 3 for name, run in contenders.items()}
    counts = {name: max(1, min(int(SLICE / seconds), 20_000)) for name, seconds in fastest.items()}
    samples = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            samples[name].append(_seconds(run, counts[name]) / counts[name])
    return {name: statistics.median(times) * 1e6 for name, times in samples.items()}


def apart(contenders, gap=0.05, rounds=30):
    """Microseconds for one call after a pause, with the lease over and the CPU caches cold."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(gap)
            samples[name].append(_seconds(run, 1))
    return {name: statistics.median(times) * 1e6 for name, times in samples.items()}


def repeated(call, arguments=None):
    """A contender that calls with one argument: the same each time, or each next one of an iterator."""

    def same(count):
        for _ in range(count):
            call("A1")

    def varying(count):
        for _ in range(count):
            call(next(arguments))

    return varying if arguments else same


def _seconds(run, count):
    start = time.perf_counter()
    run(count)
    return time.perf_counter() - start


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(_cell, row)) + " |", flush=True)
    print()


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "-" if value is None else str(value)
