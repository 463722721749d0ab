"""Proximal policy optimisation (arXiv 1707.06347)."""

import math

import numpy as np
import torch
from torch import Tensor

from rra.agents.base.on_policy import OnPolicyAgent
from rra.agents.networks.optimizer import Optimizer
from rra.agents.sampling.spaces import Array
from rra.settings.learners import PPOSettings
from rra_kernels.capture import captured


class PPO(OnPolicyAgent[PPOSettings]):
    """For discrete or continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = PPOSettings

    def _prepare(self) -> list[Optimizer]:
        optimizers = super()._prepare()
        self._old_logs = torch.empty_like(self._samples.advantages)
        return optimizers

    def _improve(self, counted: Array) -> None:
        self._note_logs(counted)
        count, rate = np.count_nonzero(counted), self._learning_rate
        size = math.ceil(len(counted) / math.ceil(len(counted) / self.settings.batch_size))
        # Minibatches are all of one size. What they lack, they share evenly and give no weight.
        places = np.arange(math.ceil(count / size) * size).reshape(size, -1).T
        filled = places < count
        weights = (filled / filled.sum(axis=1, keepdims=True)).astype(np.float32, order="C")
        places %= count
        for _ in range(self.settings.n_epochs):
            for minibatch in zip(self._random.permutation(count)[places], weights, strict=True):
                self._update(*minibatch, rate)

    @captured
    def _note_logs(self, counted: Tensor) -> None:
        inputs, actions, *_ = self._samples.at(slice(len(counted)))
        self._old_logs[: len(counted)] = self.actor.judge(self.actor(inputs), actions)[0]

    @captured
    def _update(self, rows: Tensor, weights: Tensor, learning_rate: Tensor) -> None:
        batch, clip = self._samples.at(rows), self.settings.clip_range

        def gains(logs: Tensor) -> Tensor:
            ratio = (logs - self._old_logs[rows]).exp()
            clipped = ratio.clamp(1 - clip, 1 + clip)
            return torch.minimum(ratio * batch.advantages, clipped * batch.advantages)

        self._optimizer.descend(self._loss(batch, weights, gains), learning_rate)
