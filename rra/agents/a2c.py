"""Advantage actor-critic (arXiv 1602.01783), synchronous."""

from dataclasses import dataclass

from rra.agents.on_policy import OnPolicyAgent, OnPolicySettings, Samples, standardised
from rra.agents.settings import real, whole


@dataclass(frozen=True)
class A2CSettings(OnPolicySettings):
    n_steps: int = whole(16)
    learning_rate: float = real(2e-3)


class A2C(OnPolicyAgent[A2CSettings]):
    """For discrete or continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = A2CSettings

    def _improve(self, samples: Samples) -> None:
        logs, entropy = self.actor.judge(self.actor(samples.inputs), samples.actions)
        self._descend((logs * standardised(samples.advantages)).mean(), entropy, samples)
