"""Soft actor-critic (arXiv 1812.05905), with its discrete form (arXiv 1910.07207).

The entropy bonus is a sum, and the objective need not be. So the critic has one more statistic, the
discounted entropy to come, which is added after `post`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rra import targets as batched
from rra.agents.distributions import LOG_ROOT_TWO_PI
from rra.agents.exploration import count_actions
from rra.agents.networks import Body, Critic, Network
from rra.agents.off_policy import Minibatch, OffPolicyAgent, OffPolicySettings, pick
from rra.agents.optimizer import Follower, Optimizer, frozen_copy
from rra.agents.settings import real
from rra.agents.spaces import Array
from rra.algebra.builtins import dsum

_ENTROPY_DISCOUNT = 0.99  # where the objective has none
_TEMPERATURE_RATE = 3e-3


@dataclass(frozen=True)
class SACSettings(OffPolicySettings):
    ent_coef: float | None = real(None)
    """The temperature. None learns it, starting from the size of the first targets."""
    target_entropy: float | None = real(None, low=-math.inf)
    """None is minus the number of continuous actions, or 0.3 log(the number of discrete ones)."""


class Options(NamedTuple):
    """The actions to average over, [N, options]: all if discrete, and else one that was drawn."""

    critic_inputs: Tensor
    shares: Tensor
    logs: Tensor


class SAC(OffPolicyAgent[SACSettings]):
    """For discrete or bounded continuous actions. See `Agent` and `DeepAgent` for the arguments."""

    Settings = SACSettings

    def _networks(self, body: Body, inputs: int) -> dict[str, nn.Module]:
        actions, bounds = self.world.actions, [*self.method.bounds, (-math.inf, math.inf)]
        if actions.discrete:
            count = count_actions(actions, "SAC")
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
        return {
            "actor": self.actor,
            "critic": self.critic,
            "target": self._target,
            "temperature": self._temperature,
        }

    def _prepare(self) -> list[Optimizer]:
        self._actor_optimizer = Optimizer("actor", self.actor)
        self._critic_optimizer = Optimizer("critic", self.critic)
        self._temperature_optimizer = Optimizer("temperature", self._temperature)
        self._follower = Follower(self._target, self.critic)
        return [self._actor_optimizer, self._critic_optimizer, self._temperature_optimizer]

    @torch.no_grad()
    def _act(self, states: Array) -> Array:
        outputs: Tensor = self.actor(self._inputs(states))
        discrete = self.world.actions.discrete
        return (
            outputs.argmax(1, keepdim=True) if discrete else outputs.chunk(2, 1)[0].tanh()
        ).numpy(force=True)

    def _explore(self, states: Array) -> Array:
        options = self._options(self._inputs(states))
        if self.world.actions.discrete:
            noisy = options.logs.numpy(force=True) + self._random.gumbel(size=options.logs.shape)
            return noisy.argmax(axis=1, keepdims=True)  # type: ignore[no-any-return]
        return options.critic_inputs[:, states.shape[1] :].numpy(force=True)

    def _options(self, inputs: Tensor) -> Options:
        outputs = self.actor(inputs)
        if self.world.actions.discrete:
            logs = outputs.log_softmax(dim=1)
            return Options(inputs, logs.exp(), logs)
        mean, log_std = outputs.chunk(2, dim=1)
        log_std, noise = (
            log_std.clamp(-10, 2),
            self._tensor(self._random.standard_normal(mean.shape)),
        )
        drawn = mean + log_std.exp() * noise
        squeeze = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))  # log(1 - tanh^2)
        logs = -(0.5 * noise.square() + log_std + LOG_ROOT_TWO_PI + squeeze).sum(
            dim=1, keepdim=True
        )
        return Options(torch.cat([inputs, drawn.tanh()], dim=1), torch.ones_like(logs), logs)

    def _soft_scores(self, values: Tensor, inputs: Tensor, temperature: float) -> Tensor:
        scores: Tensor = self.method.score(values[..., :-1], inputs[:, None])
        return scores + temperature * values[..., -1]

    def _soft_targets(self, batch: Minibatch, temperature: float) -> Tensor:
        """From the next options' mean statistic, each taken whole from the more wary twin."""
        options = self._options(batch.next_inputs)
        twins = self._target(options.critic_inputs)
        values = pick(
            twins, self._soft_scores(twins, batch.next_inputs, temperature).argmin(dim=0), 0
        )
        values[..., -1] -= options.logs
        expected = (options.shares[..., None] * values).sum(dim=1)
        gamma = max(self.method.discounts)
        entropy = batched.statistics(
            dsum(gamma if gamma < 1 else _ENTROPY_DISCOUNT),
            torch.zeros_like(batch.signals[..., 0]),
            **batch.recursion(expected[:, -1]),
        )
        return torch.cat([self._targets(batch, expected[:, :-1]), entropy[0]], dim=1)

    def _update(self, batch: Minibatch) -> None:
        unit, log = self._temperature.get_buffer("unit"), self._temperature.get_parameter("log")
        fixed = self.settings.ent_coef
        with torch.no_grad():
            temperature = float(unit * log.exp()) if fixed is None else fixed
            targets = self._soft_targets(batch, temperature)
            self.critic.adapt(targets, self._target)
            if not unit:
                scores = self.method.score(targets[:, :-1], batch.inputs).nan_to_num(0, 0, 0)
                unit.fill_(0.1 * scores.square().mean().sqrt())

        if self.world.actions.discrete:
            taken = pick(self.critic.standardised(batch.inputs), batch.actions.T, 2)
        else:
            taken = self.critic.standardised(torch.cat([batch.inputs, batch.actions], dim=1))[
                :, :, 0
            ]
        self._critic_optimizer.descend(self.critic.loss(taken, targets), self._learning_rate)

        options = self._options(batch.inputs)
        scores = self._soft_scores(self.critic(options.critic_inputs), batch.inputs, temperature)
        gain = options.shares * (scores.amin(dim=0) - temperature * options.logs)
        self._actor_optimizer.descend(
            -gain.sum(dim=1).mean() / (float(unit) or 1), self._learning_rate
        )

        if fixed is None and unit:
            entropy = -(options.shares * options.logs).sum(dim=1).mean().detach()
            self._temperature_optimizer.descend(
                log * (entropy - self._target_entropy), _TEMPERATURE_RATE
            )
        self._follower.move(self._tau)
