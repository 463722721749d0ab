"""Rollouts and advantages, for the learners that improve on their own latest steps."""

import math
from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from rra.agents.base.deep import DeepAgent, NetworkAttribute
from rra.agents.buffers.rollout import Rollout, RolloutBatch
from rra.agents.networks.actors import Actor, CategoricalActor, GaussianActor
from rra.agents.networks.critics import ValueCritic
from rra.agents.sampling.collector import Collector, Transition, allocate
from rra.settings.learners import OnPolicySettings
from rra.storage.nesting import Nest
from rra_kernels.capture import captured

_LOWEST_STD = 0.06  # of the first standard deviation: below this, small steps of the mean are leaps
_STD_FLOOR = 0.4  # of the ceiling
_FEWEST_ROUNDS, _LONGEST_ROLLOUT = 120, 4096  # for lengthened rollouts, in steps
_MAX_PADDED_STEPS = 16_384  # up to here, padding a short rollout is quicker than compiling for it


class OnPolicyAgent[S: OnPolicySettings](DeepAgent[S]):
    """An actor and a critic. In each round it collects a rollout, estimates the advantages by
    GAE(lambda) (arXiv 1506.02438), and gives the rollout to `train`.
    """

    Settings: ClassVar[type[OnPolicySettings]] = OnPolicySettings
    on_policy, activation = True, nn.Tanh
    actor, critic = NetworkAttribute[Actor](), NetworkAttribute[ValueCritic]()
    _collected: Transition | None = None  # [n_steps, n_envs, ...], raw and on the CPU
    _rollout: Rollout | None = None

    def setup(self) -> None:
        """Makes the actor and the critic."""
        actions, settings = self.env_source.actions, self.settings
        if not actions.discrete:
            self.actor = GaussianActor(
                self.architecture, self.state_size, actions.size, settings.log_std_init
            )
        elif settings.mirror_noise:
            raise ValueError("mirror_noise needs continuous actions")
        else:
            counts, mask = actions.part.counts, self.action_mask
            self.actor = CategoricalActor(self.architecture, self.state_size, counts, mask)
        self.critic = ValueCritic(self.architecture, self.state_size, self.method.n_values)

    def act(self, states: Tensor) -> Tensor:
        return self.actor.mode(states)

    @abstractmethod
    def train(self, rollout: Rollout) -> None:
        """Improves the actor and the critic on the latest rollout."""

    def shape_signals(
        self, signals: Tensor, states: Tensor, actions: Tensor, next_states: Tensor
    ) -> Tensor:
        """Returns the signals [T, B, C] to learn from. Override it to add an intrinsic reward."""
        return signals

    @property
    def _rollout_length(self) -> int:
        """The steps of a whole rollout in each environment, during this call of `learn`."""
        settings = self.settings
        room = min((self.total_steps - self._first_step) // _FEWEST_ROUNDS, _LONGEST_ROLLOUT)
        factor = room // (settings.n_steps * settings.n_envs) if settings.lengthen_rollouts else 1
        return settings.n_steps << max(factor.bit_length() - 1, 0)  # few sizes, few compilations

    def _round(self, collector: Collector, max_steps: int) -> None:
        is_first, length = not self.steps, min(self._rollout_length, max_steps)
        self._anneal_std()
        steps = self._collect(collector, length)
        self._follow_warm_up(collector, steps)
        # A new policy hardly depends on its inputs, so their scale may change under it. A trained
        # one must be updated on the inputs that it acted on.
        if is_first:
            self._update_normalizer(steps.states, steps.valid)
        self.method.update_weights()
        if np.count_nonzero(steps.valid):
            rollout = self._rollout_for(steps.valid.size)
            self._compute_advantages(
                rollout.batch, float(length), rollout.order(steps.valid, self.random), *steps
            )
            self._n_updates += 1
            self._run_updates(self.train, rollout)
        if not is_first:
            self._update_normalizer(steps.states, steps.valid)

    def _collect(self, collector: Collector, length: int) -> Transition:
        """Returns `length` new steps in each environment, padded with rows that are not valid."""
        noises = self.actor.noise((length, collector.size), self.random)
        if self.settings.mirror_noise:
            noises[:, 1::2] = -noises[:, :-1:2]
        if self._collected and len(self._collected.valid) != self._rollout_length:
            self._collected = None
        for row, noise in enumerate(noises):
            step = self._step(collector, self._sample_actions(collector.states, noise))
            if self._collected is None:
                self._collected = allocate(step, self._rollout_length)
            for stored, values in zip(self._collected, step, strict=False):
                stored[row] = values
        assert self._collected is not None
        self._collected.valid[length:] = False
        if self._collected.valid.size <= _MAX_PADDED_STEPS:
            return self._collected
        return Transition._make(x[: 1 << (length - 1).bit_length()] for x in self._collected)

    @captured
    def _sample_actions(self, raw_states: Tensor, noise: Tensor) -> Tensor:
        return self.actor.sample(self.normalizer(raw_states), noise)

    def _rollout_for(self, size: int) -> Rollout:
        if self._rollout is None or self._rollout.size != size:
            shapes = self.state_size, self.env_source.actions, self.method.n_values
            self._rollout = Rollout(size, *shapes, self.device)
            self._rollout.compiled = self.method.tracker.compiled
        return self._rollout

    @captured
    def _compute_advantages(
        self, batch: RolloutBatch, length: Tensor, order: Tensor, *steps: Tensor
    ) -> None:
        """Computes the advantages and targets of the steps [T, B], and writes them in `order`."""
        raw_states, actions, signals, raw_next_states, terminated, truncated, valid = steps
        signals = self._training_signals(signals, terminated)
        states, next_states = self.normalizer(raw_states), self.normalizer(raw_next_states)
        values, next_values = self.critic(states), self.critic(next_states)
        is_last_row = torch.arange(1, len(valid) + 1, device=self.device)[:, None] == length
        advantages, targets = self.method.advantages(
            self.shape_signals(signals, states, actions, next_states),
            values,
            states,
            next_values=self.method.bootstrap_values(next_values, truncated),
            terminated=terminated,
            truncated=truncated | is_last_row,
            lam=self.settings.gae_lambda,
        )
        self.critic.update_scale(torch.where(valid[..., None], targets, math.inf).flatten(0, 1))
        states, actions, values, advantages, targets = (
            x.flatten(0, 1)[order] for x in (states, actions, values, advantages, targets)
        )
        if self.settings.normalize_advantage:
            advantages = _standardised(advantages)
        log_prob, _ = self.actor.evaluate_actions(states, actions)
        found = states, actions, log_prob, values, advantages, targets
        for held, field in zip(batch, found, strict=True):
            held.copy_(field)
        self.log_explained_variance(values, targets)
        if isinstance(self.actor, GaussianActor):
            self.log("std", self.actor.effective_log_std.exp())
            self.log_actions_at_bound(actions)

    def _anneal_std(self) -> None:
        if not self.env_source.actions.discrete:
            settings, warm_up = self.settings, self.method.warm_up
            anneals = settings.anneal if settings.anneal_std is None else settings.anneal_std
            share = max(self.progress_remaining, _LOWEST_STD) if anneals else math.inf
            ceiling = settings.log_std_init + math.log(share)
            # Under a worst case or a variance, noise costs so much that a policy would drop it, and
            # stop learning, long before it is good.
            has_floor = anneals and warm_up and warm_up.has_terms and settings.warm_up != 0
            floor = ceiling + math.log(_STD_FLOOR) if has_floor else -math.inf
            self._limit_std(floor, ceiling, self.progress_remaining == 1)

    @captured
    def _limit_std(self, log_floor: Tensor, log_ceiling: Tensor, release: Tensor) -> None:
        assert isinstance(self.actor, GaussianActor)
        self.actor.limit_std(log_floor.float(), log_ceiling.float(), release)

    def state_dict(self) -> Nest:
        return super().state_dict() | {"log_std_cut": getattr(self.actor, "log_std_cut", None)}

    def load_state_dict(self, state: Nest) -> None:
        super().load_state_dict(state)
        if isinstance(self.actor, GaussianActor) and (cut := state["log_std_cut"]) is not None:
            self.actor.log_std_cut.copy_(torch.as_tensor(cut, device=self.device))

    def copy_for_acting(self) -> Self:
        agent = super().copy_for_acting()
        agent._collected = agent._rollout = None
        return agent


def _standardised(advantages: Tensor) -> Tensor:
    """It adds no epsilon of a set size: advantages may be as small as a day's return."""
    centred = advantages.double() - advantages.double().mean()
    return (centred / centred.square().mean().sqrt().clamp(min=1e-30)).float()
