"""Scales a network's inputs by what has been seen in training."""

from collections.abc import Sequence

import numpy as np

from rra.agents.spaces import Array
from rra.targets.channels import Scaling

_CLIP = 10.0


class Normalizer:
    def __init__(self, scalings: Sequence[Scaling]) -> None:
        self._scalings = np.array(scalings)
        names = "mean", "squares", "largest"
        self.seen = {"count": np.zeros(()), **{name: np.zeros(len(scalings)) for name in names}}
        """`squares` is the sum of squared distances from the mean."""
        self.refresh()

    def __call__(self, states: Array) -> Array:
        scaled = (states - self._shift) * self._factor
        return np.asarray(np.minimum(np.maximum(scaled, -self._clip), self._clip))

    def update(self, states: Array) -> None:
        if not len(states):
            return
        seen, mean = self.seen, states.mean(axis=0, dtype=float)
        count, gap = seen["count"] + len(states), mean - seen["mean"]
        between = gap**2 * seen["count"] * len(states) / count
        self.seen = {
            "count": np.asarray(count),
            "mean": seen["mean"] + gap * len(states) / count,
            "squares": seen["squares"] + ((states - mean) ** 2).sum(axis=0) + between,
            "largest": np.maximum(seen["largest"], np.abs(states).max(axis=0)),
        }
        self.refresh()

    def refresh(self) -> None:
        seen, standardised = self.seen, self._scalings == Scaling.STANDARDISE
        spread = np.sqrt(seen["squares"] / np.maximum(seen["count"], 1))
        # The floor is relative, since returns of 1e-4 are as good an input as prices of 1e4.
        spread = np.maximum(spread, 1e-5 * seen["largest"])
        size = np.where(
            standardised, spread, seen["largest"] / 2 * (self._scalings == Scaling.BY_LARGEST)
        )
        self._shift = (seen["mean"] * standardised).astype(np.float32)
        self._factor = (1 / np.where(size > 1e-30, size, 1)).astype(np.float32)
        self._clip = np.where(self._scalings == Scaling.NONE, np.inf, _CLIP).astype(np.float32)
