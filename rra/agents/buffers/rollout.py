"""An on-policy learner's latest steps: as they were collected, and as batches to learn from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rra.agents.sampling.spaces import ActionSpec, Array
from rra_kernels.capture import TensorBatch, captured


@dataclass(frozen=True, eq=False)
class RolloutBatch(TensorBatch):
    """N steps of the latest rollout. "Old" means by the networks that collected it."""

    states: Tensor
    """[N, size], normalised: the flat observation, and then the method's features."""
    actions: Tensor
    """[N, size]: indices from 0, or numbers for which -1 and 1 are the bounds, before clipping."""
    old_log_prob: Tensor
    """[N]"""
    old_values: Tensor
    """[N, K]"""
    advantages: Tensor
    """[N], by GAE(lambda), and standardised over the rollout under `normalize_advantage`."""
    targets: Tensor
    """[N, K], the lambda-returns that the critic is to predict."""


class Rollout:
    """The steps that a learner is to train on, on its device."""

    def __init__(
        self, size: int, state_size: int, actions: ActionSpec, n_values: int, device: torch.device
    ) -> None:
        def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(size, *shape, dtype=dtype, device=device)

        self.device, self.compiled, self.size, self._count = device, True, size, 0
        self.batch = RolloutBatch(
            states=empty(state_size),
            actions=empty(actions.size, dtype=torch.int64 if actions.discrete else torch.float32),
            old_log_prob=empty(),
            old_values=empty(n_values),
            advantages=empty(),
            targets=empty(n_values),
        ).persistent()
        """All the steps. Where there are too few to fill it, some are repeated."""

    def order(self, valid: Array, random: np.random.Generator) -> Array:
        """Returns which of the steps [T, B] each row of `batch` is to hold, as flat indices.

        Compiled code needs fixed shapes, and blank rows would upset a mean or a batch norm. So the
        `valid` steps come first and are then repeated, in an order that favours none.
        """
        (rows,) = valid.ravel().nonzero()
        self._count = len(rows)
        if self._count == self.size:
            return rows
        random.shuffle(rows)
        return rows[np.arange(self.size) % self._count]

    def minibatches(self, batch_size: int, random: np.random.Generator) -> Iterator[RolloutBatch]:
        """Yields one epoch: every step, shuffled. Each minibatch overwrites the one before.

        They all have one size, of at most `batch_size`, to fill which a few steps may come twice.
        """
        size = math.ceil(self.size / math.ceil(self.size / batch_size))
        shape = size, math.ceil(self._count / size)
        for rows in np.resize(random.permutation(self._count), shape).T:
            yield self._select(rows)

    @captured
    def _select(self, rows: Tensor) -> RolloutBatch:
        return RolloutBatch(*(field[rows] for field in self.batch))
