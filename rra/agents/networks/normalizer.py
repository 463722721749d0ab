"""Scales a network's inputs by running statistics of the states seen in training."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rra.storage.nesting import Nest
from rra.targets.channels import Scaling

_CLIP = 10.0


class Normalizer:
    """Maps raw states [..., size] to normalised ones. `scalings` says how, for each entry."""

    def __init__(self, scalings: Sequence[Scaling], device: torch.device) -> None:
        self.size, self._scalings = len(scalings), torch.tensor(scalings, device=device)
        zeros = torch.zeros(self.size, dtype=torch.float64, device=device)
        names = "mean", "squares", "largest"  # `squares` sums the squared distances from the mean
        self._statistics = {"count": zeros.sum(), **{name: zeros.clone() for name in names}}
        self._shift, self._factor = zeros.float(), zeros.float()
        self.weights = torch.ones_like(zeros)
        """[size]: a factor on each entry, from the next `update` on. 0 hides it."""
        self._clip = torch.where(self._scalings == Scaling.NONE, math.inf, _CLIP).float()
        self._refresh()

    def __call__(self, raw_states: Tensor) -> Tensor:
        return ((raw_states - self._shift) * self._factor).clamp(-self._clip, self._clip)

    def update(self, raw_states: Tensor, valid: Tensor) -> None:
        """Adds to the statistics those of the states [N, size] that are `valid` [N] (Welford)."""
        count, mean, squares, largest = self._statistics.values()
        gaps = torch.where(valid[:, None], raw_states - mean, 0)
        count += valid.sum()
        move = gaps.sum(dim=0) / count.clamp(min=1)
        mean += move
        squares += (gaps * (gaps - move)).sum(dim=0)
        largest.clamp_(min=torch.where(valid[:, None], raw_states.abs(), 0).amax(dim=0))
        self._refresh()

    def _refresh(self) -> None:
        count, mean, squares, largest = self._statistics.values()
        standardised = self._scalings == Scaling.STANDARDISE
        std = (squares.clamp(min=0) / count.clamp(min=1)).sqrt()
        # The floor is relative, since returns of 1e-4 are as good an input as prices of 1e4.
        std = std.clamp(min=1e-5 * largest)
        by_largest = largest / 2 * (self._scalings == Scaling.BY_LARGEST)
        size = torch.where(standardised, std, by_largest)
        self._shift.copy_(mean * standardised)
        self._factor.copy_(self.weights / torch.where(size > 1e-30, size, 1))

    def state_dict(self) -> Nest:
        return self._statistics | {"weights": self.weights}

    def load_state_dict(self, state: Nest) -> None:
        for name, held in self._statistics.items():
            held.copy_(state[name])
        self.weights.copy_(state.get("weights", torch.ones_like(self.weights)))
        self._refresh()
