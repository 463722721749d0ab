"""Tabular Q-learning."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rra.agents.base.agent import Agent
from rra.agents.sampling.collector import Collector, TrainingError
from rra.agents.sampling.spaces import Array
from rra.settings.learners import QLearningSettings
from rra.storage.nesting import prefixed, under

MOST_STATES = 1_000_000
_TIE = 1e-9
_MOST_REMEMBERED_BYTES = 1 << 20
_STEP_SIZE_DECAY = 0.8


class QLearning(Agent[QLearningSettings]):
    """For discrete observations and actions. See `Agent` for the arguments.

    Under `min` and `max` many actions tie, and walking in a circle looks as good as arriving. So
    the table also learns each action's steps to the episode's end, and a tie goes to the fewest.
    """

    Settings = QLearningSettings

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        if not all(
            part.discrete or "float" not in part.dtype for part in self.env_source.observation_parts
        ):
            raise ValueError("QLearning needs discrete observations: for a Box, use DQN")
        shape = 64, self.env_source.actions.count("QLearning")
        self._rows: dict[bytes, int] = {b"": 0}  # row 0 stays empty, for states never seen
        self._chosen: dict[bytes, Array] = {}  # the policy's actions, until the table changes
        self._table = {
            "values": np.zeros((*shape, self.method.width)),
            "steps_left": np.zeros(shape),
            "to_untried": np.zeros(shape),  # steps to the nearest action that has not been tried
            "visits": np.zeros(shape, np.int64),
            "outcome": np.zeros((*shape, 2)),  # the one next row and signal so far; else NaN
        }

    def _keys(self, states: Array) -> list[bytes]:
        """Only the entries that are not 0, which is short for one-hot observations."""
        return [
            np.flatnonzero(x).astype(np.int32).tobytes() + x[x != 0].tobytes() + b"."
            for x in states
        ]

    def _find(self, states: Array) -> Array:
        return np.array([self._rows.get(key, 0) for key in self._keys(states)])

    def _find_or_add(self, states: Array) -> Array:
        rows = np.array([self._rows.setdefault(key, len(self._rows)) for key in self._keys(states)])
        if len(self._rows) > MOST_STATES:
            raise TrainingError(
                f"the table passed {MOST_STATES:,} states at step {self.steps}, counting the "
                'running statistic: use DQN, or method="suffix"'
            )
        while len(self._rows) > len(self._table["visits"]):
            self._table = {
                name: np.concatenate([x, np.zeros_like(x)]) for name, x in self._table.items()
            }
        return rows

    def _greedy(self, rows: Array, states: Array) -> Array:
        tried = self._table["visits"][rows] > 0
        given = self._table["values"][rows], states[:, None]
        scores = self.method.score(*map(torch.from_numpy, given)).numpy()
        with np.errstate(invalid="ignore"):
            scores = np.where(tried & ~np.isnan(scores), scores, -np.inf)
            best = scores.max(axis=1, keepdims=True)
            tied = tried & ((scores == best) | (scores >= best - _TIE * np.abs(best)))
        return np.where(tied, self._table["steps_left"][rows], np.inf).argmin(axis=1)  # type: ignore[no-any-return]

    def _act(self, states: Array) -> Array:
        key = states.tobytes()
        if (actions := self._chosen.get(key)) is None:
            actions = self._greedy(self._find(states), states)[:, None]
            if len(self._chosen) * len(key) < _MOST_REMEMBERED_BYTES and len(states) == 1:
                self._chosen[key] = actions
        return actions

    def _with_scouts(self, rows: Array, actions: Array) -> Array:
        """Every fourth copy heads for an untried action, where the running statistic is seen.

        That makes the states a deep tree, in which chance seldom finds one.
        """
        if not self._tracker.feature_names:
            return actions
        distances = self._table["to_untried"][rows[3::4]]
        actions[3::4] = np.where(
            distances.min(axis=1) < np.inf, distances.argmin(axis=1), actions[3::4]
        )
        return actions

    def _round(self, collector: Collector, most: int) -> None:
        self._chosen = {}
        rows = self._find_or_add(collector.states)
        untried = self._table["visits"][rows] == 0
        actions = np.where(
            untried.any(axis=1), untried.argmax(axis=1), self._greedy(rows, collector.states)
        )
        epsilon = self.settings.epsilon(self.steps, self._last_step)
        explores = self._random.random((collector.size, 1)) < epsilon
        uniform = self.env_source.actions.uniform(collector.size, self._random)
        actions = np.where(explores[:, 0], uniform[:, 0], actions)
        step = self._step(collector, self._with_scouts(rows, actions)[:, None])
        self.method.refresh(self._tracker)

        next_rows = self._find_or_add(step.next_states)
        best = next_rows, self._greedy(next_rows, step.next_states)
        # Nothing is known of a state in which no action has been tried: take it for the end.
        ends = torch.from_numpy(step.terminated | (self._table["visits"][best] == 0))
        next_values = self.method.at_time_limit(
            torch.from_numpy(self._table["values"][best]), torch.from_numpy(step.truncated)
        )
        signals = torch.from_numpy(step.signals)
        targets = self.method.targets(
            signals[None], terminated=ends[None], next_values=next_values[None], lam=0.0
        )
        steps_left = 1 + np.where(step.terminated, 0, self._table["steps_left"][best])
        outcomes = np.stack(
            [np.where(step.terminated, -1, next_rows), step.signals.sum(axis=1)], axis=1
        )
        nearest = self._table["to_untried"][next_rows].min(axis=1)
        to_untried = np.where(step.terminated | step.truncated, np.inf, 1 + nearest)
        for lane in np.flatnonzero(step.valid):
            pair = rows[lane], step.actions[lane, 0]
            self._table["to_untried"][pair] = to_untried[lane]
            self._learn(pair, targets[0, lane].numpy(), steps_left[lane], outcomes[lane])

    def _learn(
        self, pair: tuple[int, int], target: Array, steps_left: float, outcome: Array
    ) -> None:
        table = self._table
        table["visits"][pair] += 1
        certain = table["visits"][pair] == 1 or (table["outcome"][pair] == outcome).all()
        table["outcome"][pair] = outcome if certain else np.nan
        rate = self.settings.learning_rate
        if rate is None or table["visits"][pair] == 1:
            rate = 1 if certain else table["visits"][pair] ** -_STEP_SIZE_DECAY
        old = table["values"][pair]
        with np.errstate(invalid="ignore"):  # an infinite statistic cannot be averaged
            mixed = old + rate * (target - old)
        table["values"][pair] = np.where(np.isfinite(mixed) & (rate < 1), mixed, target)
        table["steps_left"][pair] += rate * (steps_left - table["steps_left"][pair])

    def _tensors(self) -> dict[str, Tensor]:
        keys = {
            "bytes": np.frombuffer(b"".join(self._rows), np.uint8).copy(),
            "lengths": [*map(len, self._rows)],
        }
        table = {name: x[: len(self._rows)] for name, x in self._table.items()}
        return prefixed("table", table) | prefixed("keys", keys)

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        self._table = {name: x.numpy() for name, x in under("table", tensors).items()}
        self._chosen = {}
        self._table.setdefault("to_untried", np.zeros_like(self._table["steps_left"]))
        keys = np.split(
            tensors["keys.bytes"].numpy(), tensors["keys.lengths"].numpy().cumsum()[:-1]
        )
        self._rows = {key.tobytes(): row for row, key in enumerate(keys)}
