"""Advantage actor-critic (Mnih et al., arXiv 1602.01783), in its synchronous form."""

from torch import Tensor

from rra.agents.base.on_policy import OnPolicyAgent
from rra.agents.buffers.rollout import Rollout, RolloutBatch
from rra.settings.learners import A2CSettings
from rra_kernels.capture import captured


class A2C(OnPolicyAgent[A2CSettings]):
    """For discrete or continuous actions. See `Agent` and `DeepAgent` for the arguments.

    On each rollout, it takes one gradient step on

        L = -E[log pi(a | s) A] + c1 L_value - c2 E[H(pi(s))]
        L_value = E[((V(s) - V_target) / scale)^2]

    where c1 and c2 are `vf_coef` and `ent_coef`. The scale follows the targets' under
    `normalize_targets`. The objective enters only through the advantages A and the targets.
    """

    Settings = A2CSettings

    def setup(self) -> None:
        super().setup()
        self.optimizer = self.make_optimizer(
            self.networks, max_grad_norm=self.settings.max_grad_norm
        )

    def train(self, rollout: Rollout) -> None:
        self.update(rollout.batch)

    @captured
    def update(self, batch: RolloutBatch) -> None:
        """Takes one gradient step."""
        self.optimizer.minimize(self.loss, batch)

    def loss(self, batch: RolloutBatch) -> Tensor:
        """Returns L on the rollout."""
        settings = self.settings
        log_prob, entropy = self.actor.evaluate_actions(batch.states, batch.actions)
        policy_loss = -(log_prob * batch.advantages).mean()
        value_loss = (
            self.critic.normalized_errors(self.critic(batch.states), batch.targets).square().mean()
        )

        self.log("policy_loss", policy_loss)
        self.log("value_loss", value_loss)
        self.log("entropy", entropy)
        return policy_loss + settings.vf_coef * value_loss - settings.ent_coef * entropy.mean()
