"""Runs the simulation over many seeds, or tells the story of one."""

import argparse
import sys
import time
from collections import Counter

from tests.simulation.setting import KINDS
from tests.simulation.world import Broken, World, weather_of


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100_000, help="how many to run (default: 100000)")
    parser.add_argument("--first", type=int, default=0, help="the seed to start at")
    parser.add_argument("--store", choices=KINDS, default="memory")
    parser.add_argument("--story", type=int, metavar="SEED", help="print all that happens in this one")
    options = parser.parse_args()
    is_story = options.story is not None
    seeds = [options.story] if is_story else range(options.first, options.first + options.seeds)
    tally, failures, began = Counter(), 0, time.monotonic()
    for done, seed in enumerate(seeds, 1):
        world = World(seed, options.store)
        try:
            world.run()
        except Broken as broken:
            failures += 1
            print(f"seed {seed} ({weather_of(seed)}) broke {broken}", flush=True)
        tally += world.tally()
        if is_story:
            print(world.story())
        elif done % 1000 == 0:
            print(f"{done:,} seeds, {failures} broken, {time.monotonic() - began:.0f} s", flush=True)
    print(", ".join(f"{name}: {amount:,}" for name, amount in tally.most_common()))
    print(f"{len(seeds):,} seeds on {options.store}, {failures} broken, {time.monotonic() - began:.0f} s")
    return bool(failures)


sys.exit(main())
