"""Value iteration over the pairs of a state and a running statistic."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph, linalg

from rra.algebra import Aggregator, as_objective
from rra.exact.product import Array, Layer, Product
from rra.targets.channels import channels_of
from rra_envs.problems.table import table_of

_SWEEPS_PER_SOLVE = 500
_CONVERGED, _TIE = 1e-14, 1e-11  # relative to the largest value


class OptimalPolicy:
    """An optimal policy with memory. Call it with the state and the last reward, at first None.

    It takes `info` as an agent's policy does, and ignores it.
    """

    def __init__(self, product: Product, actions: Array) -> None:
        self._product, self._actions = product, actions
        self._node: Array | None = None
        self._action = 0

    def __call__(self, state: int, reward: ArrayLike | None = None, info: Any = None) -> int:
        if reward is None:
            self._node = self._product.initial_nodes(np.array([state]))
        elif self._node is None:
            raise ValueError("an episode's first call must have reward=None")
        else:
            product, rewards, states = self._product, np.array([reward], float), np.array([state])
            if rewards.shape[1:] != product.table.reward.shape[1:]:
                example = product.table.reward[0].tolist()
                raise ValueError(f"the table's rewards are like {example}, but got {reward!r}")
            inputs = product.inputs(rewards, states, np.array([self._action]))
            _, _, self._node = product.advance(self._node, inputs, states, np.zeros(1, bool))
        index = self._product.find(self._node)
        if index is None:
            raise ValueError(
                f"state {state} cannot be reached this way, within the horizon that was solved"
            )
        self._action = int(self._actions[index])
        return self._action


@dataclass(frozen=True)
class Solution:
    """The result of `solve`."""

    value: float
    """The best expected value of the objective."""
    states: int
    """How many pairs of state and running statistic can be reached."""
    _product: Product = field(repr=False)
    _actions: Array = field(repr=False)

    def policy(self) -> OptimalPolicy:
        """Returns a policy that attains `value`. It breaks ties towards the episode's end."""
        return OptimalPolicy(self._product, self._actions)


def _q_values(layer: Layer, values: Array, product: Product) -> Array:
    """Returns the Bellman backup [nodes, actions] of a layer. `values[-1]` is the terminal 0."""
    q = layer.probability * (layer.reward + product.discount * values[layer.successor])
    return np.bincount(layer.pair - layer.pair[0], q).reshape(-1, product.table.actions)


def _evaluate_greedy(product: Product, transitions: Layer, values: Array) -> Array:
    """Returns the greedy policy's exact values, for which sweeps would need 1 / (1 - discount)."""
    size, (state, action) = len(product), np.divmod(transitions.pair, product.table.actions)
    taken = action == _q_values(transitions, values, product).argmax(axis=1)[state]
    continues = taken & (transitions.successor >= 0)
    edges = state[continues], transitions.successor[continues]
    moves = sparse.csc_array((transitions.probability[continues], edges), shape=(size, size))
    rewards = np.bincount(state[taken], (transitions.probability * transitions.reward)[taken], size)
    return np.asarray(linalg.spsolve(sparse.eye_array(size) - product.discount * moves, rewards))


def _value_iteration(product: Product, transitions: Layer) -> Array:
    """Returns each node's optimal value, followed by a 0 for the episode's end."""
    values = np.zeros(len(product) + 1)
    for layer in reversed(product.layers):  # exact, if each step leads to a later layer
        best = _q_values(layer, values, product).max(axis=1)
        first = layer.pair[0] // product.table.actions
        values[first : first + len(best)] = best
    patience, change_before, sweeps = len(product) + 100, np.inf, 0
    while True:
        new = _q_values(transitions, values, product).max(axis=1)
        change = np.abs(new - values[:-1])[new != values[:-1]].max(initial=0)
        values[:-1], sweeps = new, sweeps + 1
        if not change > _CONVERGED * np.abs(new[np.isfinite(new)]).max(initial=0):
            return values
        if product.discount < 1 and sweeps % _SWEEPS_PER_SOLVE == 0:
            values[:-1] = _evaluate_greedy(product, transitions, values)
        if product.discount == 1 and sweeps % patience == 0:
            if change > change_before * (1 - 1e-6):
                raise ValueError(
                    "the value does not settle, since episodes can go on for ever: give a horizon"
                )
            change_before = change


def _greedy_actions(product: Product, transitions: Layer, values: Array) -> Array:
    """Returns an optimal action for each node.

    Without a discount, a cycle can tie with real progress, so a tie goes to the action nearest to
    the episode's end.
    """
    size, actions = len(product), product.table.actions
    q = _q_values(transitions, values, product)
    tolerance = _TIE * np.abs(q[np.isfinite(q)]).max(initial=0) if product.discount == 1 else 0
    best = q >= (values[:-1] - tolerance - _TIE * np.abs(values[:-1]))[:, None]
    best |= q == values[:-1, None]
    good = best.ravel()[transitions.pair]
    source, successor = transitions.pair[good] // actions, transitions.successor[good] % (size + 1)
    # With no way to the end, a state whose value is 0 serves as the goal instead.
    settled = np.flatnonzero(np.abs(values[:-1]) <= tolerance)
    lengths = np.concatenate([np.ones(len(source)), np.full(len(settled), 1e12)])
    edges = (
        np.concatenate([successor, np.full(len(settled), size)]),
        np.concatenate([source, settled]),
    )
    _, once = np.unique(edges[0] * (size + 1) + edges[1], return_index=True)
    graph = sparse.csr_array(
        (lengths[once], (edges[0][once], edges[1][once])), shape=(size + 1, size + 1)
    )
    distance = np.minimum(csgraph.dijkstra(graph, indices=size), 1e18)
    nearest = np.full(size * actions, np.inf)
    np.minimum.at(nearest, transitions.pair[good], distance[successor])
    return nearest.reshape(size, actions).argmin(axis=1)


def solve(
    table_or_env: Any, objective: Aggregator | str, start: Any = None, horizon: int | None = None
) -> Solution:
    """Returns the best expected value of a per-episode objective, over policies with memory.

    Args:
        table_or_env: `P[state][action] = [(probability, next state, reward, terminated), ...]`,
            or an environment that has such a `P`, or its id. A reward may be a tuple.
        objective: An objective that can run forwards and is not pooled. It may read `reward` or
            `reward[i]`, `observation` (the next state) and `action` (its index).
        start: A state, or a probability for each. By default the environment's own, or else 0.
        horizon: The most steps in an episode. By default the environment's time limit, unless all
            of the objective is discounted.
    """
    objective = as_objective(objective)
    if objective.is_pooled:
        raise ValueError(
            f"{objective} is pooled, and solve takes per-episode objectives, such as mean() / std()"
        )
    if horizon is not None and not (isinstance(horizon, Integral) and horizon >= 1):
        raise ValueError(f"horizon must be a whole number, 1 or more, not {horizon!r}")
    table, limit = table_of(table_or_env, start)
    if horizon is None and channels_of(objective, None).discounts.max() == 1:
        horizon = limit

    product = Product(table, objective, horizon)
    transitions = Layer(*map(np.concatenate, zip(*product.layers, strict=True)))
    with np.errstate(invalid="ignore"):
        values = _value_iteration(product, transitions)
        if np.isnan(values).any():
            raise ValueError(f"{objective} is NaN on some of this MDP's episodes")
        actions = _greedy_actions(product, transitions, values)
    value = product.offset + table.start[table.start > 0] @ values[product.starts]
    return Solution(float(value), len(product), product, actions)
