"""DQN with a loss of its own: Huber's, plus a penalty on Q (DQN-Reg, arXiv 2101.03958).

Run this file, or `rra train CartPole-v1 --algo examples/regularized_dqn.py:RegularizedDQN`.
"""

import torch
from torch.nn import functional

import rra


class RegularizedDQN(rra.DQN):
    """Minimises L = E[huber(Q(s, a) - y) + penalty Q(s, a)], which works against overestimation."""

    compiled = True  # `loss` does the same operations at every call

    class Settings(rra.DQN.Settings):
        huber_delta = 1.0
        penalty = 0.001  # like any float setting, it can be given a schedule

    def loss(self, batch, targets):
        q = self.critic(batch.states, batch.actions)  # [N, K]
        errors = self.critic.normalized_errors(
            q, targets
        )  # q - targets, over the targets' running scale
        huber = functional.huber_loss(
            errors, torch.zeros_like(errors), delta=self.settings.huber_delta
        )
        self.log("mean_q", self.method.score(q, batch.states))
        self.log("huber_loss", huber)
        # With the targets fixed, the errors' mean has the gradient of Q's.
        return huber + self.settings.penalty * errors.mean()


if __name__ == "__main__":
    agent = RegularizedDQN("CartPole-v1", "dsum(0.99)", penalty=lambda left: 0.001 * left)
    agent.learn(50_000)
    print(agent.evaluate().returns.mean(), agent.diagnostics)
