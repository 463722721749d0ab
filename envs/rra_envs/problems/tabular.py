"""Any finite MDP, from its table."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from rra_envs.base.simulation import (
    Array,
    Outcome,
    Simulation,
    State,
    all_false,
    batched_entry_point,
)
from rra_envs.problems.drawing import shaded, with_agent
from rra_envs.problems.table import Table

_CELL = 48


class Tabular(Simulation):
    """The MDP `P[state][action] = [(probability, next state, reward, terminated), ...]`.

    `start` is the initial state, or a probability for each state. Where the rewards are tuples, a
    step's reward is an array in `reward_space`, as in MO-Gymnasium.
    """

    id = "rra/Tabular-v0"
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, P: Any = None, start: Any = 0, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        if P is None:
            raise ValueError(f'give a table, as in gymnasium.make("{self.id}", P=table)')
        self._table = table = Table(P, start)
        self.P, self.initial_state_distrib = table.as_lists(), table.start
        self.observation_space = Discrete(table.states)
        self.action_space = Discrete(table.actions)
        if table.reward.ndim > 1:
            self.reward_space = Box(table.reward.min(0), table.reward.max(0), dtype=np.float64)
        # A pair's probabilities sum to 1, so its outcomes share out the interval [pair, pair + 1).
        self._edges = np.cumsum(table.probability)

    def arguments(self) -> dict[str, Any]:
        return {"P": self.P, "start": self.initial_state_distrib.tolist()}

    def initial_state(self, count: int, random: np.random.Generator) -> State:
        edges = np.cumsum(self.initial_state_distrib)
        return {"state": edges.searchsorted(random.random(count) * edges[-1], "right")}

    def observe(self, state: State) -> Array:
        return state["state"].copy()

    def transition(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        table = self._table
        pair = state["state"] * table.actions + actions.astype(int)
        drawn = self._edges.searchsorted(pair + random.random(len(pair)), "right")
        drawn = np.minimum(np.maximum(drawn, table.first[pair]), table.first[pair + 1] - 1)
        state["state"] = table.next[drawn]
        return table.reward[drawn], table.terminated[drawn], all_false(pair), {}

    def _cells(self) -> Array:
        """Returns the number to render for each state, laid out as [row, column]."""
        return np.arange(self._table.states)[None]

    def render(self) -> Any:
        cells = self._cells()
        here = divmod(int(self.state["state"][0]), cells.shape[1])
        if self.render_mode == "rgb_array":
            row, column = (np.array(here) + 0.5) * _CELL
            return with_agent(shaded(cells, _CELL), row, column, _CELL / 4)
        texts = np.char.mod(" %3g ", cells)
        texts[here] = f"[{cells[here]:3g}]"
        return "\n".join(map("".join, texts)) + "\n" if self.render_mode else None


make_batched = batched_entry_point(Tabular)
