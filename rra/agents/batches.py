"""Steps copies of an environment together, and hides how each kind resets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv

from rra.agents.spaces import Array, Observations


class Step(NamedTuple):
    reached: Array
    """The observations that the actions led to, before any reset."""
    observations: Array
    """Those for the next actions."""
    rewards: Array
    terminated: Array
    truncated: Array
    real: Array
    """False where a vector environment spent the step on a reset. Such a step is truncated."""


class Batch(ABC):
    size: int

    @abstractmethod
    def reset(self, seeds: np.random.Generator) -> Array: ...

    @abstractmethod
    def step(self, actions: Array) -> Step: ...


def _seed(seeds: np.random.Generator) -> int:
    return int(seeds.integers(2**31))


class Loop(Batch):
    """Single environments, one after another."""

    def __init__(self, envs: Sequence[Env[Any, Any]], observations: Observations) -> None:
        self._envs, self._encode, self.size = envs, observations.of_list, len(envs)
        self._real = np.ones(self.size, bool)

    def reset(self, seeds: np.random.Generator) -> Array:
        return self._encode([env.reset(seed=_seed(seeds))[0] for env in self._envs])

    def step(self, actions: Array) -> Step:
        results = [env.step(action) for env, action in zip(self._envs, actions, strict=True)]
        seen, rewards, terminated, truncated, _ = zip(*results, strict=True)
        observations = reached = self._encode(seen)  # a copy, before a reset can reuse the buffers
        flags = np.array(terminated, bool), np.array(truncated, bool)
        if any(terminated) or any(truncated):
            ended = np.flatnonzero(flags[0] | flags[1])
            observations = reached.copy()
            observations[ended] = self._encode([self._envs[i].reset()[0] for i in ended.tolist()])
        return Step(reached, observations, np.array(rewards, float), *flags, self._real)


class Vector(Batch):
    """A Gymnasium vector environment, in any of its autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any], observations: Observations) -> None:
        self._env, self._observations, self.size = env, observations, env.num_envs
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._real = np.ones(self.size, bool)

    def reset(self, seeds: np.random.Generator) -> Array:
        self._real = np.ones(self.size, bool)
        return self._observations.of_batch(self._env.reset(seed=_seed(seeds))[0])

    def step(self, actions: Array) -> Step:
        seen, rewards, terminated, truncated, info = self._env.step(actions)
        observations = reached = self._observations.of_batch(seen)
        rewards, real = np.array(rewards, float), self._real
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        ended = terminated | truncated
        if self._mode == AutoresetMode.NEXT_STEP:
            self._real = ~ended
            rewards[~real], truncated[~real] = 0, True
        elif ended.any() and self._mode == AutoresetMode.SAME_STEP:
            reached = observations.copy()
            reached[ended] = self._observations.of_list(list(info["final_obs"][ended]))
        elif ended.any():
            seen, _ = self._env.reset(options={"reset_mask": ended})
            observations = self._observations.of_batch(seen)
        return Step(reached, observations, rewards, terminated, truncated, real)
