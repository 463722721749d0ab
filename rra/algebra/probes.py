"""Seeded test episodes, on which a fold's properties are checked."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rra.algebra.fold import Fold
from rra.algebra.quantities import label
from rra_kernels.graph import leaves

Batch = dict[str, NDArray[np.float64]]
"""The values [length, episodes] of each quantity."""

_MAX_LENGTH = 1024


def probes(fold: Fold) -> Iterator[Batch]:
    """Yields batches of test episodes, the shortest first.

    Their scales and lengths follow the fold's constants, so that any threshold in it is crossed.
    """
    constants = {abs(x.label) for x in leaves(fold.graphs, "constant") if math.isfinite(x.label)}
    thresholds = sorted(x for x in constants if 1e-9 < x < 1e9)
    scales = np.repeat(sorted({1e-2, 0.3, 1.0, 30.0, *thresholds[:16], *thresholds[-16:]}), 8)
    longest = max(
        32, 2 * len(fold.statistics), *(int(x) + 8 for x in thresholds if x < _MAX_LENGTH)
    )
    random = np.random.default_rng(0)
    for length in (1, 2, 3, 5, longest):
        noise = random.normal(size=(len(fold.inputs), length, len(scales)))
        kinds = np.round(2 * noise), noise, np.abs(noise), -np.abs(noise)
        batch = np.concatenate([scales * kind for kind in kinds], axis=2)
        for values in batch[1:]:  # in half of the episodes, quantities differ in scale and sign
            values[:, ::2] = random.permutation(values[:, ::2], axis=1)
        yield dict(zip(fold.inputs, batch, strict=True))


def describe(batch: Batch, episode: int) -> str:
    """Returns one episode of a batch in words, such as "the rewards [1., 2.]"."""
    show = partial(np.array2string, separator=", ", threshold=8, precision=4)
    return "the " + " and ".join(f"{label(x)} {show(batch[x][:, episode])}" for x in batch)


def disagreement(batch: Batch, left: NDArray[np.float64], right: NDArray[np.float64]) -> str | None:
    """Returns a counterexample in words if two results differ by more than rounding, else None."""
    left, right, size = np.broadcast_arrays(left, right, np.abs([*batch.values()]).max(axis=(0, 1)))
    size = np.minimum(size, np.abs(right[np.isfinite(right)]).max(initial=0))
    with np.errstate(all="ignore"):
        close = np.isclose(left, right, rtol=1e-7, atol=1e-10 * size, equal_nan=True)
    if close.all():
        return None
    lane = int(np.argmin(close))
    return f"on {describe(batch, lane)} it gives {left[lane]:.6g} instead of {right[lane]:.6g}"
