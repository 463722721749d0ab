"""The grid of "Recursive Reward Aggregation", on which objectives disagree about the best path."""

from typing import Any

import numpy as np

from rra_envs.base.simulation import Array, batched_entry_point
from rra_envs.problems.tabular import Tabular

REWARDS = np.array([[-5, -4, -1, -2], [-3, -6, -7, -1], [-2, -2, -2, 10]])
WALL = -10
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def _outcome(row: int, column: int, move: tuple[int, int]) -> tuple[float, int, float, bool]:
    rows, columns = REWARDS.shape
    here, goal = row * columns + column, REWARDS.size - 1
    row, column = row + move[0], column + move[1]
    if here == goal:
        return 1.0, goal, 0.0, True
    if not (0 <= row < rows and 0 <= column < columns):
        return 1.0, here, WALL, False
    there = row * columns + column
    return 1.0, there, REWARDS[row, column], there == goal


class Grid(Tabular):
    """A 3 x 4 grid world, from top left to bottom right. The reward is that of the cell entered."""

    id = "rra/Grid-v0"

    def __init__(self, render_mode: str | None = None) -> None:
        table = [[[_outcome(y, x, move)] for move in MOVES.values()] for y, x in np.ndindex(3, 4)]
        super().__init__(table, 0, render_mode)

    def arguments(self) -> dict[str, Any]:
        return {}

    def _cells(self) -> Array:
        return REWARDS


make_batched = batched_entry_point(Grid)
