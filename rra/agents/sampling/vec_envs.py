"""Vector environments behind one interface, which hides how each kind resets."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rra.agents.sampling.masks import ActionMask, given_mask, given_masks
from rra.agents.sampling.quantities import QuantityReader, info_of_env
from rra.agents.sampling.spaces import Array, ObservationEncoder
from rra.storage.nesting import Nest
from rra_envs.base.simulation import Batched
from rra_envs.base.stepping import Worker, reset, step_each


class StepFormat(NamedTuple):
    """How a `VecEnv` turns what its environments give into arrays."""

    observations: ObservationEncoder
    mask: ActionMask
    quantities: QuantityReader


class VecStep(NamedTuple):
    """A step in each of B environments, [B, ...]. Observations are flat, and end in any mask."""

    reached: Array
    """The observations that the actions led to, before any reset."""
    observations: Array
    """The observations in which to act next, after any reset."""
    quantities: Array
    """[B, Q], named by the format's reader. The first is the reward."""
    terminated: Array
    truncated: Array
    valid: Array
    """False where a vector environment spent the step on a reset. Such a step is truncated."""


class VecEnv(ABC):
    """`size` parallel environments, which reset by themselves."""

    size: int
    format: StepFormat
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

    def gives_masks(self) -> bool:
        """Resets the environments, to see whether they give action masks."""
        raise NotImplementedError

    def state_dict(self) -> Nest:
        raise NotImplementedError

    def load_state_dict(self, state: Nest) -> None:
        raise NotImplementedError


def _seed(seeds: np.random.Generator) -> int:
    return int(seeds.integers(2**31))


class SerialVecEnv(VecEnv):
    """Single environments, one after another."""

    def __init__(self, envs: Sequence[Env[Any, Any]], format: StepFormat) -> None:
        self._envs, self.format, self.size = envs, format, len(envs)
        self._valid = np.ones(self.size, bool)
        self._look = self._mask if format.mask.counts else None

    def _mask(self, env: Any, observation: Any, info: Any, has_ended: bool) -> Array:
        return self.format.mask.encode([given_mask(env, observation, info)], [has_ended])

    def _encode(self, seen: Sequence[Any]) -> Array:
        if not self._look:
            return self.format.observations.of_list(seen)
        observations, masks = zip(*seen, strict=True)
        return np.hstack([self.format.observations.of_list(observations), np.concatenate(masks)])

    def gives_masks(self) -> bool:
        return reset(self._envs[0], 0, lambda *step: given_mask(*step[:3]))[1] is not None

    def reset(self, seeds: np.random.Generator) -> Array:
        return self.reset_with([_seed(seeds) for _ in self._envs])

    def reset_with(self, seeds: Sequence[int]) -> Array:
        """As `reset`, with a seed for each environment."""
        return self._encode([reset(*x, self._look) for x in zip(self._envs, seeds, strict=True)])

    def step(self, actions: Array, resets: bool = True) -> VecStep:
        read = self.format.quantities.of_step
        step = step_each(self._envs, actions, self._encode, read, self._look, resets)
        return VecStep._make([*step, self._valid])


class SubprocVecEnv(VecEnv):
    """The first environments here, and the rest in worker processes, with the same results."""

    def __init__(self, own: SerialVecEnv, workers: Sequence[Worker]) -> None:
        edges = list(accumulate([own.size, *(each.count for each in workers)]))
        self._own, self._workers, self.size, self.format = own, workers, edges[-1], own.format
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


class GymnasiumVecEnv(VecEnv):
    """A Gymnasium vector environment, in any of its autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any], format: StepFormat) -> None:
        self._env, self.format, self.size = env, format, env.num_envs
        # The metadata may be a class's, which a later vector environment has written to.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._valid = np.ones(self.size, bool)

    def _encode(self, seen: Any, info: Any, may_lack_mask: Array) -> Array:
        observations, mask = self.format.observations.of_batch(seen), self.format.mask
        if not mask.counts:
            return observations
        masks = given_masks(self._env, seen, info, self.size)
        return np.hstack([observations, mask.encode(masks, may_lack_mask)])

    def gives_masks(self) -> bool:
        return given_masks(self._env, *self._env.reset(seed=0), self.size)[0] is not None

    def reset(self, seeds: np.random.Generator) -> Array:
        self._valid = np.ones(self.size, bool)
        return self._encode(*self._env.reset(seed=_seed(seeds)), ~self._valid)

    def step(self, actions: Array) -> VecStep:
        seen, rewards, terminated, truncated, info = self._env.step(actions)
        terminated, truncated = (
            np.array(terminated, bool).ravel(),
            np.array(truncated, bool).ravel(),
        )
        valid, ended = self._valid, terminated | truncated
        has_reset = self._mode == AutoresetMode.SAME_STEP and np.count_nonzero(ended)
        read = valid & ~ended if has_reset else valid
        quantities = self.format.quantities.of_batch(seen, rewards, actions, info, read)
        observations = reached = self._encode(
            seen, info, np.zeros_like(ended) if has_reset else ended
        )
        if self._mode == AutoresetMode.NEXT_STEP:
            self._valid = ~ended
            truncated[~valid] = True
        elif has_reset:
            reached = observations.copy()
            finals = {
                x: self._final_step(info, x, rewards[x], actions[x]) for x in ended.nonzero()[0]
            }
            if ended.all():  # then an evaluation may only now have seen which quantities there are
                quantities = np.zeros((self.size, len(self.format.quantities.names)))
            for index, final in finals.items():
                reached[index], quantities[index] = final
        elif np.count_nonzero(ended):
            fresh = self._encode(*self._env.reset(options={"reset_mask": ended}), ~ended)
            observations = np.where(ended[:, None], fresh, reached)
        return VecStep(reached, observations, quantities, terminated, truncated, valid)

    def _final_step(self, info: Any, index: int, reward: Any, action: Any) -> tuple[Array, Any]:
        """Returns the last observation and quantities of an episode that has been reset since."""
        own = info_of_env(info, index)
        seen = info["final_obs"][index] if isinstance(info, dict) else own["final_obs"]
        (encoder, mask, reader), last_info = self.format, own.get("final_info")
        parts = [encoder.of_list([seen])]
        parts += [mask.encode([given_mask(None, seen, last_info)], [True])] if mask.counts else []
        return np.hstack(parts)[0], reader.of_step(seen, reward, action, last_info)


class NativeVecEnv(GymnasiumVecEnv):
    """One of rra's own environments, whose whole state is arrays."""

    _env: Batched
    has_state_dict = True

    def state_dict(self) -> Nest:
        return {"env": self._env.state_dict(), "valid": self._valid}

    def load_state_dict(self, state: Nest) -> None:
        self._env.load_state_dict(state["env"])
        self._valid = state["valid"]


def vec_env_of(env: VectorEnv[Any, Any, Any], format: StepFormat) -> VecEnv:
    if type(env) is SyncVectorEnv:
        # Our own loop takes no filler steps, and copies each final observation before the reset.
        return SerialVecEnv(env.envs, format)
    return (NativeVecEnv if type(env) is Batched else GymnasiumVecEnv)(env, format)
