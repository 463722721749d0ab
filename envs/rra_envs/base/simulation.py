"""An environment is written once, for a batch. Its single and vector forms are views of that."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Array]
"""All that changes in an episode, with a row for each copy of the environment."""
Outcome = tuple[Array, Array, Array, dict[str, Array]]
"""Rewards, terminated, truncated and info."""


class Simulation(gymnasium.Env[Any, Any], ABC):
    """A single environment, whose rules take the state of any number of copies."""

    id: ClassVar[str]
    time_limit: int | None = None
    """Where the rules themselves truncate episodes."""

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            modes = self.metadata["render_modes"]
            raise ValueError(f"{self.id} renders as {modes}, not as {render_mode!r}")
        self.render_mode = render_mode
        self.state: State = {}

    @abstractmethod
    def begin(self, count: int, random: np.random.Generator) -> State: ...

    @abstractmethod
    def advance(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        """Takes a step, changing `state`."""

    @abstractmethod
    def observe(self, state: State) -> Array:
        """A new array, with a row for each copy."""

    def arguments(self) -> dict[str, Any]:
        """What would build this environment again, if it is registered, as JSON can hold it."""
        return {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.begin(1, self.np_random)
        return self.observe(self.state)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = checked(self, np.asarray(action)[None], 1)
        rewards, terminated, truncated, info = self.advance(self.state, actions, self.np_random)
        flags = bool(terminated[0]), bool(truncated[0])
        return (
            self.observe(self.state)[0],
            float(rewards[0]),
            *flags,
            {k: x[0] for k, x in info.items()},
        )


def none_of(rows: Array) -> Array:
    """A flag for each row, not set."""
    return np.zeros(len(rows), bool)


def within(values: Array, limit: float) -> Array:
    """`clip` to either side of 0, without its overhead on a small batch."""
    return np.minimum(np.maximum(values, -limit), limit)


def checked(rules: Simulation, actions: Array, count: int) -> Array:
    space = rules.action_space
    if actions.shape[1:] != space.shape or len(actions) != count:
        raise ValueError(
            f"{rules.id} takes {count} action(s) of shape {space.shape}, not {actions.shape}"
        )
    if isinstance(space, gymnasium.spaces.Discrete):
        if actions.dtype.kind not in "iu" or not 0 <= actions.min() <= actions.max() < space.n:
            raise ValueError(f"{rules.id} takes actions in {space}, not {actions}")
    elif np.count_nonzero(np.isnan(actions)):
        raise ValueError(f"{rules.id} was given an action that is NaN")
    return actions


class Batched(VectorEnv[Any, Any, Any]):
    """Many copies of a simulation, stepped together. `options={"reset_mask": ...}` resets some."""

    def __init__(
        self,
        rules: Simulation,
        num_envs: int,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self.rules, self.num_envs, self.max_episode_steps = rules, num_envs, max_episode_steps
        self._mode = AutoresetMode(autoreset_mode)
        if self._mode == AutoresetMode.SAME_STEP:
            raise ValueError(
                f"{rules.id} resets on the next step or on request, not on the same step"
            )
        self.metadata = {"autoreset_mode": self._mode}
        self.single_observation_space = rules.observation_space
        self.single_action_space = rules.action_space
        self.observation_space = batch_space(rules.observation_space, num_envs)
        self.action_space = batch_space(rules.action_space, num_envs)
        self._state: State = {}
        self._elapsed = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)

    def state_dict(self) -> dict[str, Any]:
        """All that the next step depends on."""
        random = self.np_random.bit_generator.state
        return {
            "state": self._state,
            "elapsed": self._elapsed,
            "ended": self._ended,
            "random": random,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state, self._elapsed, self._ended = (
            state["state"],
            state["elapsed"],
            state["ended"],
        )
        self.np_random.bit_generator.state = state["random"]

    def _begin(self, mask: NDArray[np.bool_]) -> None:
        fresh = self.rules.begin(int(mask.sum()), self.np_random)
        if mask.all():
            self._state = fresh
        else:
            for name, rows in fresh.items():
                self._state[name][mask] = rows
        self._elapsed[mask] = 0
        self._ended = self._ended & ~mask

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._begin((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.rules.observe(self._state), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._state:
            raise gymnasium.error.ResetNeeded("call reset before step")
        actions = checked(self.rules, np.asarray(actions), self.num_envs)
        idle = self._ended
        rewards, terminated, truncated, info = self.rules.advance(
            self._state, actions, self.np_random
        )
        self._elapsed += 1
        if self.max_episode_steps:
            truncated = truncated | (self._elapsed >= self.max_episode_steps)
        if np.count_nonzero(idle):
            if self._mode == AutoresetMode.DISABLED:
                raise gymnasium.error.ResetNeeded(
                    "an episode has ended: reset it with a reset_mask"
                )
            self._begin(idle)
            rewards, terminated, truncated = (
                np.where(idle, 0.0, rewards),
                terminated & ~idle,
                truncated & ~idle,
            )
        self._ended = terminated | truncated
        info |= {f"_{name}": ~idle for name in info}
        return self.rules.observe(self._state), rewards, terminated, truncated, info


def batched_entry_point(kind: type[Simulation]) -> Any:
    def make(
        num_envs: int,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **arguments: Any,
    ) -> Batched:
        return Batched(kind(**arguments), num_envs, max_episode_steps, autoreset_mode)

    return make
