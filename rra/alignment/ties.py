"""Groups values that differ only by rounding, such as sums taken in different orders."""

import numpy as np

from rra.targets.ragged import Array

_ROUNDING = 1e-12


def tied(values: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Returns the order that sorts the values, and each group of ties' start and size in it.

    A value near 0 may come from the cancellation of far larger rewards, so `sizes` gives the
    magnitude that sets each value's tolerance.
    """
    order = values.argsort()
    gaps = np.diff(values[order], prepend=-np.inf)
    firsts = np.flatnonzero(gaps > _ROUNDING * np.maximum(abs(values), abs(sizes))[order])
    return order, firsts, np.diff(firsts, append=len(values))
