"""Vector environments behind one interface, which hides how each kind resets."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rra.agents.sampling.spaces import Array, ObservationEncoder
from rra.storage.nesting import Nest
from rra_envs.base.simulation import Batched
from rra_envs.base.stepping import Worker, reset, step_each


class VecStep(NamedTuple):
    """A step in each of B environments, [B, ...], with flat observations."""

    reached: Array
    """The observations that the actions led to, before any reset."""
    observations: Array
    """The observations in which to act next, after any reset."""
    rewards: Array
    terminated: Array
    truncated: Array
    valid: Array
    """False where a vector environment spent the step on a reset. Such a step is truncated."""


class VecEnv(ABC):
    """`size` parallel environments, which reset by themselves."""

    size: int
    has_state_dict = False
    """Whether `state_dict` can save its environments in mid-episode."""

    @property
    def lost(self) -> bool:
        """Whether its environments have stayed behind in the process that forked this one."""
        return False

    @abstractmethod
    def reset(self, seeds: np.random.Generator) -> Array:
        """Returns the first observations [B, size] of new episodes, seeded from `seeds`."""

    @abstractmethod
    def step(self, actions: Array) -> VecStep: ...

    def state_dict(self) -> Nest:
        raise NotImplementedError

    def load_state_dict(self, state: Nest) -> None:
        raise NotImplementedError


def _seed(seeds: np.random.Generator) -> int:
    return int(seeds.integers(2**31))


class SerialVecEnv(VecEnv):
    """Single environments, one after another."""

    def __init__(self, envs: Sequence[Env[Any, Any]], observations: ObservationEncoder) -> None:
        self._envs, self._encode, self.size = envs, observations.of_list, len(envs)
        self._valid = np.ones(self.size, bool)

    def reset(self, seeds: np.random.Generator) -> Array:
        return self._encode([reset(env, _seed(seeds)) for env in self._envs])

    def step(self, actions: Array) -> VecStep:
        return VecStep._make([*step_each(self._envs, actions, self._encode), self._valid])


class SubprocVecEnv(VecEnv):
    """The first environments here, and the rest in worker processes, with the same results."""

    def __init__(self, own: SerialVecEnv, workers: Sequence[Worker]) -> None:
        edges = list(accumulate([own.size, *(each.count for each in workers)]))
        self._own, self._workers, self.size = own, workers, edges[-1]
        self._parts = [slice(*x) for x in pairwise(edges)]
        self._process = os.getpid()

    @property
    def lost(self) -> bool:
        return self._process != os.getpid()

    def reset(self, seeds: np.random.Generator) -> Array:
        own = self._own.reset(seeds)
        theirs = [x.reset([_seed(seeds) for _ in range(x.count)]) for x in self._workers]
        return np.concatenate([own, *theirs])

    def step(self, actions: Array) -> VecStep:
        for worker, part in zip(self._workers, self._parts, strict=True):
            worker.step_async(actions[part])
        own = self._own.step(actions[: self._own.size])
        parts = zip(own, *(each.step_wait() for each in self._workers), strict=False)
        joined = (np.concatenate(x, dtype=x[0].dtype, casting="unsafe") for x in parts)
        return VecStep._make([*joined, np.ones(self.size, bool)])


def _final_observations(info: Any) -> Any:
    """`DictInfoToList` gives an info for each environment."""
    return [x.get("final_obs") for x in info] if isinstance(info, list) else info["final_obs"]


class GymnasiumVecEnv(VecEnv):
    """A Gymnasium vector environment, in any of its autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any], observations: ObservationEncoder) -> None:
        self._env, self._observations, self.size = env, observations, env.num_envs
        # The metadata may be a class's, which a later vector environment has written to.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._valid = np.ones(self.size, bool)

    def reset(self, seeds: np.random.Generator) -> Array:
        self._valid = np.ones(self.size, bool)
        return self._observations.of_batch(self._env.reset(seed=_seed(seeds))[0])

    def step(self, actions: Array) -> VecStep:
        seen, rewards, terminated, truncated, info = self._env.step(actions)
        observations = reached = self._observations.of_batch(seen)
        rewards, valid = np.array(rewards, float), self._valid
        rewards = rewards.ravel() if rewards.size == self.size else rewards
        terminated, truncated = (
            np.array(terminated, bool).ravel(),
            np.array(truncated, bool).ravel(),
        )
        ended = terminated | truncated
        if self._mode == AutoresetMode.NEXT_STEP:
            self._valid = ~ended
            rewards[~valid], truncated[~valid] = 0, True
        elif np.count_nonzero(ended) and self._mode == AutoresetMode.SAME_STEP:
            reached = observations.copy()
            finals = _final_observations(info)
            reached[ended] = self._observations.of_list([finals[x] for x in ended.nonzero()[0]])
        elif np.count_nonzero(ended):
            seen, _ = self._env.reset(options={"reset_mask": ended})
            observations = self._observations.of_batch(seen)
        return VecStep(reached, observations, rewards, terminated, truncated, valid)


class NativeVecEnv(GymnasiumVecEnv):
    """One of rra's own environments, whose whole state is arrays."""

    _env: Batched
    has_state_dict = True

    def state_dict(self) -> Nest:
        return {"env": self._env.state_dict(), "valid": self._valid}

    def load_state_dict(self, state: Nest) -> None:
        self._env.load_state_dict(state["env"])
        self._valid = state["valid"]


def vec_env_of(env: VectorEnv[Any, Any, Any], observations: ObservationEncoder) -> VecEnv:
    if type(env) is SyncVectorEnv:
        # Our own loop takes no filler steps, and copies each final observation before the reset.
        return SerialVecEnv(env.envs, observations)
    return (NativeVecEnv if type(env) is Batched else GymnasiumVecEnv)(env, observations)
