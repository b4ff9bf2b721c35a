"""The random numbers behind every episode and shift."""

import math

import pytest

from stable_worldmodel._internal.streams import Streams


def test_normal_numbers_are_those_that_released_test_sets_met():
    numbers = Streams([0], "k").normal(shape=(100_000,))[0]
    assert numbers[[0, 511, 512, -1]] == pytest.approx([0.0503518, 0.35090601, 0.17880851, 0.29243079])
    assert numbers.sum() == pytest.approx(-127.56677541082121, abs=1e-9)


def test_normal_numbers_follow_the_distribution_into_its_tails():
    numbers = Streams(range(40), "k").normal(3.0, 2.0, shape=(100_001,))
    for deviations in (-4, -3, -1, 0, 0.3, 2, 3.8):
        chance = math.erfc(-deviations / math.sqrt(2)) / 2
        error = math.sqrt(chance * (1 - chance) / numbers.size)
        assert (numbers < 3 + 2 * deviations).mean() == pytest.approx(chance, abs=4 * error)
