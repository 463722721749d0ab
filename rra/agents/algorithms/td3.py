"""Twin delayed deep deterministic policy gradient (Fujimoto et al., arXiv 1802.09477)."""

import numpy as np
import torch
from torch import Tensor

from rra.agents.base.deep import NetworkAttribute
from rra.agents.base.off_policy import OffPolicyAgent
from rra.agents.buffers.replay import ReplayBatch
from rra.agents.networks.critics import ContinuousQCritic
from rra.agents.networks.modules import Network, frozen_copy, polyak_update, root_mean_square
from rra.agents.sampling.spaces import Array
from rra.settings.learners import TD3Settings
from rra_kernels.capture import captured

_SATURATION = 3.0  # beyond this, tanh passes on under 1% of a gradient


class TD3(OffPolicyAgent[TD3Settings]):
    """For bounded continuous actions. See `Agent` and `DeepAgent` for the arguments.

    The policy is pi(s) = tanh(actor(s)), where -1 and 1 stand for the bounds. As in the paper's
    algorithm 1, the actor is updated once for every `policy_delay` updates of the twin critics:

        a'       = pi_target(s') + clip(sigma N(0, 1), -c, c)
        y        = r + gamma min_i Q_target_i(s', a')
        L_critic = E[((Q_i(s, a) - y) / scale)^2]
        L_actor  = -E[Q_1(s, pi(s))]

    where sigma and c are `target_policy_noise` and `target_noise_clip`, and the scale follows y's
    under `normalize_targets`. That is for `dsum(gamma)`. For another objective, Q has K values,
    `method.score` makes them one number, and `bellman_targets` gives y.
    """

    Settings = TD3Settings
    actor, critic = NetworkAttribute[Network](), NetworkAttribute[ContinuousQCritic]()
    target_actor = NetworkAttribute[Network](target_of="actor")
    target_critic = NetworkAttribute[ContinuousQCritic](target_of="critic")

    def setup(self) -> None:
        actions, n_values = self.env_source.actions, self.method.n_values
        if actions.discrete:
            raise ValueError("TD3 needs a Box action space: for this one, use PPO, A2C, DQN or SAC")
        actions.require_bounds("TD3")
        self.actor = Network(self.architecture, self.state_size, actions.size)
        self.critic = ContinuousQCritic(self.architecture, self.state_size, actions.size, n_values)
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        self.actor_optimizer = self.make_optimizer(self.actor, "actor")
        self.critic_optimizer = self.make_optimizer(self.critic, "critic")

    def normal_noise(self, count: int) -> Array:
        """Returns draws of N(0, 1) for `count` actions, [count, size]."""
        return self.random.standard_normal((count, self.env_source.actions.size), np.float32)

    def act(self, states: Tensor) -> Tensor:
        return torch.tanh(self.actor(states))

    def explore(self, raw_states: Array) -> Array:
        actions: Array = self.noisy_actions(raw_states, self.normal_noise(len(raw_states)))
        return actions

    @captured
    def noisy_actions(self, raw_states: Tensor, noise: Tensor) -> Tensor:
        actions = self.act(self.normalizer(raw_states))
        return (actions + self.settings.action_noise * noise).clamp(-1, 1)

    def train(self, batch: ReplayBatch) -> None:
        self.update_critic(batch, self.normal_noise(self.settings.batch_size))
        if self.n_updates % self.settings.policy_delay == 0:
            self.update_actor_and_targets(batch)

    @captured
    def update_critic(self, batch: ReplayBatch, noise: Tensor) -> None:
        targets = self.targets(batch, noise)
        self.critic.update_scale(targets, self.target_critic)  # PopArt
        self.critic_optimizer.minimize(self.critic_loss, batch, targets)

    @captured
    def update_actor_and_targets(self, batch: ReplayBatch) -> None:
        self.actor_optimizer.minimize(self.actor_loss, batch)
        polyak_update(self.target_actor, self.actor, self.tau)
        polyak_update(self.target_critic, self.critic, self.tau)

    def targets(self, batch: ReplayBatch, noise: Tensor) -> Tensor:
        """Returns y, [N, K], by target policy smoothing and clipped double Q-learning."""
        sigma, c = self.settings.target_policy_noise, self.settings.target_noise_clip
        next_actions = self.target_actor(batch.next_states).tanh() + (sigma * noise).clamp(-c, c)
        twins = self.target_critic(batch.next_states, next_actions.clamp(-1, 1))  # [2, N, K]
        scores = self.method.score(twins, batch.next_states)
        return self.bellman_targets(batch, self.method.clipped_double_q(twins, scores))

    def critic_loss(self, batch: ReplayBatch, targets: Tensor) -> Tensor:
        """Returns L_critic, averaged over the twins."""
        twins = self.critic(batch.states, batch.actions)
        self.log("mean_q", self.method.score(twins[0], batch.states))
        self.log_explained_variance(twins[0], targets)
        return self.critic.normalized_errors(twins, targets).square().mean()

    def actor_loss(self, batch: ReplayBatch) -> Tensor:
        """Returns L_actor / (std(Q) + 0.01 |E[Q]|) + saturation_penalty E[relu(|actor(s)| - 3)^2].

        Under `normalize_actor_loss=False` and `saturation_penalty=0`, that is the paper's.
        """
        unsquashed: Tensor = self.actor(batch.states)
        actions = unsquashed.tanh()
        q = self.method.score(self.critic(batch.states, actions, first_only=True), batch.states)
        loss: Tensor = -q.mean()
        if self.settings.normalize_actor_loss:
            scale = root_mean_square(q - q.mean()) + 0.01 * loss.abs().detach()
            loss = loss / torch.where(scale == 0, 1, scale)
        # Without this, an actor that an early critic sent far out would stay there.
        saturation = (unsquashed.abs() - _SATURATION).relu().square().mean()
        self.log_actions_at_bound(actions)
        return loss + self.settings.saturation_penalty * saturation
