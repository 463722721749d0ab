"""PPO with an adaptive KL penalty in place of clipping (arXiv 1707.06347, section 4).

Run this file, or `rra train CartPole-v1 --algo examples/kl_penalty_ppo.py:KLPenaltyPPO`.
"""

import torch

import rra


class KLPenaltyPPO(rra.PPO):
    """Minimises L = E[-r A + beta KL(pi_old, pi)] + c1 L_value - c2 E[H]."""

    compiled = True  # `loss` does the same operations at every call

    class Settings(rra.PPO.Settings):
        initial_beta: float = 1.0
        desired_kl: float = 0.01

    def setup(self):
        super().setup()
        # Saved with the agent. It is a tensor, so that compiled code sees it change.
        self.beta = torch.tensor(float(self.settings.initial_beta), device=self.device)

    def loss(self, batch):
        log_prob, entropy = self.actor.evaluate_actions(batch.states, batch.actions)
        log_ratio = log_prob - batch.old_log_prob
        ratio = log_ratio.exp()
        kl = (ratio - 1 - log_ratio).mean()
        policy_loss = self.beta * kl - (ratio * batch.advantages).mean()
        value_loss = (
            self.critic.normalized_errors(self.critic(batch.states), batch.targets).square().mean()
        )
        self.log("approx_kl", kl)
        self.log("value_loss", value_loss)
        settings = self.settings
        return policy_loss + settings.vf_coef * value_loss - settings.ent_coef * entropy.mean()

    def train(self, rollout):
        super().train(rollout)
        excess = float(self.approx_kl(rollout.batch)) / self.settings.desired_kl
        if excess > 1.5:
            self.beta *= 2
        elif excess < 1 / 1.5:
            self.beta /= 2
        self.beta.clamp_(1e-4, 1e4)
        self.log("beta", self.beta)


if __name__ == "__main__":
    agent = KLPenaltyPPO("CartPole-v1", "dsum(0.99)").learn(50_000)
    print(agent.evaluate().returns.mean(), agent.diagnostics)
