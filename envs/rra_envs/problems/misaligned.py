"""The MDPs of arXiv 2407.13279, on which the best discounted policy has a poor total."""

from abc import abstractmethod
from typing import Any

import numpy as np

from rra_envs.base.simulation import Array, batched_entry_point
from rra_envs.problems.tabular import Tabular

_STATES, _ACTIONS = 10, 3  # the last state is terminal


def _terminal(state: int, actions: int) -> list[list[tuple[float, int, float, bool]]]:
    return [[(1.0, state, 0.0, True)]] * actions


class Cycle(Tabular):
    """A three-state MDP whose best policy under `dsum(gamma)` cycles for ever, totalling -inf."""

    id = "rra/Cycle-v0"

    def __init__(self, gamma: float = 0.99, render_mode: str | None = None) -> None:
        first = [[(1.0, 0, -1.0, False)], [(1.0, 1, -1.0, False)]]
        second = [[(1.0, 0, gamma, False)], [(1.0, 2, -1.0, True)]]
        super().__init__([first, second, _terminal(2, 2)], 0, render_mode)
        self._gamma = float(gamma)

    def arguments(self) -> dict[str, Any]:
        return {"gamma": self._gamma}


class _TenStates(Tabular):
    """A random MDP for each `instance`. A step pays 0.1 to 0.2 and the last 20, times `_sign`."""

    _sign: int

    def __init__(self, instance: int = 0, render_mode: str | None = None) -> None:
        random = np.random.default_rng(instance)
        weights = random.uniform(1, 2, (_STATES - 1, _ACTIONS, _STATES))
        weights[..., -1] *= self._may_end(random)
        rewards = self._sign * random.uniform(0.1, 0.2, weights.shape)
        rewards[..., -1] = self._sign * 20
        following = np.broadcast_to(np.arange(_STATES), weights.shape)
        columns = (
            weights / weights.sum(-1, keepdims=True),
            following,
            rewards,
            following == _STATES - 1,
        )
        table = [*np.stack(columns, axis=-1), _terminal(_STATES - 1, _ACTIONS)]
        super().__init__(table, [1 / (_STATES - 1)] * (_STATES - 1) + [0], render_mode)
        self._instance = int(instance)

    @abstractmethod
    def _may_end(self, random: np.random.Generator) -> Array:
        """Returns booleans [state, action] for the pairs that can lead to the terminal state."""

    def arguments(self) -> dict[str, Any]:
        return {"instance": self._instance}


class PositiveMDP(_TenStates):
    """In each state one action never ends the episode. The others may, with a reward of 20."""

    id, _sign = "rra/PositiveMDP-v0", 1

    def _may_end(self, random: np.random.Generator) -> Array:
        return np.asarray(np.arange(_ACTIONS) != random.integers(_ACTIONS, size=(_STATES - 1, 1)))


class NegativeMDP(_TenStates):
    """Only one action in one state may end the episode, at a cost that discounting postpones."""

    id, _sign = "rra/NegativeMDP-v0", -1

    def _may_end(self, random: np.random.Generator) -> Array:
        pairs = np.arange((_STATES - 1) * _ACTIONS).reshape(-1, _ACTIONS)
        return np.asarray(pairs == random.integers(pairs.size))


make_batched_cycle = batched_entry_point(Cycle)
make_batched_positive = batched_entry_point(PositiveMDP)
make_batched_negative = batched_entry_point(NegativeMDP)
