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
"""Everything that changes during an episode. Each array has a row per parallel environment."""
Outcome = tuple[Array, Array, Array, dict[str, Array]]
"""The rewards, terminated and truncated flags, each [N], and the info of one batched step.

Vector rewards are [N, k].
"""


class Simulation(gymnasium.Env[Any, Any], ABC):
    """A single Gymnasium environment whose dynamics are written for N parallel environments."""

    id: ClassVar[str]
    time_limit: int | None = None
    """The step at which `transition` itself truncates an episode, if it does."""

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            modes = self.metadata["render_modes"]
            raise ValueError(f"{self.id} renders as {modes}, not as {render_mode!r}")
        self.render_mode = render_mode
        self.state: State = {}

    @abstractmethod
    def initial_state(self, count: int, random: np.random.Generator) -> State:
        """Returns the state at the start of an episode, for `count` parallel environments."""

    @abstractmethod
    def transition(self, state: State, actions: Array, random: np.random.Generator) -> Outcome:
        """Takes one step in every parallel environment, and updates `state` in place."""

    @abstractmethod
    def observe(self, state: State) -> Array:
        """Returns the observations [N, ...] as a new array."""

    def arguments(self) -> dict[str, Any]:
        """Returns the JSON-serialisable arguments that `gymnasium.make` needs to rebuild it."""
        return {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.initial_state(1, self.np_random)
        return self.observe(self.state)[0], {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        actions = checked_actions(self, np.asarray(action)[None], 1)
        rewards, terminated, truncated, info = self.transition(self.state, actions, self.np_random)
        flags = bool(terminated[0]), bool(truncated[0])
        return (
            self.observe(self.state)[0],
            float(rewards[0]) if rewards.ndim == 1 else rewards[0],
            *flags,
            {k: x[0] for k, x in info.items()},
        )


def all_false(rows: Array) -> Array:
    """Returns a boolean array of False, with an entry for each row."""
    return np.zeros(len(rows), bool)


def clip_symmetric(values: Array, limit: float) -> Array:
    """Clips to [-limit, limit], without the overhead that `np.clip` has on a small batch."""
    return np.minimum(np.maximum(values, -limit), limit)


def checked_actions(simulation: Simulation, actions: Array, count: int) -> Array:
    """Returns the actions, after refusing a wrong shape, NaN or an invalid discrete action."""
    space = simulation.action_space
    if actions.shape[1:] != space.shape or len(actions) != count:
        raise ValueError(
            f"{simulation.id} takes {count} action(s) of shape {space.shape}, not {actions.shape}"
        )
    if isinstance(space, gymnasium.spaces.Discrete):
        if actions.dtype.kind not in "iu" or not 0 <= actions.min() <= actions.max() < space.n:
            raise ValueError(f"{simulation.id} takes actions in {space}, not {actions}")
    elif np.count_nonzero(np.isnan(actions)):
        raise ValueError(f"{simulation.id} was given an action that is NaN")
    return actions


class Batched(VectorEnv[Any, Any, Any]):
    """A vector environment that steps `num_envs` parallel instances of a `Simulation` at once.

    `reset(options={"reset_mask": mask})` resets only the environments in the mask.
    """

    def __init__(
        self,
        simulation: Simulation,
        num_envs: int,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self.simulation, self.num_envs, self.max_episode_steps = (
            simulation,
            num_envs,
            max_episode_steps,
        )
        self._mode = AutoresetMode(autoreset_mode)
        if self._mode == AutoresetMode.SAME_STEP:
            raise ValueError(
                f"{simulation.id} resets on the next step or on request, not on the same step"
            )
        self.metadata = {"autoreset_mode": self._mode}
        self.single_observation_space = simulation.observation_space
        self.single_action_space = simulation.action_space
        self.observation_space = batch_space(simulation.observation_space, num_envs)
        self.action_space = batch_space(simulation.action_space, num_envs)
        if hasattr(simulation, "reward_space"):
            self.reward_space = simulation.reward_space  # of one environment, as in MO-Gymnasium
        self._state: State = {}
        self._elapsed = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)

    def state_dict(self) -> dict[str, Any]:
        """Returns everything that the next step depends on, including the random state."""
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

    def _reset_where(self, mask: NDArray[np.bool_]) -> None:
        fresh = self.simulation.initial_state(int(mask.sum()), self.np_random)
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
        self._reset_where((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.simulation.observe(self._state), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._state:
            raise gymnasium.error.ResetNeeded("call reset before step")
        actions = checked_actions(self.simulation, np.asarray(actions), self.num_envs)
        resetting = self._ended
        rewards, terminated, truncated, info = self.simulation.transition(
            self._state, actions, self.np_random
        )
        self._elapsed += 1
        if self.max_episode_steps:
            truncated = truncated | (self._elapsed >= self.max_episode_steps)
        if np.count_nonzero(resetting):
            if self._mode == AutoresetMode.DISABLED:
                raise gymnasium.error.ResetNeeded(
                    "an episode has ended: reset it with a reset_mask"
                )
            self._reset_where(resetting)
            rewards, terminated, truncated = (
                np.where(resetting, 0.0, rewards.T).T,
                terminated & ~resetting,
                truncated & ~resetting,
            )
        self._ended = terminated | truncated
        info |= {f"_{name}": ~resetting for name in info}
        return self.simulation.observe(self._state), rewards, terminated, truncated, info


def batched_entry_point(kind: type[Simulation]) -> Any:
    """Returns the `vector_entry_point` with which to register a simulation in Gymnasium."""

    def make(
        num_envs: int,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **arguments: Any,
    ) -> Batched:
        return Batched(kind(**arguments), num_envs, max_episode_steps, autoreset_mode)

    return make
