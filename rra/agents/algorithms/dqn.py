"""Deep Q-learning (Mnih et al., arXiv 1312.5602), with double Q-learning (arXiv 1509.06461)."""

import torch
from torch import Tensor

from rra.agents.base.deep import NetworkAttribute
from rra.agents.base.off_policy import OffPolicyAgent
from rra.agents.buffers.replay import ReplayBatch
from rra.agents.networks.critics import DiscreteQCritic
from rra.agents.networks.modules import frozen_copy, polyak_update
from rra.agents.sampling.spaces import Array
from rra.settings.learners import DQNSettings
from rra_kernels.capture import captured


class DQN(OffPolicyAgent[DQNSettings]):
    """For discrete actions. See `Agent` and `DeepAgent` for the arguments.

    It acts epsilon-greedily, and takes gradient steps on

        L = E[(Q(s, a) - y)^2],  y = r + gamma Q_target(s', argmax_a' Q(s', a'))

    That is for `dsum(gamma)` and one step. In general Q has K values, the argmax is over their
    `method.score`, and `bellman_targets` gives y for `n_steps` steps. The error is in units of y's
    running scale, under `normalize_targets`.
    """

    Settings = DQNSettings
    critic = NetworkAttribute[DiscreteQCritic]()
    target_critic = NetworkAttribute[DiscreteQCritic](target_of="critic")

    def setup(self) -> None:
        n_actions, n_values = self.env_source.actions.count("DQN"), self.method.n_values
        self.critic = DiscreteQCritic(self.architecture, self.state_size, n_actions, n_values)
        self.target_critic = frozen_copy(self.critic)
        self.optimizer = self.make_optimizer(self.critic, max_grad_norm=self.settings.max_grad_norm)
        self.target_updated_at = 0.0

    def greedy(self, critic: DiscreteQCritic, states: Tensor) -> Tensor:
        """Returns the allowed actions [N, 1] whose values have the highest score."""
        scores = self.method.score(critic(states), states[:, None])
        return self.action_mask.best(scores, states)

    def act(self, states: Tensor) -> Tensor:
        return self.greedy(self.critic, states)

    def explore(self, raw_states: Array) -> Array:
        epsilon = self.settings.exploration_rate(self.steps, self.total_steps)
        self.log("exploration_rate", epsilon)
        uniform = self.random.random((len(raw_states), 1))
        actions: Array = self.epsilon_greedy(raw_states, uniform, epsilon)
        return actions

    @captured
    def epsilon_greedy(self, raw_states: Tensor, uniform: Tensor, epsilon: Tensor) -> Tensor:
        """A draw that is below epsilon is uniform there, so it can choose the random action too."""
        count = self.env_source.actions.count("DQN")
        random = self.action_mask.nth_allowed(raw_states, uniform / epsilon, count)
        return torch.where(uniform < epsilon, random, self.act(self.normalizer(raw_states)))

    def cuts_trace(self, states: Tensor, actions: Tensor) -> Tensor:
        """Watkins' cut: what followed an action that is not greedy says nothing of the policy."""
        if not self.settings.cut_traces:
            return super().cuts_trace(states, actions)
        return (self.act(states) != actions)[:, 0]

    def train(self, batch: ReplayBatch) -> None:
        now = self.steps + self.offline_steps
        if now - self.target_updated_at >= self.settings.target_update_interval:
            self.update_target()
            self.target_updated_at = now
        self.update(batch)

    @captured
    def update_target(self) -> None:
        polyak_update(self.target_critic, self.critic, self.tau)

    @captured
    def update(self, batch: ReplayBatch) -> None:
        """Takes one gradient step."""
        targets = self.targets(batch)
        self.critic.update_scale(targets, self.target_critic)  # PopArt
        self.optimizer.minimize(self.loss, batch, targets)

    def targets(self, batch: ReplayBatch) -> Tensor:
        """Returns y, [N, K]."""
        chooser = self.critic if self.settings.double_q else self.target_critic
        next_actions = self.greedy(chooser, batch.next_states)
        return self.bellman_targets(batch, self.target_critic(batch.next_states, next_actions))

    def loss(self, batch: ReplayBatch, targets: Tensor) -> Tensor:
        """Returns L on a minibatch."""
        q = self.critic(batch.states, batch.actions)
        self.log("mean_q", self.method.score(q, batch.states))
        self.log_explained_variance(q, targets)
        return self.critic.normalized_errors(q, targets).square().mean()
