import pytest

from tests.simulation.mutants import MUTANTS
from tests.simulation.world import Broken, World, seeds_in

MOST_SEEDS = 1500


def first_seed_to_catch(mutant):
    for seed in seeds_in(mutant.weather, MOST_SEEDS):
        try:
            World(seed, mutant.store).run()
        except Broken as broken:
            if str(broken).startswith(mutant.caught_as):
                return seed
    return None


@pytest.mark.parametrize("name", MUTANTS)
def test_the_simulation_catches(name):
    mutant = MUTANTS[name]
    with pytest.MonkeyPatch.context() as patch:
        mutant.apply(patch)
        seed = first_seed_to_catch(mutant)
    assert seed is not None, f"no seed showed {mutant.caught_as!r}"
    World(seed, mutant.store).run()  # so it is the mutant that was caught
