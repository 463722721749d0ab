"""Deep Q-learning, with double (arXiv 1509.06461) and n-step targets."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.exploration import EpsilonGreedy, count_actions, perturbed
from rra.agents.networks import Body, Critic
from rra.agents.off_policy import Minibatch, OffPolicyAgent, OffPolicySettings, pick
from rra.agents.optimizer import Follower, Optimizer, frozen_copy
from rra.agents.settings import real, whole, widths
from rra.agents.spaces import Array


@dataclass(frozen=True)
class DQNSettings(EpsilonGreedy, OffPolicySettings):
    n_envs: int = whole(4)
    net_arch: tuple[int, ...] = widths(128, 128)
    batch_size: int = whole(128)
    n_steps: int = whole(3)
    tau: float = real(1.0, high=1)
    target_update_interval: int = whole(250)
    """In environment steps."""
    max_grad_norm: float = real(10.0)


class DQN(OffPolicyAgent[DQNSettings]):
    """For discrete actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = DQNSettings

    def _networks(self, body: Body, inputs: int) -> dict[str, nn.Module]:
        self.critic = Critic(
            body, inputs, self.method.bounds, count_actions(self.world.actions, "DQN")
        )
        self._target = frozen_copy(self.critic)
        return {"critic": self.critic, "target": self._target}

    def _prepare(self) -> list[Optimizer]:
        self._optimizer = Optimizer("critic", self.critic, self.settings.max_grad_norm)
        self._follower, self._followed_at = Follower(self._target, self.critic), 0
        return [self._optimizer]

    def _greedy(self, inputs: Tensor) -> Tensor:
        best: Tensor = self.method.score(self.critic(inputs)[0], inputs[:, None]).argmax(dim=1)
        return best

    @torch.no_grad()
    def _act(self, states: Array) -> Array:
        return self._greedy(self._inputs(states)).numpy(force=True)[:, None]

    def _explore(self, states: Array) -> Array:
        epsilon = self.settings.epsilon(self.steps, self._last_step)
        return perturbed(self._act(states), epsilon, self.world.actions, self._random)

    def _strays(self, states: Array, actions: Array) -> Array:
        return np.asarray(self._act(states) != actions)[:, 0]

    def _update(self, batch: Minibatch) -> None:
        if self.steps - self._followed_at >= self.settings.target_update_interval:
            self._follower.move(self._tau)
            self._followed_at = self.steps
        with torch.no_grad():
            # One network chooses and the other values, so that noise is not mistaken for merit.
            next_values = pick(
                self._target(batch.next_inputs)[0], self._greedy(batch.next_inputs), 1
            )
            targets = self._targets(batch, next_values)
            self.critic.adapt(targets, self._target)
        taken = pick(self.critic.standardised(batch.inputs)[0], batch.actions[:, 0], 1)
        self._optimizer.descend(self.critic.loss(taken, targets), self._learning_rate)
