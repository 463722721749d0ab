"""An environment, however it came: as an id, an instance, a factory or a vector environment."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import gymnasium
from gymnasium import Env, Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rra.agents.batches import Batch, Loop, Team, batch_of
from rra.agents.copying import copy_of, is_as_registered
from rra.agents.spaces import Actions, Observations, Part, parts_of
from rra_envs.base import Batched, Simulation
from rra_envs.limits import is_bare, rules_of, time_limit_of
from rra_envs.stepping import Worker

Factory = Callable[[], Any]
EnvLike = str | Env[Any, Any] | VectorEnv[Any, Any, Any] | Factory

_MOST_BATCHED_COPIES, _MOST_LOOPED_COPIES = 256, 10  # for an evaluation
_PHYSICS = "gymnasium.envs.box2d", "gymnasium.envs.mujoco"  # whose steps repay a message
_FEWEST_COPIES_A_PROCESS = 2


@dataclass
class World:
    """What an agent knows of its environment. This much is saved; a subclass can also run it."""

    id: str | None
    observation_parts: list[Part]
    action_parts: list[Part]
    time_limit: int | None
    arguments: dict[str, Any] | None = None
    """What `gymnasium.make(id)` needs to build it again, or None if that cannot be done."""
    fixed_size: int | None = field(default=None, init=False)
    """How many copies there must be, where the agent cannot choose."""
    shared: bool = field(default=False, init=False)
    """Whether an evaluation has to borrow the environments of the training."""

    def __post_init__(self) -> None:
        self.observations, self.actions = (
            Observations(self.observation_parts),
            Actions(self.action_parts),
        )

    def describe(self) -> dict[str, Any]:
        return {name: x for name, x in asdict(self).items() if name not in ("fixed_size", "shared")}

    @staticmethod
    def described(description: dict[str, Any]) -> "World":
        parts: dict[str, Any] = {
            x: [Part(**each) for each in description[x]]
            for x in ("observation_parts", "action_parts")
        }
        return World(**description | parts)

    def for_training(self, size: int, cores: int = 1) -> Batch:
        raise ValueError(
            "this agent's environment could not be saved: give it to rra.load(path, env=...)"
        )

    def for_evaluation(self, episodes: int) -> Batch:
        return self.for_training(episodes)

    def _know(self, single: Any, observation_space: Space[Any], action_space: Space[Any]) -> None:
        """`single` is a single environment, or a vector one that has none to show."""
        inner, spec = rules_of(single), single.unwrapped.spec
        name = inner.id if isinstance(inner, Simulation) else spec and spec.id
        parts = list(parts_of(observation_space)), list(parts_of(action_space))
        World.__init__(self, name, *parts, time_limit_of(single))


class Single(World):
    """From a single environment: its batched form if it has one, and else copies of it."""

    def __init__(self, env: Env[Any, Any], factory: Factory | None, by_id: bool = False) -> None:
        self._know(env, env.observation_space, env.action_space)
        self._given, self._make, self._spare = [env], factory, list[Any]()
        self._native: Callable[[int], Any] | None = None
        self._bare, self._recipe = is_bare(env), None
        inner, spec, limit = env.unwrapped, env.spec, self.time_limit
        ours = type(inner).__module__.startswith("rra_envs.")  # a subclass may override `step`
        if self._bare and ours and isinstance(inner, Simulation):
            self.arguments, self._make = inner.arguments(), None
            self._native = lambda size: Batched(inner, size, limit, AutoresetMode.DISABLED)
            return
        if spec and (by_id or (self._bare and is_as_registered(env))):
            self.arguments = _if_json(spec.kwargs)
            if self._bare and (by_id or not factory) and self.arguments is not None:
                self._recipe = _recipe(spec, self.arguments, limit)
            if self._bare and spec.vector_entry_point and limit and limit == spec.max_episode_steps:
                self._native = lambda size: gymnasium.make_vec(spec, size)
        if factory is not None and (second := factory()).unwrapped is not inner:
            self._given.append(second)
        elif (template := copy_of(env)) is not None:
            self._make = lambda: copy_of(template)
        else:
            self._make, self.fixed_size, self.shared = None, 1, True

    def _loop(self, ready: list[Any], size: int) -> Loop:
        while self._make and len(ready) < size:
            ready.append(self._make())
        return Loop(ready[:size], self.observations)

    def for_training(self, size: int, cores: int = 1) -> Batch:
        if self._native and (size > 1 or not self._make):
            return batch_of(self._native(size), self.observations)
        processes = min(cores, size // _FEWEST_COPIES_A_PROCESS)
        if self._recipe and processes > 1:
            each, width = size // processes, len(self.observations.scalings)
            workers = [Worker(self._recipe, each, width) for _ in range(processes - 1)]
            own = self._loop(self._given, size - each * len(workers))
            if all(worker.has_the_rules_of(self._given[0]) for worker in workers):
                return Team(own, workers)
        return self._loop(self._given, size)

    def for_evaluation(self, episodes: int) -> Batch:
        if self._native:
            return batch_of(self._native(min(episodes, _MOST_BATCHED_COPIES)), self.observations)
        size = min(episodes, _MOST_LOOPED_COPIES)
        if self.shared:
            return self._loop(self._given, size)
        # A wrapper may have learned in training, as NormalizeObservation does.
        trained = [] if self._bare else [copy_of(self._given[0]) for _ in range(size)]
        return self._loop(trained if trained and None not in trained else self._spare, size)


class Vectorised(World):
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        single = env.unwrapped.envs[0] if isinstance(env.unwrapped, SyncVectorEnv) else env
        self._know(single, env.single_observation_space, env.single_action_space)
        if isinstance(env.unwrapped, gymnasium.vector.AsyncVectorEnv):
            spec = env.unwrapped.call("spec")[0]
            self.id, self.time_limit = spec and spec.id, spec and spec.max_episode_steps
            self.shared = True
        else:
            self.shared = copy_of(env) is None
        self._env, self.fixed_size = env, env.num_envs

    def for_training(self, size: int, cores: int = 1) -> Batch:
        return batch_of(self._env, self.observations)

    def for_evaluation(self, episodes: int) -> Batch:
        env: Any = self._env if self.shared else copy_of(self._env)
        return batch_of(env, self.observations)


def _recipe(spec: EnvSpec, arguments: dict[str, Any], limit: int | None) -> dict[str, Any] | None:
    """The `EnvSpec` for another process, if the environment is Gymnasium's own physics."""
    if os.name != "posix" or not sys.executable or getattr(sys, "frozen", False):
        return None
    if not str(spec.entry_point).startswith(_PHYSICS) or arguments.get("render_mode"):
        return None
    return {
        "id": spec.id,
        "entry_point": spec.entry_point,
        "kwargs": arguments,
        "max_episode_steps": limit,
    }


def _if_json(arguments: dict[str, Any]) -> dict[str, Any] | None:
    try:
        return arguments if json.loads(json.dumps(arguments)) == arguments else None
    except (TypeError, ValueError):
        return None


def world_of(env: EnvLike | World) -> World:
    if isinstance(env, World):
        return env
    if isinstance(env, str):
        return Single(gymnasium.make(env), partial(gymnasium.make, env), by_id=True)
    factory = None
    if not isinstance(env, Env | VectorEnv) and callable(env):
        factory, env = env, env()
    if isinstance(env, Env):
        return Single(env, factory)
    if isinstance(env, VectorEnv):
        return Vectorised(env)
    raise TypeError(
        "env must be a Gymnasium id, environment or vector environment, or a function that makes "
        f"one, not a {type(env).__name__}"
    )
