"""Proximal policy optimisation (Schulman et al., arXiv 1707.06347)."""

import torch
from torch import Tensor

from rra.agents.base.on_policy import OnPolicyAgent
from rra.agents.buffers.rollout import Rollout, RolloutBatch
from rra.settings.learners import PPOSettings
from rra_kernels.capture import captured


class PPO(OnPolicyAgent[PPOSettings]):
    """For discrete or continuous actions. See `Agent` and `DeepAgent` for the arguments.

    On each rollout, it takes `n_epochs` passes of gradient steps on the paper's equation 9:

        L = -E[min(r A, clip(r, 1 - eps, 1 + eps) A)] + c1 L_value - c2 E[H(pi(s))]
        L_value = E[((V(s) - V_target) / scale)^2]

    where r = pi(a | s) / pi_old(a | s), and eps, c1 and c2 are `clip_range`, `vf_coef` and
    `ent_coef`. The scale follows the targets' under `normalize_targets`. The objective enters only
    through the advantages A and the targets, of which there are K a state: 1 for `dsum(gamma)`.
    """

    Settings = PPOSettings

    def setup(self) -> None:
        super().setup()
        self.optimizer = self.make_optimizer(
            self.networks, max_grad_norm=self.settings.max_grad_norm
        )

    def train(self, rollout: Rollout) -> None:
        target_kl = self.settings.target_kl
        for _ in range(self.settings.n_epochs):
            for batch in rollout.minibatches(self.settings.batch_size, self.random):
                self.update(batch)
            if target_kl is not None and self.approx_kl(rollout.batch) > 1.5 * float(target_kl):
                break

    @captured
    def update(self, batch: RolloutBatch) -> None:
        """Takes one gradient step. Gradients are on only while `minimize` calls the loss."""
        self.optimizer.minimize(self.loss, batch)

    def loss(self, batch: RolloutBatch) -> Tensor:
        """Returns L on a minibatch."""
        settings, eps = self.settings, self.settings.clip_range
        log_prob, entropy = self.actor.evaluate_actions(batch.states, batch.actions)
        log_ratio = log_prob - batch.old_log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - eps, 1 + eps)
        policy_loss = -torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
        value_loss = (
            self.critic.normalized_errors(self.critic(batch.states), batch.targets).square().mean()
        )

        self.log("policy_gradient_loss", policy_loss)
        self.log("value_loss", value_loss)
        self.log("entropy", entropy)
        self.log("approx_kl", ratio - 1 - log_ratio)
        self.log("clip_fraction", ratio != clipped)
        return policy_loss + settings.vf_coef * value_loss - settings.ent_coef * entropy.mean()

    @captured
    def approx_kl(self, batch: RolloutBatch) -> Tensor:
        """Returns KL(pi_old, pi), by the unbiased estimate E[r - 1 - log r]."""
        log_prob, _ = self.actor.evaluate_actions(batch.states, batch.actions)
        log_ratio = log_prob - batch.old_log_prob
        return (log_ratio.exp() - 1 - log_ratio).mean()
