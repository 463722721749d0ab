"""Resamples a series in blocks, which keeps its runs of calm and of turbulence."""

from collections.abc import Callable

import numpy as np

from rra_envs.base.simulation import Array


def differences(
    statistic: Callable[[Array], float], ours: Array, theirs: Array, draws: int
) -> Array:
    """Of the statistic on two series, over circular resamples of the same dates from each."""
    random, length = np.random.default_rng(0), len(ours)
    block = max(round(1.5 * length ** (1 / 3)), 1)
    found = np.empty(draws)
    for draw in range(draws):
        starts = random.integers(length, size=(-(-length // block), 1))
        rows = (starts + np.arange(block)).ravel()[:length] % length
        found[draw] = statistic(ours[rows]) - statistic(theirs[rows])
    return found
