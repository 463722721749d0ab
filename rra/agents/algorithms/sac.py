"""Soft actor-critic (Haarnoja et al., arXiv 1812.05905), and its discrete form (1910.07207)."""

import math

import torch
from torch import Tensor

from rra.agents.base.deep import NetworkAttribute
from rra.agents.base.off_policy import OffPolicyAgent
from rra.agents.buffers.replay import ReplayBatch
from rra.agents.networks.critics import ContinuousQCritic, Critic, DiscreteQCritic
from rra.agents.networks.modules import frozen_copy, polyak_update, root_mean_square
from rra.agents.networks.soft_actors import (
    SoftActor,
    SoftmaxActor,
    SquashedGaussianActor,
    Temperature,
)
from rra.agents.sampling.spaces import Array
from rra.algebra.builtins import dsum
from rra.settings.learners import SACSettings
from rra.targets import statistics
from rra_kernels.capture import captured

_ENTROPY_DISCOUNT = 0.99  # where the objective has none
_ENTROPY_SHARE = 0.3  # of a uniform discrete policy's


class SAC(OffPolicyAgent[SACSettings]):
    """For discrete or bounded continuous actions. See `Agent` and `DeepAgent` for the arguments.

    The entropy bonus is a sum, and the objective need not be. So beside the objective's K values
    Q, each twin critic predicts one more, the discounted entropy to come, H. For `dsum(gamma)`,
    Q + alpha H is the paper's soft Q-function:

        y_Q      = r + gamma E[Q_target(s', a')]
        y_H      = gamma E[H_target(s', a') - log pi(a' | s')]
        L_critic = E[(Q_i(s, a) - y_Q)^2 + (H_i(s, a) - y_H)^2]
        L_actor  = E[alpha log pi(a | s) - min_i (Q_i + alpha H_i)(s, a)]
        L_alpha  = log(alpha) (E[-log pi(a | s)] - target_entropy)

    Each target is from the twin with the lower soft Q. An expectation over the policy is a sum for
    discrete actions, and one reparameterised draw for continuous ones. Under `normalize_targets`,
    each error is in units of its target's running scale.
    """

    Settings = SACSettings
    actor, temperature = NetworkAttribute[SoftActor](), NetworkAttribute[Temperature]()
    critic, target_critic = NetworkAttribute[Critic](), NetworkAttribute[Critic](target_of="critic")

    def setup(self) -> None:
        actions, n_values = self.env_source.actions, self.method.n_values + 1
        shared = self.architecture, self.state_size
        if actions.discrete:
            self.actor = SoftmaxActor(*shared, actions.count("SAC"), self.action_mask)
            self.critic = DiscreteQCritic(*shared, actions.count("SAC"), n_values, twins=True)
        else:
            actions.require_bounds("SAC")
            self.actor = SquashedGaussianActor(*shared, actions.size)
            self.critic = ContinuousQCritic(*shared, actions.size, n_values)
        self.target_critic = frozen_copy(self.critic)
        self.temperature = Temperature(unit=0.0 if self.settings.normalize_actor_loss else 1.0)
        self.actor_optimizer = self.make_optimizer(self.actor, "actor")
        self.critic_optimizer = self.make_optimizer(self.critic, "critic")
        self.temperature_optimizer = self.make_optimizer(
            self.temperature, "ent_coef", learning_rate=self.settings.ent_coef_learning_rate
        )

    def target_entropy(self, states: Tensor) -> Tensor | float:
        """Returns the entropy that the temperature is to hold the policy at, over these states."""
        actions, mask = self.env_source.actions, self.action_mask
        if self.settings.target_entropy is not None:
            return self.settings.target_entropy
        if mask.counts:
            return _ENTROPY_SHARE * mask.allowed(states).float().sum(dim=1).log().mean()
        return (
            _ENTROPY_SHARE * math.log(actions.count("SAC")) if actions.discrete else -actions.size
        )

    def act(self, states: Tensor) -> Tensor:
        return self.actor.mode(states)

    def explore(self, raw_states: Array) -> Array:
        actions: Array = self.sample(raw_states, self.actor.noise(len(raw_states), self.random))
        return actions

    @captured
    def sample(self, raw_states: Tensor, noise: Tensor) -> Tensor:
        return self.actor.sample(self.normalizer(raw_states), noise)

    def train(self, batch: ReplayBatch) -> None:
        count = 0 if self.env_source.actions.discrete else self.settings.batch_size
        self.update(batch, *(self.actor.noise(count, self.random) for _ in range(2)))

    @captured
    def update(self, batch: ReplayBatch, next_noise: Tensor, noise: Tensor) -> None:
        """Takes a gradient step for the critics, the actor and the temperature, in that order."""
        fixed = self.settings.ent_coef
        alpha = self.temperature() if fixed is None else fixed
        self.log("ent_coef", alpha)
        targets = self.targets(batch, next_noise, alpha)
        self.critic.update_scale(targets, self.target_critic)  # PopArt
        self.temperature.set_unit(self.method.score(targets[:, :-1], batch.states))
        self.critic_optimizer.minimize(self.critic_loss, batch, targets)
        self.actor_optimizer.minimize(self.actor_loss, batch, noise, alpha)
        if fixed is None:
            self.temperature_optimizer.minimize(self.temperature_loss, batch)
        polyak_update(self.target_critic, self.critic, self.tau)

    def soft_q(self, values: Tensor, states: Tensor, alpha: Tensor | float) -> Tensor:
        """Returns Q + alpha H, [2, N, M], from the twins' values [2, N, M, K + 1] of M actions."""
        return self.method.score(values[..., :-1], states[:, None]) + alpha * values[..., -1]

    def targets(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor | float) -> Tensor:
        """Returns y_Q and then y_H, [N, K + 1]."""
        policy = self.actor.action_set(batch.next_states, noise)
        twins = policy.values(self.target_critic, batch.next_states)
        lower = self.method.clipped_double_q(twins, self.soft_q(twins, batch.next_states, alpha))
        next_q = policy.expectation(lower[..., :-1])
        next_h = policy.expectation(lower[..., -1] - policy.log_prob)
        gamma = max(self.method.discounts)
        y_h = statistics(
            dsum(gamma if gamma < 1 else _ENTROPY_DISCOUNT),
            torch.zeros_like(batch.signals[..., 0]),
            **batch.recursion(next_h),
        )
        return torch.cat([self.bellman_targets(batch, next_q), y_h[0]], dim=1)

    def critic_loss(self, batch: ReplayBatch, targets: Tensor) -> Tensor:
        """Returns L_critic, averaged over the twins and the K + 1 values."""
        twins = self.critic(batch.states, batch.actions)
        self.log("mean_q", self.method.score(twins[0, :, :-1], batch.states))
        self.log_explained_variance(twins[0, :, :-1], targets[:, :-1])
        return self.critic.normalized_errors(twins, targets).square().mean()

    def actor_loss(self, batch: ReplayBatch, noise: Tensor, alpha: Tensor | float) -> Tensor:
        """Returns L_actor. Under `normalize_actor_loss`, it is in the temperature's unit."""
        policy = self.actor.action_set(batch.states, noise)
        twins = self.soft_q(policy.values(self.critic, batch.states), batch.states, alpha)
        loss = policy.expectation(alpha * policy.log_prob - twins.amin(dim=0)).mean()
        self.temperature.entropy.copy_(policy.entropy().detach())
        self.log("entropy", self.temperature.entropy)
        if policy.actions is not None:
            self.log_actions_at_bound(policy.actions)
        if not self.settings.normalize_actor_loss:
            return loss
        # The first targets may have held no terminal value, and been far smaller than these.
        scale = self.temperature.unit.maximum(1e-4 * root_mean_square(twins.nan_to_num(0, 0, 0)))
        return loss / torch.where(scale == 0, 1, scale)

    def temperature_loss(self, batch: ReplayBatch) -> Tensor:
        """Returns L_alpha, or 0 while alpha has no unit."""
        excess = self.temperature.entropy - self.target_entropy(batch.states)
        return self.temperature.log * torch.where(self.temperature.unit == 0, 0, excess)
