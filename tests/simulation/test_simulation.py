import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.weather import WEATHERS
from tests.simulation.world import Broken, World, seeds_in

SEEDS_A_WEATHER = {"memory": 40, "split": 10, "sqlite": 4}
MUST_HAPPEN = {
    *("hit", "miss", "stale", "bypass", "executed", "replayed", "settled"),
    *("crash", "pause", "cancel", "cut off", "store reset", "entries evicted"),
    *("store_unavailable", "outcome_unknown", "operation_conflict", "not_allowed"),
    *("receipt_outdated", "receipt_spent", "receipt_expired", "receipt_unknown", "receipt_mismatched"),
}


@pytest.mark.parametrize("weather", WEATHERS)
@pytest.mark.parametrize("store", SEEDS_A_WEATHER)
def test_the_promises_hold(store, weather):
    for seed in seeds_in(weather, SEEDS_A_WEATHER[store]):
        try:
            World(seed, store).run()
        except Broken as broken:
            broken.add_note(f"python -m tests.simulation --store {store} --story {seed}")
            raise


@pytest.mark.parametrize("seed", [18836, 20767], ids=["a catch-up into an outage", "a result over an outage"])
def test_they_hold_in_rare_schedules(seed):
    world = World(seed, "memory")
    world.run()
    assert world.tally()["end"]


def test_the_runs_meet_every_fault_and_outcome():
    tally = sum((World(seed).run().tally() for seed in range(70)), Counter())
    assert not MUST_HAPPEN - set(tally)


@pytest.mark.parametrize("store", SEEDS_A_WEATHER)
def test_a_seed_tells_the_same_story_in_another_process(store):
    told = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--store", store, "--story", "7"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert World(7, store).run().story() in told.stdout
