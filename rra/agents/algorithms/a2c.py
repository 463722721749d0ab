"""Advantage actor-critic (arXiv 1602.01783), synchronous."""

from torch import Tensor

from rra.agents.base.on_policy import OnPolicyAgent
from rra.agents.sampling.spaces import Array
from rra.settings.learners import A2CSettings
from rra_kernels.capture import captured


class A2C(OnPolicyAgent[A2CSettings]):
    """For discrete or continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = A2CSettings

    def _improve(self, counted: Array) -> None:
        self._update(counted, self._learning_rate)

    @captured
    def _update(self, counted: Tensor, learning_rate: Tensor) -> None:
        samples, weights = self._samples.at(slice(len(counted))), counted.float() / counted.sum()
        loss = self._loss(samples, weights, lambda logs: logs * samples.advantages)
        self._optimizer.descend(loss, learning_rate)
