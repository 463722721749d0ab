"""A finite MDP's least probability of terminating: the delta of the paper's Theorems 2 and 3."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rra.targets.ragged import Array
from rra_envs.problems.table import Table

_MAX_WORK = 3e8  # multiplications: about a second


class Ending:
    """A table's reachable non-terminal states, with their probabilities of terminating."""

    def __init__(self, table: Table) -> None:
        pairs = np.arange(table.states * table.actions).repeat(np.diff(table.first))
        continues, shape = ~table.terminated, (table.states * table.actions, table.states)
        places = pairs[continues], table.next[continues]
        graph = sparse.csr_array(
            (np.ones(len(places[0])), (places[0] // table.actions, places[1])), shape[1:] * 2
        )
        distances = csgraph.dijkstra(graph, indices=table.start.nonzero()[0], min_only=True)
        self.states = np.flatnonzero(np.isfinite(distances))
        kept = (self.states[:, None] * table.actions + np.arange(table.actions)).ravel()
        self._moves = sparse.csr_array((table.probability[continues], places), shape)[kept][
            :, self.states
        ]
        self.exits = np.bincount(pairs, table.probability * table.terminated)[kept].reshape(
            -1, table.actions
        )
        """The probability [state, action] of terminating in one step."""
        self.rewards = table.reward[np.isin(pairs, kept)]
        self.is_deterministic = bool(
            (np.diff(self._moves.indptr) + (self.exits.ravel() > 0) == 1).all()
        )

    def delta(self) -> tuple[float, bool]:
        """Returns delta, and whether it is exact and not only a lower bound.

        Delta is the least positive probability of terminating within `len(states)` steps, over
        deterministic policies.
        """
        count, actions = self.exits.shape
        if self.is_deterministic:
            return 1.0, True
        if count * math.log(actions) + 3 * math.log(count) <= math.log(_MAX_WORK):
            return self._over_all_policies(), True
        bounds = self._least_likely_paths()
        if np.count_nonzero(self.exits) * count * (self._moves.nnz + self.exits.size) <= _MAX_WORK:
            bounds = np.maximum(bounds, self._with_one_exit_kept())
        return float(bounds.min()), False

    def _over_all_policies(self) -> float:
        """Returns delta exactly, by enumerating the deterministic policies."""
        count, actions = self.exits.shape
        moves, least = self._moves.toarray().reshape(count, actions, count), math.inf
        block = max(2**20 // count**2, 1)
        for start in range(0, actions**count, block):
            numbers = np.arange(start, min(start + block, actions**count))
            chosen = np.arange(count), numbers[:, None] // actions ** np.arange(count) % actions
            steps, exits = moves[chosen], self.exits[chosen]
            ended = exits
            for _ in range(count - 1):
                ended = exits + np.einsum("pst,pt->ps", steps, ended)
            least = min(least, ended[ended > 0].min(initial=math.inf))
        return least

    def _least_likely_paths(self) -> Array:
        """Returns a lower bound for each state: the probability of its least likely way to end."""
        count, actions = self.exits.shape
        edges = self._moves.tocoo()
        at_once = np.where(self.exits > 0, self.exits, np.inf).min(axis=1)
        least: Array = at_once
        for _ in range(count - 1):
            longer: Array = at_once.copy()
            with np.errstate(under="ignore"):
                np.minimum.at(longer, edges.row // actions, edges.data * least[edges.col])
            if (longer == least).all() or not longer.all():
                return longer
            least = longer
        return least

    def _with_one_exit_kept(self) -> Array:
        """Returns a lower bound for each state, by fixing one terminating action at a time.

        A policy that can terminate takes some such action whenever it is in that action's state.
        All other actions are chosen to make termination least likely.
        """
        state, action = self.exits.nonzero()
        cases = np.arange(len(state))
        ended = np.zeros((len(self.states), len(cases)))
        for _ in self.states:
            by_action = self.exits[..., None] + (self._moves @ ended).reshape(*self.exits.shape, -1)
            ended = by_action.min(axis=1)
            ended[state, cases] = by_action[state, action, cases]
        return np.asarray(ended.min(axis=1))
