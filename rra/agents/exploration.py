"""Epsilon-greedy exploration, for the learners that value each action."""

from dataclasses import dataclass

from rra.agents.settings import real
from rra.agents.spaces import Actions


@dataclass(frozen=True)
class EpsilonGreedy:
    exploration_initial_eps: float = real(1.0, high=1)
    exploration_final_eps: float = real(0.05, high=1)
    exploration_fraction: float = real(0.3, high=1)
    """The share of training, counted from the agent's first step, over which epsilon falls."""

    def epsilon(self, steps: int, total: int) -> float:
        fallen = min(steps / max(self.exploration_fraction * total, 1), 1)
        return self.exploration_initial_eps + fallen * (
            self.exploration_final_eps - self.exploration_initial_eps
        )


def count_actions(actions: Actions, learner: str) -> int:
    if not actions.discrete or actions.size != 1:
        advice = "PPO or A2C" if actions.discrete else "PPO, A2C, TD3 or SAC"
        raise ValueError(f"{learner} needs a Discrete action space: for this one, use {advice}")
    return int(actions.part.counts[0])
