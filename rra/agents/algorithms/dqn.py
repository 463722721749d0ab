"""Deep Q-learning, with double (arXiv 1509.06461) and n-step targets."""

import torch
from torch import Tensor

from rra.agents.base.off_policy import OffPolicyAgent, pick
from rra.agents.buffers.replay import Windows
from rra.agents.networks.modules import Body, Critic
from rra.agents.networks.optimizer import Optimizer, follow, frozen_copy
from rra.agents.sampling.spaces import Array
from rra.settings.learners import DQNSettings
from rra.storage.nesting import Nest
from rra_kernels.capture import captured


class DQN(OffPolicyAgent[DQNSettings]):
    """For discrete actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = DQNSettings
    _acting_network = "critic"

    def _networks(self, body: Body, inputs: int) -> None:
        self._count = self.env_source.actions.count("DQN")
        self.critic = Critic(body, inputs, self.method.bounds, self._count)
        self._target = frozen_copy(self.critic)

    def _prepare(self) -> list[Optimizer]:
        self._optimizer = Optimizer("critic", self.critic, self.settings.max_grad_norm)
        self._followed_at = 0.0
        return [self._optimizer]

    def _training(self) -> Nest:
        return super()._training() | {"followed_at": self._followed_at}

    def _restore_training(self, training: Nest) -> None:
        super()._restore_training(training)
        self._followed_at = training["followed_at"]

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
