"""Plays episodes for a learner, and checks what the environment returns."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from rra.agents.batches import Batch
from rra.agents.spaces import Actions, Array
from rra.targets import Tracker

_RECENT_EPISODES = 100
_LARGEST = 1e30


class TrainingError(ValueError):
    """Training cannot go on. The agent is as it was before the step that failed."""


class Episode(NamedTuple):
    rewards: Array
    terminated: bool


class Transition(NamedTuple):
    """A step in each environment. A state is the flat observation, then the method's features."""

    states: Array
    actions: Array
    signals: Array
    next_states: Array
    """Before any reset."""
    terminated: Array
    truncated: Array
    real: Array
    """False for a filler step, from which nothing may be learned."""


def states_of(observations: Array, features: Array) -> Array:
    if not features.shape[1]:
        return observations
    return np.concatenate([observations, features], axis=1, dtype=np.float32)


class Collector:
    def __init__(
        self,
        batch: Batch,
        actions: Actions,
        tracker: Tracker,
        seeds: np.random.Generator,
        steps: int = 0,
    ) -> None:
        self.size, self.tracker, self.steps = batch.size, tracker, steps
        self._batch, self._actions = batch, actions
        self._rewards = np.empty((64, self.size))
        self._lengths, self._lanes = np.zeros(self.size, int), np.arange(self.size)
        self.finished: deque[tuple[int, Episode]] = deque(maxlen=max(_RECENT_EPISODES, self.size))
        """The latest episodes, each with the environment that played it."""
        observations = batch.reset(seeds)
        self._require_finite("an observation", observations)
        self.states = states_of(observations, tracker.features)

    def _require_finite(self, what: str, values: Array, advice: str = "") -> None:
        if math.isfinite(values.sum()) or np.isfinite(values).all():
            return
        where = np.argwhere(~np.isfinite(values))[0]
        value = "NaN" if np.isnan(values[*where]) else values[*where]
        raise TrainingError(f"{what} is {value} at step {self.steps + where[0] + 1}{advice}")

    def step(self, actions: Array) -> Transition:
        self._require_finite("an action", actions, ": the network has diverged")
        step = self._batch.step(self._actions.for_environment(actions))
        if step.rewards.shape != (self.size,):
            raise TrainingError(
                f"a reward must be one number, not of shape {list(step.rewards.shape[1:])}"
            )
        self._require_finite("the environment's reward", step.rewards)
        self._require_finite("the environment's observation", step.reached)
        signals, features = self.tracker.step(
            step.rewards, step.terminated, step.truncated, step.real
        )
        advice = ": it has no finite value on this episode's rewards, which may be too few"
        self._require_finite("the objective", signals, advice)
        for name, values in (("objective's change", signals), ("running statistic", features)):
            if (size := np.abs(values).max(initial=0)) > _LARGEST:
                raise TrainingError(
                    f"the {name} reaches {size:.3g} at step {self.steps + 1}, too much for a "
                    "float32 network: scale the rewards down with map_rewards"
                )

        if self._lengths.max() == len(self._rewards):
            self._rewards = np.concatenate([self._rewards, np.empty_like(self._rewards)])
        self._rewards[self._lengths, self._lanes] = step.rewards
        self._lengths += 1
        states = self.states
        self.states = reached = states_of(step.reached, features)
        if (ended := step.terminated | step.truncated).any():
            self._require_finite("the environment's observation", step.observations)
            self.states = states_of(step.observations, self.tracker.features)
            for lane in np.flatnonzero(ended & step.real):
                rewards = self._rewards[: self._lengths[lane], lane].copy()
                self.finished.append((int(lane), Episode(rewards, bool(step.terminated[lane]))))
            self._lengths[ended] = 0
        self.steps += self.size
        return Transition(
            states, actions, signals, reached, step.terminated, step.truncated, step.real
        )
