"""The wind field of "Recursive Reward Aggregation": a peak of reward that pushes the agent away."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rra_envs.base.simulation import (
    Array,
    Outcome,
    Simulation,
    State,
    all_false,
    batched_entry_point,
    clip_symmetric,
)
from rra_envs.problems.drawing import shaded, with_agent

START = (0.8, 0.0)
EDGE = 2.0
_PIXELS = 256


def _reward(distance: Array) -> Array:
    return np.asarray(100 * np.exp(-distance))


class Wind(Simulation):
    """The observation is a position p in [-2, 2]^2, and the reward 100 exp(-|p|), before the move

    p += 0.5 action + 0.3 (-y, x) + 0.1 p / (|p| + 1e-6)^3.
    """

    id = "rra/Wind-v0"
    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = Box(-EDGE, EDGE, (2,), np.float32)
        self.action_space = Box(-1.0, 1.0, (2,), np.float32)

    def initial_state(self, count: int, random: np.random.Generator) -> State:
        return {"position": np.tile(START, (count, 1))}

    def observe(self, state: State) -> Array:
        return state["position"].astype(np.float32)

    def transition(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        position = state["position"].view(complex)  # so that a rotation is a product
        distance = np.abs(position)
        blown = (position * (0.1 * (distance + 1e-6) ** -3.0 + (1 + 0.3j))).view(float)
        state["position"] = clip_symmetric(blown + 0.5 * clip_symmetric(actions, 1.0), EDGE)
        return _reward(distance[:, 0]), all_false(position), all_false(position), {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        axis = np.linspace(-EDGE, EDGE, _PIXELS)
        column, row = (self.state["position"][0] * (1, -1) + EDGE) / (2 * EDGE) * (_PIXELS - 1)
        return with_agent(shaded(_reward(np.hypot(*np.meshgrid(axis, axis)))), row, column, 5)


make_batched = batched_entry_point(Wind)
