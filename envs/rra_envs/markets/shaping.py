"""The shaped rewards that are commonly used to make a discounted sum approximate a Sharpe ratio."""

import numpy as np

from rra_envs.base.simulation import Array, Outcome, Simulation, State

SHAPES = "differential Sharpe", "running Sharpe"
_WARM_UP_STEPS = 10  # until then the moments are too noisy, and the reward is 0


class Shaped(Simulation):
    """Wraps a simulation, and replaces its reward by one of the `SHAPES`. It keeps the `info`.

    The differential Sharpe ratio (Moody and Saffell, 2001) uses moments that decay exponentially
    over `memory` steps, and carry over to new episodes. The running Sharpe reward at step n is n
    times that step's change in the episode's own Sharpe ratio.
    """

    def __init__(self, simulation: Simulation, shape: str, memory: int = 252) -> None:
        super().__init__()
        self._simulation, self._differential = simulation, SHAPES.index(shape) == 0
        self._memory, self._carried_moments = max(memory, 2 * _WARM_UP_STEPS), np.zeros(3)
        self.id, self.time_limit = simulation.id, simulation.time_limit  # type: ignore[misc]
        self.observation_space, self.action_space = (
            simulation.observation_space,
            simulation.action_space,
        )

    def initial_state(self, count: int, random: np.random.Generator) -> State:
        return self._simulation.initial_state(count, random) | {
            "moments": np.tile(self._carried_moments, (count, 1))
        }

    def observe(self, state: State) -> Array:
        return self._simulation.observe(state)

    def transition(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        returns, *others = self._simulation.transition(state, actions, random)
        count, mean, square = state["moments"].T
        mean_change, square_change = returns - mean, returns**2 - square
        count = np.minimum(count + 1, self._memory) if self._differential else count + 1
        after = mean + mean_change / count, square + square_change / count
        state["moments"] = np.stack([count, *after], axis=1)
        std, new_std = (
            np.sqrt((y - x**2).clip(1e-12 * y + 1e-30)) for x, y in ((mean, square), after)
        )
        if self._differential:
            self._carried_moments = state["moments"].mean(axis=0)
            rewards = (square * mean_change - mean * square_change / 2) / std**3
        else:
            rewards = count * (after[0] / new_std - mean / std)
        return np.where((count > _WARM_UP_STEPS) & (square > 0), rewards, 0.0), *others  # type: ignore[return-value]
