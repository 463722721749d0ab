"""The product of a finite MDP and an objective's running statistic, which is an ordinary MDP."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rra.algebra import Aggregator
from rra.algebra.quantities import missing_quantity, quantity
from rra.targets.channels import ELAPSED, TERMINATED, TRUNCATED, channels_of
from rra_envs.problems.table import Table
from rra_kernels.function import Function
from rra_kernels.scan import states

Array = NDArray[Any]

MAX_STATES = 1_000_000
MAX_TRANSITIONS = 20_000_000
MAX_DEPTH = 20_000
_DROPPED_BITS = 12  # of the mantissa's 52, so that sums in any order give the same node


class Layer(NamedTuple):
    """The transitions out of the states that were first reached after the same number of steps."""

    pair: Array
    """The index of the node and action: node * actions + action."""
    probability: Array
    reward: Array
    """The objective's signal for the step."""
    successor: Array
    """The index of the next node, or -1 where the episode ends."""


class Product:
    """The reachable part of the product MDP, found breadth first.

    A node is a row: the table's state, the steps taken (where they matter), and the running
    statistic.
    """

    def __init__(self, table: Table, objective: Aggregator, horizon: int | None) -> None:
        self.table, self._horizon = table, horizon
        self._names = objective.fold.reads
        actions = np.arange(table.states * table.actions).repeat(np.diff(table.first))
        self._inputs = self.inputs(table.reward, table.next, actions % table.actions)
        channels = channels_of(objective, None)
        sizes = map(np.abs, channels.step_sizes(self._inputs or [0.0]))
        self._bounds = channels.reach * [x.max(where=~np.isnan(x), initial=0) for x in sizes]
        self.discount, self.offset = float(channels.discounts.max()), channels.offset
        self._relative = channels.discounts / (self.discount or 1)
        self._initial = channels.scan.initial
        parameters = [*map(quantity, self._names), ELAPSED, TERMINATED, TRUNCATED]
        self._step = Function(
            [*parameters, *states(len(self._initial))],
            channels.scan.outputs[0][: len(self._relative) + len(self._initial)],
        )
        self._last_time = 0.0
        if horizon is not None:
            self._last_time = np.inf
        elif len(channels.fading):  # until the faster discounts have decayed to nothing
            self._last_time = np.ceil(
                -36 / np.log(max(self._relative[channels.fading].max(), 1e-16))
            )

        self._index: dict[bytes, int] = {}
        self.layers: list[Layer] = []
        self.starts, frontier = self._enumerate(self.initial_nodes(np.flatnonzero(table.start)))
        self._transitions = 0
        while len(frontier):
            frontier = self._expand(frontier)

    def __len__(self) -> int:
        return len(self._index)

    def inputs(self, rewards: Array, successors: Array, actions: Array) -> list[Array]:
        """Returns the values [steps] of each quantity that the objective reads."""
        arrays = {"reward": rewards, "observation": successors, "action": actions}
        given: dict[str, Array] = {}
        for key, values in arrays.items():
            if values.ndim == 1:
                given[key] = values.astype(float)
            if values.ndim > 1 or key != "reward":  # a discrete space counts as a vector of one too
                parts = values.reshape(len(values), -1).T.astype(float)
                given |= {f"{key}[{index}]": part for index, part in enumerate(parts)}
        for name in self._names:
            if name not in given:
                raise missing_quantity(name, given)
        return [given[name] for name in self._names]

    def initial_nodes(self, starts: Array) -> Array:
        """Returns the node with which an episode begins, for each start state."""
        return np.column_stack([starts, np.tile([0.0, *self._initial], (len(starts), 1))])

    def advance(
        self, nodes: Array, inputs: list[Array], successor: Array, terminated: Array
    ) -> tuple[Array, Array, Array]:
        """Returns each step's signal, whether it ends the episode, and the node that it reaches."""
        time, count = nodes[:, 1], len(self._relative)
        truncated = time + 1 == self._horizon
        outputs = self._step(*inputs, time + 1, terminated, truncated, *nodes[:, 2:].T)
        found = np.column_stack(np.broadcast_arrays(*outputs, time)[:-1])
        statistic = found[:, count:]
        extremes = statistic[:, : len(self._bounds)]
        extremes.clip(-self._bounds, self._bounds, out=extremes)
        signals = (found[:, :count] * self._relative ** time[:, None]).sum(axis=1)
        reached = np.column_stack([successor, np.minimum(time + 1, self._last_time), statistic])
        return signals, terminated | truncated, reached

    def find(self, node: Array) -> int | None:
        """Returns the index of a node [1, width], or None if it cannot be reached."""
        return self._index.get(_keys(node)[0].tobytes())

    def _enumerate(self, nodes: Array) -> tuple[Array, Array]:
        """Returns each node's index, and the nodes that are new, in the order of their indices."""
        keys, first, inverse = np.unique(_keys(nodes), return_index=True, return_inverse=True)
        known, index = len(self), self._index
        numbers = np.array([index.setdefault(key, len(index)) for key in keys.tolist()], int)
        return numbers[inverse], nodes[first[numbers >= known]]

    def _expand(self, frontier: Array) -> Array:
        """Adds the layer of transitions out of `frontier`, and returns the next frontier."""
        table = self.table
        pairs = (frontier[:, :1].astype(int) * table.actions + np.arange(table.actions)).ravel()
        counts = np.diff(table.first)[pairs]
        self._transitions += counts.sum()
        self._refuse_if_large()
        source = np.repeat(np.arange(len(pairs)), counts)
        outcome = np.arange(len(source)) + (table.first[pairs] - (counts.cumsum() - counts))[source]
        signals, ended, reached = self.advance(
            frontier[source // table.actions],
            [each[outcome] for each in self._inputs],
            table.next[outcome],
            table.terminated[outcome],
        )
        pair = source + (len(self) - len(frontier)) * table.actions
        successor = np.full(len(source), -1)
        successor[~ended], frontier = self._enumerate(reached[~ended])
        self.layers.append(Layer(pair, table.probability[outcome], signals, successor))
        return frontier

    def _refuse_if_large(self) -> None:
        endless = self._horizon is None and len(self.layers) > max(MAX_DEPTH, self.table.states)
        if len(self) > MAX_STATES or self._transitions > MAX_TRANSITIONS or endless:
            advice = "a horizon" if self._horizon is None else "a shorter horizon"
            raise ValueError(
                f"too large to solve exactly: with the running statistic, {len(self.layers):,} "
                f"steps reach {len(self):,} states by {self._transitions:,} transitions, and more "
                f"follow (the limits are {MAX_STATES:,} and {MAX_TRANSITIONS:,}). Give {advice}, "
                "round the rewards to fewer values, or train a learner such as rra.DQN"
            )


def _keys(nodes: Array) -> Array:
    """Returns a hashable key for each node, which ignores rounding errors."""
    bits = (np.ascontiguousarray(nodes) + 0.0).view(np.int64)  # adding 0 turns -0 into 0
    rounded = (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS
    return np.ravel(rounded.view(f"V{8 * nodes.shape[1]}"))
