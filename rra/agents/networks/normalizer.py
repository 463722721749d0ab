"""Scales a network's inputs by what has been seen in training."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rra.targets.channels import Scaling

_CLIP = 10.0


class Normalizer:
    def __init__(self, scalings: Sequence[Scaling], device: torch.device) -> None:
        self.size, self._scalings = len(scalings), torch.tensor(scalings, device=device)
        zeros = torch.zeros(self.size, dtype=torch.float64, device=device)
        names = "mean", "squares", "largest"
        self.seen = {"count": zeros.sum(), **{name: zeros.clone() for name in names}}
        """`squares` is the sum of squared distances from the mean."""
        self._shift, self._factor = zeros.float(), zeros.float()
        self._clip = torch.where(self._scalings == Scaling.NONE, math.inf, _CLIP).float()
        self.refresh()

    def __call__(self, states: Tensor) -> Tensor:
        return ((states - self._shift) * self._factor).clamp(-self._clip, self._clip)

    def update(self, states: Tensor, real: Tensor) -> None:
        """With those of the `states` [N, size] that are `real` [N]."""
        count, mean, squares, largest = self.seen.values()
        gaps = torch.where(real[:, None], states - mean, 0)
        count += real.sum()
        move = gaps.sum(dim=0) / count.clamp(min=1)
        mean += move
        squares += (gaps * (gaps - move)).sum(dim=0)
        largest.clamp_(min=torch.where(real[:, None], states.abs(), 0).amax(dim=0))
        self.refresh()

    def refresh(self) -> None:
        count, mean, squares, largest = self.seen.values()
        standardised = self._scalings == Scaling.STANDARDISE
        spread = (squares.clamp(min=0) / count.clamp(min=1)).sqrt()
        # The floor is relative, since returns of 1e-4 are as good an input as prices of 1e4.
        spread = spread.clamp(min=1e-5 * largest)
        by_largest = largest / 2 * (self._scalings == Scaling.BY_LARGEST)
        size = torch.where(standardised, spread, by_largest)
        self._shift.copy_(mean * standardised)
        self._factor.copy_(1 / torch.where(size > 1e-30, size, 1))
