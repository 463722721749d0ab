"""Rollouts and advantages, for the learners that improve on their own latest steps."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.base.deep import DeepAgent, NetworkAttribute
from rra.agents.networks.actors import Actor, actor_for
from rra.agents.networks.modules import Body, Critic
from rra.agents.networks.optimizer import Optimizer
from rra.agents.sampling.collector import Collector, Transition, room_for
from rra.agents.sampling.spaces import Array
from rra.settings.learners import OnPolicySettings
from rra.storage.nesting import Nest
from rra_kernels.capture import captured

_NARROWEST = 0.06  # of the first spread: below this, small steps of the mean are leaps
_MOST_PADDED_STEPS = 16_384  # up to here, padding a short rollout is quicker than compiling for it


class Samples(NamedTuple):
    """A rollout's real steps, and then repeats of them: blank rows would upset a batch norm."""

    inputs: Tensor
    actions: Tensor
    advantages: Tensor
    targets: Tensor

    def at(self, rows: Tensor | slice) -> "Samples":
        return Samples(*(each[rows] for each in self))


S = TypeVar("S", bound=OnPolicySettings)


class OnPolicyAgent(DeepAgent[S]):
    _activation = nn.Tanh
    _on_policy = True
    _rollout: Transition | None = None
    actor, critic = NetworkAttribute[Actor](), NetworkAttribute[Critic]()

    def _without_training(self) -> Self:
        agent = super()._without_training()
        agent._rollout = None
        return agent

    def _networks(self, body: Body, inputs: int) -> None:
        self.actor = actor_for(self.env_source.actions, body, inputs, self.settings.log_std_init)
        if self.settings.mirror_noise and self.env_source.actions.discrete:
            raise ValueError("mirror_noise needs continuous actions")
        self.critic = Critic(body, inputs, self.method.bounds)

    def _prepare(self) -> list[Optimizer]:
        count, actions = self.settings.n_steps * self.settings.n_envs, self.env_source.actions
        empty = self.critic.shift.new_empty
        self._samples = Samples(
            empty(count, self.normalizer.size),
            empty(count, actions.size, dtype=torch.int64 if actions.discrete else None),
            empty(count),
            empty(count, self.method.width),
        )
        self._optimizer = Optimizer("actor-critic", self.networks, self.settings.max_grad_norm)
        return [self._optimizer]

    def _decide(self, inputs: Tensor) -> Tensor:
        return self.actor.mode(self.actor(inputs))

    @captured
    def _explore(self, states: Tensor, noise: Tensor) -> Tensor:
        return self.actor.sample(self.actor(self.normalizer(states)), noise)

    @captured
    def _narrow(self, log_share: Tensor, afresh: Tensor) -> None:
        self.actor.narrow(log_share, afresh > 0)

    def _training(self) -> Nest:
        return super()._training() | {"narrowing": self.actor.narrowing.numpy(force=True)}

    def _restore_training(self, training: Nest) -> None:
        super()._restore_training(training)
        if "narrowing" in training:
            self.actor.narrowing.copy_(torch.from_numpy(training["narrowing"]))

    @abstractmethod
    def _improve(self, counted: Array) -> None:
        """Learns from the first `_samples`, one for each flag. Those not `counted` are repeats."""

    def _loss(self, samples: Samples, weights: Tensor, gains: Callable[[Tensor], Tensor]) -> Tensor:
        """`gains` takes the actions' log probabilities, and the `weights` add up to 1."""
        with torch.enable_grad():
            logs, entropies = self.actor.judge(self.actor(samples.inputs), samples.actions)
            predicted = self.critic.standardised(samples.inputs)[0, :, 0]
            errors = self.critic.errors(predicted, samples.targets).mean(dim=1)
            losses = self.settings.vf_coef * errors - gains(logs)
            if self.settings.ent_coef:
                losses = losses - self.settings.ent_coef * entropies
            return (losses * weights).sum()

    def _round(self, collector: Collector, most: int) -> None:
        untried = not self.steps
        if not self.env_source.actions.discrete:
            share = max(self._annealed, _NARROWEST) if self.settings.anneal else math.inf
            self._narrow(math.log(share), float(self.steps == self._first_step))
        self._tracker.easing = self._easing
        length = min(self.settings.n_steps, most)
        rollout = self._roll_out(collector, length)
        if untried:  # a new policy hardly depends on its inputs, so their scale may change under it
            self._note_states(rollout.states, rollout.valid)
        self.method.refresh(self._tracker)
        if len(rows := np.flatnonzero(rollout.valid)):
            places = np.arange(rollout.valid.size)
            self._assess(float(length), rows.take(places % len(rows)), *rollout)
            self._train(lambda: self._improve(places < len(rows)))
        if not untried:
            self._note_states(rollout.states, rollout.valid)

    def _roll_out(self, collector: Collector, length: int) -> Transition:
        noises = self.actor.noise((length, collector.size), self._random)
        if self.settings.mirror_noise:
            noises[:, 1::2] = -noises[:, :-1:2]
        for row, noise in enumerate(noises):
            step = self._step(collector, self._explore(collector.states, noise))
            if self._rollout is None:
                self._rollout = room_for(step, self.settings.n_steps)
            for stored, values in zip(self._rollout, step, strict=False):
                stored[row] = values
        assert self._rollout is not None
        self._rollout.valid[length:] = False
        if self._rollout.valid.size <= _MOST_PADDED_STEPS:
            return self._rollout
        return Transition._make(x[: 1 << (length - 1).bit_length()] for x in self._rollout)

    @captured
    def _assess(self, length: Tensor, order: Tensor, *rollout: Tensor) -> None:
        def values_at(inputs: Tensor) -> Tensor:
            return self.critic(inputs.flatten(0, 1)).view(*inputs.shape[:2], -1)  # type: ignore[no-any-return]

        states, actions, signals, next_states, terminated, truncated, real = rollout
        inputs, rows = self.normalizer(states), torch.arange(len(real), device=self.device)
        advantages, targets = self.method.advantages(
            signals,
            values_at(inputs),
            inputs,
            next_values=self.method.at_time_limit(
                values_at(self.normalizer(next_states)), truncated
            ),
            terminated=terminated,
            truncated=truncated | (rows[:, None] + 1 == length),
            lam=self.settings.gae_lambda,
        )
        self.critic.adapt(torch.where(real[..., None], targets, math.inf).flatten(0, 1))
        found = inputs, actions, _standardised(advantages, real), targets
        for held, values in zip(self._samples, found, strict=True):
            held[: len(order)] = values.flatten(0, 1)[order]


def _standardised(advantages: Tensor, real: Tensor) -> Tensor:
    """With no epsilon of a set size: advantages may be as small as a day's return."""
    advantages, count = torch.where(real, advantages.double(), 0), real.sum().clamp(min=1)
    centred = torch.where(real, advantages - advantages.sum() / count, 0)
    return (centred / (centred.square().sum() / count).sqrt().clamp(min=1e-30)).float()
