"""Seeded test episodes, on which a fold's properties are checked."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rra.algebra.fold import Fold
from rra_kernels.graph import leaves

_MAX_LENGTH = 1024


def probes(fold: Fold) -> Iterator[NDArray[np.float64]]:
    """Yields batches of rewards [length, episodes], the shortest first.

    Their scales and lengths follow the fold's constants, so that any threshold in it is crossed.
    """
    graphs = [*fold.post, *(x for each in fold.statistics for x in each.graphs)]
    constants = {abs(x.label) for x in leaves(graphs, "constant") if math.isfinite(x.label)}
    thresholds = sorted(x for x in constants if 1e-9 < x < 1e9)
    scales = np.repeat(sorted({1e-2, 0.3, 1.0, 30.0, *thresholds[:16], *thresholds[-16:]}), 8)
    longest = max(
        32, 2 * len(fold.statistics), *(int(x) + 8 for x in thresholds if x < _MAX_LENGTH)
    )
    random = np.random.default_rng(0)
    for length in (1, 2, 3, 5, longest):
        noise = random.normal(size=(length, len(scales)))
        kinds = np.round(2 * noise), noise, np.abs(noise), -np.abs(noise)
        yield np.concatenate([scales * kind for kind in kinds], axis=1)


def disagreement(
    rewards: NDArray[np.float64], left: NDArray[np.float64], right: NDArray[np.float64]
) -> str | None:
    """Returns a counterexample in words if two results differ by more than rounding, else None."""
    left, right, size = np.broadcast_arrays(left, right, np.abs(rewards).max(axis=0))
    size = np.minimum(size, np.abs(right[np.isfinite(right)]).max(initial=0))
    with np.errstate(all="ignore"):
        close = np.isclose(left, right, rtol=1e-7, atol=1e-10 * size, equal_nan=True)
    if close.all():
        return None
    lane = int(np.argmin(close))
    shown = np.array2string(rewards[:, lane], separator=", ", threshold=8, precision=4)
    return f"on the rewards {shown} it gives {left[lane]:.6g} instead of {right[lane]:.6g}"
