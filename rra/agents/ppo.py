"""Proximal policy optimisation (arXiv 1707.06347)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rra.agents.on_policy import OnPolicyAgent, OnPolicySettings, Samples
from rra.agents.optimizer import Optimizer
from rra.agents.settings import real, whole
from rra.agents.spaces import Array
from rra_kernels.capture import captured


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    batch_size: int = whole(256)
    n_epochs: int = whole(10)
    clip_range: float = real(0.2)


class PPO(OnPolicyAgent[PPOSettings]):
    """For discrete or continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = PPOSettings

    def _prepare(self) -> list[Optimizer]:
        optimizers = super()._prepare()
        self._old_logs = torch.empty_like(self._samples.advantages)
        return optimizers

    def _improve(self, real: Array) -> None:
        self._note_logs()
        rows, rate = np.flatnonzero(real), self._learning_rate
        size = -(-len(real) // -(-len(real) // self.settings.batch_size))
        # Minibatches are all of one size. What they lack, they share evenly and give no weight.
        places = np.arange(-(-len(rows) // size) * size).reshape(size, -1).T
        filled = places < len(rows)
        weights = (filled / filled.sum(axis=1, keepdims=True)).astype(np.float32, order="C")
        for _ in range(self.settings.n_epochs):
            order = self._random.permutation(rows).take(places, mode="wrap")
            for minibatch in zip(order, weights, strict=True):
                self._update(*minibatch, rate)

    @captured
    def _note_logs(self) -> None:
        outputs = self.actor(self._samples.inputs)
        self._old_logs.copy_(self.actor.judge(outputs, self._samples.actions)[0])

    @captured
    def _update(self, rows: Tensor, weights: Tensor, learning_rate: Tensor) -> None:
        batch, clip = Samples(*(each[rows] for each in self._samples)), self.settings.clip_range

        def gains(logs: Tensor) -> Tensor:
            ratio = (logs - self._old_logs[rows]).exp()
            clipped = ratio.clamp(1 - clip, 1 + clip)
            return torch.minimum(ratio * batch.advantages, clipped * batch.advantages)

        self._optimizer.descend(self._loss(batch, weights, gains), learning_rate)
