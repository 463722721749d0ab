"""A reach-avoid task, and the starts from which value iteration can succeed at it."""

from functools import cache

import gymnasium
import numpy as np
from scipy.ndimage import map_coordinates

STEPS, SPEED, CURRENT = 40, 0.1, np.array([0.0, 0.07])
GOAL, GOAL_RADIUS = np.array([0.0, 0.6]), 0.2
ROCKS = np.array([[0.0, 0.0, 0.3], [-0.6, 0.45, 0.2], [0.65, -0.4, 0.2]])  # x, y, radius


def goal_margin(points):
    return GOAL_RADIUS - np.linalg.norm(points - GOAL, axis=-1)


def safety_margin(points):
    to_rocks = np.linalg.norm(points[..., None, :] - ROCKS[:, :2], axis=-1) - ROCKS[:, 2]
    return np.minimum(to_rocks.min(axis=-1), 1 - np.abs(points).max(axis=-1))


def moved(points, actions):
    """The engine is weak across the current, and cannot hold the boat against it."""
    return np.clip(points + CURRENT + SPEED * actions * [1, 0.5], -1.2, 1.2)


def safe_starts(count, random):
    """Uniform over the open water: a boat that starts on a rock has failed already."""
    points = random.uniform(-1, 1, (2 * count + 20, 2))
    return points[safety_margin(points) > 0][:count]


class Boat(gymnasium.Env):
    """Drifts up a channel, past rocks. It has no reward: the margins are in its info."""

    observation_space = gymnasium.spaces.Box(-1.2, 1.2, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = options["start"] if options else safe_starts(1, self.np_random)[0]
        return self.point, {}

    def step(self, action):
        self.point = moved(self.point, action)
        goal, safe = goal_margin(self.point), safety_margin(self.point)
        return self.point, 0.0, bool(goal > 0 or safe <= 0), False, {"goal": goal, "safe": safe}


def optimal_values(starts, cells=241):
    """max over policies of reach_avoid(goal, safe), by value iteration on a grid."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1.2, 1.2, cells)] * 2, indexing="ij"), axis=-1)
    actions = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5)] * 2), axis=-1).reshape(-1, 2)

    def backup(points, later):
        reached = moved(points[..., None, :], actions)
        places = np.moveaxis((reached + 1.2) / 2.4 * (cells - 1), -1, 0)
        best = np.maximum(
            goal_margin(reached), map_coordinates(later, places, order=1, mode="nearest")
        )
        return np.minimum(safety_margin(reached), best).max(axis=-1)

    values = np.full((cells, cells), -9.0)
    for _ in range(STEPS - 1):
        values = backup(grid, values)
    return backup(starts, values)


@cache
def feasible_starts():
    starts = safe_starts(2000, np.random.default_rng(0))
    return starts[optimal_values(starts) > 0]
