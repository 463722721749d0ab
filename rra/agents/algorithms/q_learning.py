"""Tabular Q-learning (Watkins and Dayan, 1992)."""

import numpy as np
import torch

from rra.agents.base.agent import Agent
from rra.agents.networks.q_table import MOST_STATES, QTable
from rra.agents.sampling.collector import Collector, TrainingError, Transition
from rra.agents.sampling.spaces import Array
from rra.settings.learners import QLearningSettings

_TIE = 1e-9  # relative
_STEP_SIZE_DECAY = 0.8


class QLearning(Agent[QLearningSettings]):
    """For discrete observations and actions. See `Agent` for the arguments.

    It acts epsilon-greedily, and after each step sets

        Q(s, a) <- Q(s, a) + alpha (y - Q(s, a)),  y = r + gamma Q(s', argmax_a' Q(s', a'))

    That is for `dsum(gamma)`. In general Q has K values, the argmax is over their `method.score`,
    and `method.targets` gives y.
    """

    Settings = QLearningSettings

    def setup(self) -> None:
        parts = self.env_source.observation_parts
        if not all(part.discrete or "float" not in part.dtype for part in parts):
            raise ValueError("QLearning needs discrete observations: for a Box, use DQN")
        self.table = QTable(self.env_source.actions.count("QLearning"), self.method.n_values)

    def greedy(self, rows: Array, states: Array) -> Array:
        """Returns the best actions [N] among those tried, in the states at these rows."""
        tried = self.table.visits[rows] > 0
        scores = self._scores(self.table.values[rows], states[:, None])
        with np.errstate(invalid="ignore"):
            scores = np.where(tried & ~np.isnan(scores), scores, -np.inf)
            best = scores.max(axis=1, keepdims=True)
            tied = tried & ((scores == best) | (scores >= best - _TIE * np.abs(best)))
        # Under `min` and `max` many actions tie, and walking in a circle looks as good as arriving.
        lengths = self.table.steps_left[rows] if self.settings.shortest_ties else 0
        tied |= ~tried.any(axis=1, keepdims=True) & self.allowed(states)
        return np.where(tied, lengths, np.inf).argmin(axis=1)

    def allowed(self, states: Array) -> Array:
        """Returns which actions the states allow, as [N, actions] or else as one True."""
        return self.action_mask.allowed(states) if self.action_mask.counts else np.ones(1, bool)

    def _scores(self, values: Array, states: Array) -> Array:
        return self.method.score(torch.from_numpy(values), torch.from_numpy(states)).numpy()

    def deterministic_actions(self, raw_states: Array) -> Array:
        key = raw_states.tobytes()
        if (actions := self.table.cached_actions.get(key)) is None:
            actions = self.greedy(self.table.find(raw_states), raw_states)[:, None]
            self.table.cache_actions(key, actions)
        return actions

    def explore(self, states: Array) -> Array:
        """Returns the actions [N, 1] to take in training."""
        settings, rows = self.settings, self.table.find_or_add(states)
        actions = self.greedy(rows, states)
        if settings.untried_first:
            untried = (self.table.visits[rows] == 0) & self.allowed(states)
            actions = np.where(untried.any(axis=1), untried.argmax(axis=1), actions)
        epsilon = settings.exploration_rate(self.steps, self.total_steps)
        self.log("exploration_rate", epsilon)
        is_random = self.random.random(len(rows)) < epsilon
        random = self.env_source.random_actions(states, self.random)[:, 0]
        actions = np.where(is_random, random, actions)
        # A running statistic makes the states a deep tree, in which chance seldom finds a new one.
        if settings.directed_exploration and self.policy_features.size:
            distances = self._to_untried(rows[3::4], states[3::4])
            can_reach = distances.min(axis=1) < np.inf
            actions[3::4] = np.where(can_reach, distances.argmin(axis=1), actions[3::4])
        return actions[:, None]

    def _to_untried(self, rows: Array, states: Array) -> Array:
        return np.where(self.allowed(states), self.table.to_untried[rows], np.inf)

    def train(self, step: Transition) -> None:
        """Updates the table from a step in each environment."""
        table = self.table
        rows, next_rows = table.find(step.states), table.find_or_add(step.next_states)
        best = next_rows, self.greedy(next_rows, step.next_states)
        # Nothing is known of a state in which no action has been tried: take it for the end.
        targets = self.targets(
            step, table.values[best], step.terminated | (table.visits[best] == 0)
        )
        steps_left = 1 + np.where(step.terminated, 0, table.steps_left[best])
        nearest = self._to_untried(next_rows, step.next_states).min(axis=1)
        to_untried = np.where(step.terminated | step.truncated, np.inf, 1 + nearest)
        outcomes = np.stack([np.where(step.terminated, -1, next_rows), step.signals.sum(axis=1)], 1)
        q = table.values[rows, step.actions[:, 0]]
        with np.errstate(invalid="ignore"):  # an infinite statistic cannot be averaged
            self.log("loss", np.square(targets - q))
            self.log("mean_q", self._scores(q, step.states))
            for env in np.flatnonzero(step.valid):
                pair = rows[env], step.actions[env, 0]
                alpha = self.step_size(*table.visit(pair, outcomes[env]))
                mixed = table.values[pair] + alpha * (targets[env] - table.values[pair])
                table.values[pair] = np.where(np.isfinite(mixed) & (alpha < 1), mixed, targets[env])
                table.steps_left[pair] += alpha * (steps_left[env] - table.steps_left[pair])
                table.to_untried[pair] = to_untried[env]

    def targets(self, step: Transition, next_values: Array, terminated: Array) -> Array:
        """Returns y, [N, K], given the values [N, K] of the next states."""
        signals, values, ends, truncated = (
            torch.from_numpy(x[None])
            for x in (step.signals, next_values, terminated, step.truncated)
        )
        values = self.method.bootstrap_values(values, truncated)
        return self.method.targets(signals, terminated=ends, next_values=values, lam=0.0)[0].numpy()

    def step_size(self, visits: int, is_deterministic: bool) -> float:
        """Returns alpha for a state and action. They are deterministic if all visits agreed."""
        if visits == 1:
            return 1.0
        if self.settings.learning_rate is not None:
            return float(self.settings.learning_rate)
        return 1.0 if is_deterministic else float(visits**-_STEP_SIZE_DECAY)

    def _round(self, collector: Collector, max_steps: int) -> None:
        step = self._step(collector, self.explore(collector.states))
        self.method.update_weights()
        self.table.cached_actions.clear()
        self._n_updates += 1
        self.train(step)
        self.log("n_states", len(self.table))
        if len(self.table) > MOST_STATES:
            raise TrainingError(
                f"the table passed {MOST_STATES:,} states at step {self.steps}, counting the "
                'running statistic: use DQN, or method="suffix"'
            )
