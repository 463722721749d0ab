"""Twin delayed deep deterministic policy gradient (arXiv 1802.09477)."""

import numpy as np
import torch
from torch import Tensor

from rra.agents.base.deep import NetworkAttribute
from rra.agents.base.off_policy import OffPolicyAgent
from rra.agents.buffers.replay import Windows
from rra.agents.networks.modules import Body, Critic, Network, root_mean_square
from rra.agents.networks.optimizer import Optimizer, follow, frozen_copy
from rra.agents.sampling.spaces import Array
from rra.settings.learners import TD3Settings
from rra_kernels.capture import captured


class TD3(OffPolicyAgent[TD3Settings]):
    """For bounded continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = TD3Settings
    actor, _target_actor = NetworkAttribute[Network](), NetworkAttribute[Network]()

    def _networks(self, body: Body, inputs: int) -> None:
        actions = self.env_source.actions
        if actions.discrete:
            raise ValueError("TD3 needs a Box action space: for this one, use PPO, A2C, DQN or SAC")
        actions.require_bounds("TD3")
        self.actor = Network(body, inputs, actions.size)
        self.critic = Critic(body, inputs + actions.size, self.method.bounds, twins=2)
        self._target_actor, self._target = frozen_copy(self.actor), frozen_copy(self.critic)

    def _prepare(self) -> list[Optimizer]:
        self._actor_optimizer = Optimizer("actor", self.actor)
        self._critic_optimizer = Optimizer("critic", self.critic)
        return [self._actor_optimizer, self._critic_optimizer]

    def _noise(self, count: int) -> Array:
        return self._random.standard_normal((count, self.env_source.actions.size), np.float32)

    def _decide(self, inputs: Tensor) -> Tensor:
        return torch.tanh(self.actor(inputs))

    def _explore(self, states: Array) -> Array:
        actions: Array = self._perturbed(states, self._noise(len(states)))
        return actions

    @captured
    def _perturbed(self, states: Tensor, noise: Tensor) -> Tensor:
        actions = self._decide(self.normalizer(states))
        return (actions + self.settings.action_noise * noise).clamp(-1, 1)

    def _update(self, windows: Windows) -> None:
        self._fit_critic(self._learning_rate, self._noise(self.settings.batch_size), *windows)
        if self._updates % self.settings.policy_delay == 0:
            self._fit_actor(self._learning_rate, windows.states[0])

    def _next_values(self, inputs: Tensor, noise: Tensor) -> Tensor:
        """Of a smoothed action."""
        actions, clip = self._target_actor(inputs).tanh(), self.settings.target_noise_clip
        actions += (self.settings.target_policy_noise * noise).clamp(-clip, clip)
        twins = self._target(torch.cat([inputs, actions.clamp(-1, 1)], dim=1))[:, :, 0]
        return self._wary(twins, self.method.score(twins, inputs))

    @captured
    def _fit_critic(self, learning_rate: Tensor, noise: Tensor, *windows: Tensor) -> None:
        batch = self._minibatch(*windows)
        targets = self._targets(batch, self._next_values(batch.next_inputs, noise))
        self.critic.adapt(targets, self._target)
        with torch.enable_grad():
            predicted = self.critic.standardised(torch.cat([batch.inputs, batch.actions], dim=1))
            loss = self.critic.errors(predicted[:, :, 0], targets).mean()
        self._critic_optimizer.descend(loss, learning_rate)

    @captured
    def _fit_actor(self, learning_rate: Tensor, states: Tensor) -> None:
        inputs = self.normalizer(states)
        with torch.enable_grad():
            unsquashed = self.actor(inputs)
            values = self.critic(torch.cat([inputs, unsquashed.tanh()], dim=1), twins=1)[0, :, 0]
            scores = self.method.score(values, inputs)
            # Far out, tanh passes no gradient: an actor that an early critic sent there would stay.
            stuck = (unsquashed.abs() - 3).relu().square().mean()
            mean = scores.mean()
            size = root_mean_square(scores - mean) + 0.01 * mean.abs().detach()
            loss = 0.01 * stuck - mean / torch.where(size == 0, 1, size)
        self._actor_optimizer.descend(loss, learning_rate)
        follow(self._target_actor, self.actor, self._tau)
        follow(self._target, self.critic, self._tau)
