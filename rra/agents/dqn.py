"""Deep Q-learning, with double (arXiv 1509.06461) and n-step targets."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rra.agents.exploration import EpsilonGreedy, count_actions
from rra.agents.networks import Body, Critic
from rra.agents.off_policy import OffPolicyAgent, OffPolicySettings, pick
from rra.agents.optimizer import Optimizer, follow, frozen_copy
from rra.agents.replay import Windows
from rra.agents.settings import real, whole, widths
from rra.agents.spaces import Array
from rra_kernels.capture import captured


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
        self._count = count_actions(self.world.actions, "DQN")
        self.critic = Critic(body, inputs, self.method.bounds, self._count)
        self._target = frozen_copy(self.critic)
        return {"critic": self.critic, "target": self._target}

    def _prepare(self) -> list[Optimizer]:
        self._optimizer = Optimizer("critic", self.critic, self.settings.max_grad_norm)
        self._followed_at = 0.0
        return [self._optimizer]

    def _decide(self, inputs: Tensor) -> Tensor:
        return self.method.score(self.critic(inputs)[0], inputs[:, None]).argmax(1, keepdim=True)

    def _explore(self, states: Array) -> Array:
        epsilon = self.settings.epsilon(self.steps, self._last_step)
        actions: Array = self._perturbed(states, self._random.random((len(states), 1)), epsilon)
        return actions

    @captured
    def _perturbed(self, states: Tensor, draws: Tensor, epsilon: Tensor) -> Tensor:
        """A draw that is below epsilon is uniform there, so it can choose the action too."""
        uniform = (draws / epsilon * self._count).clamp(max=self._count - 1).long()
        return torch.where(draws < epsilon, uniform, self._decide(self.normalizer(states)))

    def _strays(self, inputs: Tensor, actions: Tensor) -> Tensor:
        return (self._decide(inputs) != actions)[:, 0]

    def _update(self, windows: Windows) -> None:
        clock = self.steps + self._idle_steps
        if clock - self._followed_at >= self.settings.target_update_interval:
            self._move_target()
            self._followed_at = clock
        self._fit_critic(self._learning_rate, *windows)

    @captured
    def _move_target(self) -> None:
        follow(self._target, self.critic, self._tau)

    @captured
    def _fit_critic(self, learning_rate: Tensor, *windows: Tensor) -> None:
        batch = self._minibatch(*windows)
        # One network chooses and the other values, so that noise is not mistaken for merit.
        best = self._decide(batch.next_inputs)[:, 0]
        targets = self._targets(batch, pick(self._target(batch.next_inputs)[0], best, 1))
        self.critic.adapt(targets, self._target)
        with torch.enable_grad():
            taken = pick(self.critic.standardised(batch.inputs)[0], batch.actions[:, 0], 1)
            loss = self.critic.errors(taken, targets).mean()
        self._optimizer.descend(loss, learning_rate)
