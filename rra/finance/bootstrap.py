"""The paired circular block bootstrap. Resampling in blocks preserves volatility clustering."""

from collections.abc import Callable

import numpy as np

from rra_envs.base.simulation import Array


def bootstrap_differences(
    statistic: Callable[[Array], float], first: Array, second: Array, draws: int
) -> Array:
    """Returns `statistic(first) - statistic(second)` on each of `draws` paired resamples.

    The first axis of both arrays is time.
    """
    random, length = np.random.default_rng(0), len(first)
    block = max(round(1.5 * length ** (1 / 3)), 1)
    found = np.empty(draws)
    for draw in range(draws):
        starts = random.integers(length, size=(-(-length // block), 1))
        rows = (starts + np.arange(block)).ravel()[:length] % length
        found[draw] = statistic(first[rows]) - statistic(second[rows])
    return found
