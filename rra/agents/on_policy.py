"""Rollouts and advantages, for the learners that improve on their own latest steps."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.collector import Collector, Transition
from rra.agents.deep import DeepAgent, DeepSettings
from rra.agents.distributions import actor_for
from rra.agents.networks import Body, Critic
from rra.agents.optimizer import Optimizer
from rra.agents.settings import real, whole
from rra.agents.spaces import Array

_NARROWEST = 0.06  # of the first spread: below this, small steps of the mean are leaps


@dataclass(frozen=True)
class OnPolicySettings(DeepSettings):
    n_envs: int = whole(8)
    n_steps: int = whole(128)
    """In each environment, for each rollout."""
    gae_lambda: float = real(0.95, high=1)
    ent_coef: float = real(0.0)
    vf_coef: float = real(0.5)
    max_grad_norm: float = real(0.5)
    log_std_init: float = real(-0.5, low=-20, high=20)
    """Of continuous actions, in units of half their range."""


class Samples(NamedTuple):
    inputs: Tensor
    actions: Tensor
    advantages: Tensor
    targets: Tensor


S = TypeVar("S", bound=OnPolicySettings)


class OnPolicyAgent(DeepAgent[S]):
    _activation = nn.Tanh
    _on_policy = True

    def _networks(self, body: Body, inputs: int) -> dict[str, nn.Module]:
        self.actor = actor_for(self.world.actions, body, inputs, self.settings.log_std_init)
        self.critic = Critic(body, inputs, self.method.bounds)
        return {"actor": self.actor, "critic": self.critic}

    def _prepare(self) -> list[Optimizer]:
        self._optimizer = Optimizer("actor-critic", self.networks, self.settings.max_grad_norm)
        return [self._optimizer]

    @torch.no_grad()
    def _act(self, states: Array) -> Array:
        return self.actor.mode(self.actor(self._inputs(states)))

    @abstractmethod
    def _improve(self, samples: Samples) -> None: ...

    def _descend(self, gain: Tensor, entropy: Tensor, samples: Samples) -> None:
        """One step up the policy's `gain`, and down the critic's error."""
        error = self.critic.loss(self.critic.standardised(samples.inputs)[0, :, 0], samples.targets)
        loss = self.settings.vf_coef * error - gain - self.settings.ent_coef * entropy
        self._optimizer.descend(loss, self._learning_rate)

    def _round(self, collector: Collector, most: int) -> None:
        untried = not self.normalizer.seen["count"]
        self.actor.narrowing = max(self._annealed, _NARROWEST)
        self._tracker.easing = self._easing
        steps, inputs = [], []
        with torch.no_grad():
            for _ in range(min(self.settings.n_steps, most)):
                if untried:
                    self.normalizer.update(collector.states)
                inputs.append(self._inputs(collector.states))
                actions = self.actor.sample(self.actor(inputs[-1]), self._random)
                steps.append(self._step(collector, actions))
            rollout = Transition(*map(np.stack, zip(*steps, strict=True)))
            samples = self._assess(rollout, torch.stack(inputs))
        if len(samples.inputs):
            with self._training():
                self._improve(samples)
        if not untried:
            self.normalizer.update(rollout.states[rollout.real])

    def _assess(self, rollout: Transition, inputs: Tensor) -> Samples:
        def values_at(inputs: Tensor) -> Tensor:
            return self.critic(inputs.flatten(0, 1)).view(*inputs.shape[:2], -1)  # type: ignore[no-any-return]

        self.method.refresh(self._tracker)
        truncated, real = self._tensor(rollout.truncated), self._tensor(rollout.real)
        advantages, targets = self.method.advantages(
            self._tensor(rollout.signals),
            values_at(inputs),
            inputs,
            next_values=self.method.at_time_limit(
                values_at(self._inputs(rollout.next_states)), truncated
            ),
            terminated=self._tensor(rollout.terminated),
            truncated=truncated,
            lam=self.settings.gae_lambda,
        )
        self.critic.adapt(targets[real])
        return Samples(
            inputs[real], self._tensor(rollout.actions)[real], advantages[real], targets[real]
        )


def standardised(advantages: Tensor) -> Tensor:
    """With no epsilon of a set size: advantages may be as small as a day's return."""
    centred = advantages.double() - advantages.double().mean()
    return (centred / centred.square().mean().sqrt().clamp(min=1e-30)).float()
