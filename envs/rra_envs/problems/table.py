"""A finite MDP's transition table, checked and as arrays."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rra_envs.base.limits import is_bare, time_limit_of


def _listed(entries: Any, what: str) -> list[Any]:
    try:
        listed = (
            [entries[i] for i in range(len(entries))]
            if isinstance(entries, Mapping)
            else list(entries)
        )
    except (KeyError, TypeError):
        listed = []
    if not listed:
        raise ValueError(f"{what} must be a list, or a dict with the keys 0, 1, ..., and not empty")
    return listed


class Table:
    """Holds `P[state][action] = [(probability, next state, reward, terminated), ...]` as arrays.

    The outcomes of the pair `state * actions + action` are the rows from `first[pair]` up to
    `first[pair + 1]`. `start` is the initial state, or a probability for each state. A reward is a
    number, or everywhere a tuple of k numbers: `reward` is then [outcomes, k].
    """

    def __init__(self, P: Any, start: Any = 0) -> None:
        by_state = [_listed(x, f"P[{s}]") for s, x in enumerate(_listed(P, "P"))]
        self.states, self.actions = len(by_state), len(by_state[0])
        pairs = []
        self._reward_shape: tuple[int, ...] | None = None
        for state, by_action in enumerate(by_state):
            if len(by_action) != self.actions:
                raise ValueError(
                    f"P[{state}] has {len(by_action)} actions, but P[0] has {self.actions}"
                )
            pairs += [self._outcomes(x, f"P[{state}][{a}]") for a, x in enumerate(by_action)]
        self.first = np.cumsum([0, *map(len, pairs)])
        rows = np.concatenate(pairs)
        self.probability, following, terminated = rows[:, :3].T.copy()
        self.reward = rows[:, 3:].reshape(-1, *self._reward_shape or ()).copy()
        self.next, self.terminated = following.astype(int), terminated.astype(bool)
        self.start = self._start(start)

    def _outcomes(self, given: Any, where: str) -> Any:
        """Returns a row for each outcome: probability, next state, terminated, then the reward."""
        try:
            probability, following, rewards, terminated = (
                np.array(each, float) for each in zip(*given, strict=True)
            )
            outcomes = np.column_stack([np.array([probability, following, terminated]).T, rewards])
        except (TypeError, ValueError):
            outcomes = np.zeros((0, 0))
        if outcomes.shape[1] < 4 or not np.isfinite(outcomes).all():
            raise ValueError(
                f"{where} must list finite (probability, next state, reward, terminated)"
            )
        if self._reward_shape not in (None, rewards.shape[1:]):
            raise ValueError(
                f"the rewards of {where} and P[0][0] must all be numbers, or tuples of one length"
            )
        self._reward_shape = rewards.shape[1:]
        if probability.min() < 0 or abs(probability.sum() - 1) > 1e-6:
            raise ValueError(
                f"the probabilities of {where} must sum to 1, not {probability.tolist()}"
            )
        if ((following < 0) | (following >= self.states) | (following % 1 != 0)).any():
            raise ValueError(
                f"{where} leads to {following.tolist()}, but P has {self.states} states"
            )
        outcomes[:, 0] /= probability.sum()
        return outcomes[probability > 0]

    def _start(self, start: Any) -> Any:
        given = np.array(start, float)
        shares = (np.arange(self.states) == given).astype(float) if given.ndim == 0 else given
        if shares.shape != (self.states,) or shares.min() < 0 or not abs(shares.sum() - 1) < 1e-6:
            raise ValueError(
                f"start must be one of {self.states} states, or a probability for each: got {start}"
            )
        return shares / shares.sum()

    def as_lists(self) -> list[list[list[tuple[float, int, Any, bool]]]]:
        columns = self.probability, self.next, self.reward, self.terminated
        rows = list(zip(*(x.tolist() for x in columns), strict=True))
        pairs = [rows[a:b] for a, b in zip(self.first[:-1], self.first[1:], strict=True)]
        return [
            pairs[state * self.actions : (state + 1) * self.actions] for state in range(self.states)
        ]


def table_of(table_or_env: Any, start: Any = None) -> tuple[Table, int | None]:
    """Returns the table and any time limit, from `P`, an environment that has a `P`, or its id."""
    env = gymnasium.make(table_or_env) if isinstance(table_or_env, str) else table_or_env
    if callable(env) or isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError(f"give a table, a single environment or its id, not {env!r}")
    if not isinstance(env, gymnasium.Env):
        return Table(env, 0 if start is None else start), None
    if not is_bare(env):
        raise ValueError(f"the table P knows nothing of the wrappers of {env}: pass a table")
    if not hasattr(env.unwrapped, "P"):
        raise ValueError(f"{env.unwrapped} has no transition table P")
    start = getattr(env.unwrapped, "initial_state_distrib", 0) if start is None else start
    return Table(env.unwrapped.P, start), time_limit_of(env)
