"""The hand-shaped rewards with which a sum is usually made to stand for a Sharpe ratio."""

import numpy as np

from rra_envs.base.simulation import Array, Outcome, Simulation, State

SHAPES = "differential Sharpe", "running Sharpe"
_SETTLING = 10  # steps, before which the moments are too wild to pay on


class Shaped(Simulation):
    """Another simulation's rules, under one of the `SHAPES` of reward.

    The differential Sharpe ratio (Moody and Saffell, 2001) has moments that fade over `memory`
    steps, and carry over to new episodes. The running one pays n times the n-th step's change in
    the episode's own ratio.
    """

    def __init__(self, rules: Simulation, shape: str, memory: int = 252) -> None:
        super().__init__()
        self._rules, self._differential = rules, SHAPES.index(shape) == 0
        self._memory, self._latest = max(memory, 2 * _SETTLING), np.zeros(3)
        self.id, self.time_limit = rules.id, rules.time_limit  # type: ignore[misc]
        self.observation_space, self.action_space = rules.observation_space, rules.action_space

    def begin(self, count: int, random: np.random.Generator) -> State:
        return self._rules.begin(count, random) | {"moments": np.tile(self._latest, (count, 1))}

    def observe(self, state: State) -> Array:
        return self._rules.observe(state)

    def advance(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        returns, *others = self._rules.advance(state, actions, random)
        count, mean, square = state["moments"].T
        rise, square_rise = returns - mean, returns**2 - square
        count = np.minimum(count + 1, self._memory) if self._differential else count + 1
        after = mean + rise / count, square + square_rise / count
        state["moments"] = np.stack([count, *after], axis=1)
        spread, new_spread = (
            np.sqrt((y - x**2).clip(1e-12 * y + 1e-30)) for x, y in ((mean, square), after)
        )
        if self._differential:
            self._latest = state["moments"].mean(axis=0)
            rewards = (square * rise - mean * square_rise / 2) / spread**3
        else:
            rewards = count * (after[0] / new_spread - mean / spread)
        return np.where((count > _SETTLING) & (square > 0), rewards, 0.0), *others  # type: ignore[return-value]
