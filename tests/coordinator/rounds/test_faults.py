import pytest

from tests.coordinator.rounds.simulation import ROUNDS, World


@pytest.mark.parametrize("first", range(0, 2500, 250))
def test_2500_fault_schedules_keep_the_invariants(first):
    """The world checks the others at every step. The last 500 have secure sums."""
    crashes = 0
    for seed in range(first, first + 250):
        world = World(seed, secure=seed >= 2000)
        try:
            world.run()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        counted = [number for round_ in world.rounds for number in round_]
        assert (world.state, len(world.rounds)) == ("finished", ROUNDS), seed
        assert len(counted) == len(set(counted)), seed
        crashes += world.crashes
    assert crashes > 250
