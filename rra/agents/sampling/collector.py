"""Plays episodes for a learner, and checks what the environment returns."""

import copy
import math
from collections import deque
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from rra.agents.sampling.episodes import Episode, EpisodeLog, pack, unpack
from rra.agents.sampling.spaces import ActionSpec, Array
from rra.agents.sampling.vec_envs import VecEnv, VecStep
from rra.storage.nesting import Nest
from rra.targets import Tracker
from rra_kernels.capture import captured, tensor_view

_RECENT_EPISODES = 100
LARGEST = 1e30
"""Of a number that a float32 network is to take or give."""
_GOING_ON, _ENDED, _FAULTY = range(3)


class TrainingError(ValueError):
    """Training cannot go on. The agent is as it was before the step that failed."""


class Transition(NamedTuple):
    """A step in each of B environments, [B, ...].

    A state is the flat observation, any action mask, and the method's features, all raw.
    """

    states: Array
    actions: Array
    signals: Array
    """[B, C]: what the method makes of the reward. For a `dsum`, the reward itself."""
    next_states: Array
    """Those that the actions led to, before any reset."""
    terminated: Array
    truncated: Array
    valid: Array
    """False where a vector environment spent the step on a reset. Nothing is learned from it."""


def allocate(step: Transition, rows: int) -> Transition:
    """Returns zeros [rows, ...] for steps like this one. They cost no memory until written."""
    dtypes = (np.float32 if x.dtype == np.float64 else x.dtype for x in step)
    return Transition(*map(np.zeros, ((rows, *x.shape) for x in step), dtypes))


class Collector:
    """Steps the environments with a learner's actions, and turns their rewards into signals.

    `seeds` seeds the first episodes, and `steps` is where its count of steps begins.
    """

    def __init__(
        self,
        envs: VecEnv,
        actions: ActionSpec,
        tracker: Tracker,
        seeds: np.random.Generator,
        steps: int = 0,
    ) -> None:
        self.size, self.tracker, self.steps = envs.size, tracker, steps
        self.envs, self._actions, self.compiled = envs, actions, tracker.compiled
        self._log, self._names = EpisodeLog(self.size), envs.format.quantities.names
        self.finished: deque[tuple[int, Episode]] = deque(maxlen=max(_RECENT_EPISODES, self.size))
        """The latest episodes, each with the environment that played it."""
        self.just_finished: list[tuple[int, Episode]] = []
        """Those of them that the last step ended."""
        observations = envs.reset(seeds)
        self._require_finite("an observation", observations)
        self.states = np.concatenate([observations, tracker.features], axis=1, dtype=np.float32)
        """[B, size]: the raw states in which to act next. Each step overwrites them."""

    def step(self, actions: Array) -> Transition:
        """Returns the transition that the actions [B, size] make. The next step overwrites it."""
        if not self._actions.discrete:
            self._require_finite("an action", actions, ": the network has diverged")
        step = self.envs.step(self._actions.for_environment(actions))
        states, signals, reached, features, status = self._advance(*step)
        self._log.add(step.quantities)
        if (status := status.item()) == _FAULTY:
            self._raise_for(step, signals, features)
        self.just_finished = []
        if status == _ENDED:
            self.just_finished = self._log.finish(self._names, *step[-3:])
            self.finished += self.just_finished
        self.steps += self.size
        return Transition(
            states, actions, signals, reached, step.terminated, step.truncated, step.valid
        )

    @captured
    def _advance(self, *step: Tensor) -> tuple[Tensor, ...]:
        reached, observations, quantities, terminated, truncated, valid = step
        inputs = [
            quantities[:, x] for x in self.envs.format.quantities.columns(self.tracker.inputs)
        ]
        is_finite = quantities.isfinite().all(dim=1)
        signals, features, next_features = self.tracker.advance(
            inputs, terminated, truncated, valid & is_finite
        )
        held = tensor_view(self.states)
        states = held.clone()
        held.copy_(torch.cat([observations, next_features.float()], dim=1))
        in_range = is_finite.all() & (reached.isfinite() & observations.isfinite()).all()
        for values in (x for x in (signals, features) if x.numel()):
            in_range &= (values.abs() <= LARGEST).all()
        status = torch.where(
            in_range, torch.where((terminated | truncated).any(), _ENDED, _GOING_ON), _FAULTY
        )
        return states, signals, torch.cat([reached, features.float()], dim=1), features, status

    def state_dict(self) -> Nest | None:
        """Returns the episodes under way, or None if the environment's state cannot be saved."""
        if not self.envs.has_state_dict:
            return None
        return self._log.state_dict() | {
            "envs": self.envs.state_dict(),
            "tracker": self.tracker.episode_state,
            "states": self.states,
            "finished": pack([episode for _, episode in self.finished], self._names),
            "env_indices": [index for index, _ in self.finished],
        }

    def load_state_dict(self, state: Nest) -> None:
        state = copy.deepcopy(state)
        self.envs.load_state_dict(state["envs"])
        for name, held in self.tracker.episode_state.items():
            held[...] = state["tracker"][name]
        self.states[...] = state["states"]
        self._log.load_state_dict(state)
        self.finished += zip(state["env_indices"], unpack(state["finished"]), strict=True)

    def _require_finite(self, what: str, values: Array, advice: str = "") -> None:
        if math.isfinite(np.vdot(values, values)) or np.isfinite(values).all():
            return
        where = np.argwhere(~np.isfinite(values))[0]
        value = "NaN" if np.isnan(values[*where]) else values[*where]
        raise TrainingError(f"{what} is {value} at step {self.steps + where[0] + 1}{advice}")

    def _raise_for(self, step: VecStep, signals: Array, features: Array) -> NoReturn:
        for name, values in zip(self._names, step.quantities.T, strict=True):
            self._require_finite(f"the environment's {name}", values)
        for observations in (step.reached, step.observations):
            self._require_finite("the environment's observation", observations)
        advice = ": it has no finite value on this episode's rewards, which may be too few"
        self._require_finite("the objective", signals, advice)
        name, values = "running statistic", features
        if np.abs(signals).max() > LARGEST:
            name, values = "objective's change", signals
        raise TrainingError(
            f"the {name} reaches {np.abs(values).max():.3g} at step {self.steps + 1}, too much for "
            "a float32 network: scale the rewards down with map_rewards"
        )
