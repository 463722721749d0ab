"""The same rewards in another order have the same total, but for rounding."""

import numpy as np

from rra.targets.ragged import Array

_ROUNDING = 1e-12


def tied(values: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """The order that sorts the values, and in it where each tie begins and how many it holds.

    A value near 0 may be what is left of far larger rewards: `sizes` says how large.
    """
    order = values.argsort()
    gaps = np.diff(values[order], prepend=-np.inf)
    firsts = np.flatnonzero(gaps > _ROUNDING * np.maximum(abs(values), abs(sizes))[order])
    return order, firsts, np.diff(firsts, append=len(values))
