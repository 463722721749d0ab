"""Soft actor-critic (arXiv 1812.05905), with its discrete form (arXiv 1910.07207).

The entropy bonus is a sum, and the objective need not be. So the critic has one more statistic, the
discounted entropy to come, which is added after `post`.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rra import targets as batched
from rra.agents.base.deep import NetworkAttribute
from rra.agents.base.off_policy import Minibatch, OffPolicyAgent, pick
from rra.agents.buffers.replay import Windows
from rra.agents.networks.actors import LOG_ROOT_TWO_PI
from rra.agents.networks.modules import Body, Critic, Network, root_mean_square
from rra.agents.networks.optimizer import Optimizer, follow, frozen_copy
from rra.agents.sampling.spaces import Array
from rra.algebra.builtins import dsum
from rra.settings.learners import SACSettings
from rra_kernels.capture import captured

_ENTROPY_DISCOUNT = 0.99  # where the objective has none
_TEMPERATURE_RATE = 3e-3


class Options(NamedTuple):
    """The actions to average over, [N, options]: all if discrete, and else one that was drawn."""

    critic_inputs: Tensor
    shares: Tensor
    logs: Tensor


class SAC(OffPolicyAgent[SACSettings]):
    """For discrete or bounded continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = SACSettings
    actor, _temperature = NetworkAttribute[Network](), NetworkAttribute[nn.Module]()

    def _networks(self, body: Body, inputs: int) -> None:
        actions, bounds = self.env_source.actions, [*self.method.bounds, (-math.inf, math.inf)]
        if actions.discrete:
            count = actions.count("SAC")
            self.actor = Network(body, inputs, count)
            self.critic = Critic(body, inputs, bounds, count, twins=2)
            usual = 0.3 * math.log(count)
        else:
            actions.require_bounds("SAC")
            self.actor = Network(body, inputs, 2 * actions.size)
            self.critic = Critic(body, inputs + actions.size, bounds, twins=2)
            usual = -actions.size
        wanted = self.settings.target_entropy
        self._target_entropy = usual if wanted is None else wanted
        self._target = frozen_copy(self.critic)
        self._temperature = nn.Module()
        self._temperature.register_buffer("unit", torch.zeros(()))
        self._temperature.log = nn.Parameter(torch.zeros(()))

    def _prepare(self) -> list[Optimizer]:
        self._actor_optimizer = Optimizer("actor", self.actor)
        self._critic_optimizer = Optimizer("critic", self.critic)
        self._temperature_optimizer = Optimizer("temperature", self._temperature)
        return [self._actor_optimizer, self._critic_optimizer, self._temperature_optimizer]

    def _noise(self, *shape: int) -> Array:
        """For continuous actions."""
        actions = self.env_source.actions
        return self._random.standard_normal(
            (*shape, actions.size * (not actions.discrete)), np.float32
        )

    def _decide(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.actor(inputs)
        if self.env_source.actions.discrete:
            return outputs.argmax(1, keepdim=True)
        return outputs.chunk(2, 1)[0].tanh()

    def _explore(self, states: Array) -> Array:
        drawn: Array = self._draw(states, self._noise(len(states)))
        if self.env_source.actions.discrete:
            return (drawn + self._random.gumbel(size=drawn.shape)).argmax(axis=1, keepdims=True)  # type: ignore[no-any-return]
        return drawn

    @captured
    def _draw(self, states: Tensor, noise: Tensor) -> Tensor:
        """Continuous actions, or the log probabilities of discrete ones."""
        options = self._options(self.normalizer(states), noise)
        if self.env_source.actions.discrete:
            return options.logs
        return options.critic_inputs[:, states.shape[1] :]

    def _options(self, inputs: Tensor, noise: Tensor) -> Options:
        outputs = self.actor(inputs)
        if self.env_source.actions.discrete:
            logs = outputs.log_softmax(dim=1)
            return Options(inputs, logs.exp(), logs)
        mean, log_std = outputs.chunk(2, dim=1)
        log_std = log_std.clamp(-10, 2)
        drawn = mean + log_std.exp() * noise
        squeeze = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))  # log(1 - tanh^2)
        logs = -(0.5 * noise.square() + log_std + LOG_ROOT_TWO_PI + squeeze).sum(1, keepdim=True)
        return Options(torch.cat([inputs, drawn.tanh()], dim=1), torch.ones_like(logs), logs)

    def _soft_scores(self, values: Tensor, inputs: Tensor, temperature: Tensor | float) -> Tensor:
        return self.method.score(values[..., :-1], inputs[:, None]) + temperature * values[..., -1]

    def _soft_targets(self, batch: Minibatch, noise: Tensor, temperature: Tensor | float) -> Tensor:
        """From the next options' mean statistic, each taken whole from the more wary twin."""
        options = self._options(batch.next_inputs, noise)
        twins = self._target(options.critic_inputs)
        values = self._wary(twins, self._soft_scores(twins, batch.next_inputs, temperature))
        values[..., -1] -= options.logs
        expected = (options.shares[..., None] * values).sum(dim=1)
        gamma = max(self.method.discounts)
        entropy = batched.statistics(
            dsum(gamma if gamma < 1 else _ENTROPY_DISCOUNT),
            torch.zeros_like(batch.signals[..., 0]),
            **batch.recursion(expected[:, -1]),
        )
        return torch.cat([self._targets(batch, expected[:, :-1]), entropy[0]], dim=1)

    def _critic_loss(self, batch: Minibatch, targets: Tensor) -> Tensor:
        if self.env_source.actions.discrete:
            taken = pick(self.critic.standardised(batch.inputs), batch.actions.T, 2)
        else:
            taken = self.critic.standardised(torch.cat([batch.inputs, batch.actions], 1))[:, :, 0]
        return self.critic.errors(taken, targets).mean()

    def _update(self, windows: Windows) -> None:
        self._fit(self._learning_rate, self._noise(2, self.settings.batch_size), *windows)

    @captured
    def _fit(self, learning_rate: Tensor, noise: Tensor, *windows: Tensor) -> None:
        unit, log = self._temperature.get_buffer("unit"), self._temperature.get_parameter("log")
        batch, fixed = self._minibatch(*windows), self.settings.ent_coef
        temperature = unit * log.exp() if fixed is None else fixed
        targets = self._soft_targets(batch, noise[0], temperature)
        self.critic.adapt(targets, self._target)
        size = root_mean_square(
            self.method.score(targets[:, :-1], batch.inputs).nan_to_num(0, 0, 0)
        )
        unit.copy_(torch.where(unit == 0, 0.1 * size, unit))
        with torch.enable_grad():
            loss = self._critic_loss(batch, targets)
        self._critic_optimizer.descend(loss, learning_rate)

        with torch.enable_grad():
            options = self._options(batch.inputs, noise[1])
            scores = self._soft_scores(
                self.critic(options.critic_inputs), batch.inputs, temperature
            )
            gain = options.shares * (scores.amin(dim=0) - temperature * options.logs)
            # The first targets may have held no terminal value, and been far smaller than these.
            scale = unit.maximum(1e-4 * root_mean_square(scores.nan_to_num(0, 0, 0)))
            loss = -gain.sum(dim=1).mean() / torch.where(scale == 0, 1, scale)
        self._actor_optimizer.descend(loss, learning_rate)

        if fixed is None:
            excess = -(options.shares * options.logs).sum(dim=1).mean() - self._target_entropy
            with torch.enable_grad():
                loss = log * torch.where(unit == 0, 0, excess)
            self._temperature_optimizer.descend(loss, _TEMPERATURE_RATE)
        follow(self._target, self.critic, self._tau)
