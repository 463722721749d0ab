"""An environment, however it came: as an id, an instance, a factory or a vector environment."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import gymnasium
from gymnasium import Env, Space, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rra.agents.batches import Batch, Loop, Vector
from rra.agents.copying import copy_of, is_as_registered
from rra.agents.spaces import Actions, Observations, Part, parts_of
from rra_envs.base import Batched, Simulation
from rra_envs.limits import layers_of, rules_of, time_limit_of

EnvLike = str | Env[Any, Any] | VectorEnv[Any, Any, Any] | Callable[[], Any]

_STANDARD_WRAPPERS = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
_MOST_BATCHED_COPIES, _MOST_LOOPED_COPIES = 256, 10  # for an evaluation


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

    def for_training(self, size: int) -> Batch:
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

    def __init__(
        self, env: Env[Any, Any], factory: Callable[[], Any] | None, given: list[Any]
    ) -> None:
        self._know(env, env.observation_space, env.action_space)
        self._given, self._make, self._spare = given, factory, list[Any]()
        self._native: Callable[[int], Any] | None = None
        inner, spec = env.unwrapped, env.spec
        bare = all(type(layer) in _STANDARD_WRAPPERS for layer in layers_of(env)[1:])
        if (
            bare
            and type(inner).__module__.startswith("rra_envs.")
            and isinstance(inner, Simulation)
        ):
            self.arguments = inner.arguments()
            self._native = lambda size: Batched(
                inner, size, self.time_limit, AutoresetMode.DISABLED
            )
            return
        if bare and spec and is_as_registered(env):
            self.arguments = _if_json(spec.kwargs)
            if spec.vector_entry_point:
                self._native = lambda size: gymnasium.make_vec(spec, size)
        if factory is None and (template := copy_of(env)) is not None:
            self._make = lambda: copy_of(template)
        elif factory is None:
            self.fixed_size, self.shared = len(given), True

    def _loop(self, ready: list[Any], size: int) -> Batch:
        while self._make and len(ready) < size:
            ready.append(self._make())
        return Loop(ready[:size], self.observations)

    def for_training(self, size: int) -> Batch:
        if self._native and (size > 1 or not self._make):
            return Vector(self._native(size), self.observations)
        return self._loop(self._given, size)

    def for_evaluation(self, episodes: int) -> Batch:
        if self._native:
            return Vector(self._native(min(episodes, _MOST_BATCHED_COPIES)), self.observations)
        return self._loop(
            self._given if self.shared else self._spare, min(episodes, _MOST_LOOPED_COPIES)
        )


class Vectorised(World):
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        single = env.unwrapped.envs[0] if isinstance(env.unwrapped, SyncVectorEnv) else env
        self._know(single, env.single_observation_space, env.single_action_space)
        if isinstance(env.unwrapped, gymnasium.vector.AsyncVectorEnv):
            spec = env.unwrapped.call("spec")[0]
            self.id, self.time_limit = spec and spec.id, spec and spec.max_episode_steps
            self._spare = None
        else:
            self._spare = copy_of(env)
        self._env, self.fixed_size, self.shared = env, env.num_envs, self._spare is None

    def _batch(self, env: VectorEnv[Any, Any, Any]) -> Batch:
        # Our own loop takes no filler steps, and copies each final observation before the reset.
        return (
            Loop(env.envs, self.observations)
            if type(env) is SyncVectorEnv
            else Vector(env, self.observations)
        )

    def for_training(self, size: int) -> Batch:
        return self._batch(self._env)

    def for_evaluation(self, episodes: int) -> Batch:
        return self._batch(self._spare or self._env)


def _if_json(arguments: dict[str, Any]) -> dict[str, Any] | None:
    try:
        return arguments if json.loads(json.dumps(arguments)) == arguments else None
    except (TypeError, ValueError):
        return None


def world_of(env: EnvLike | World) -> World:
    if isinstance(env, World):
        return env
    factory = None
    if isinstance(env, str):
        name = env
        factory = env = lambda: gymnasium.make(name)
    if not isinstance(env, Env | VectorEnv) and callable(env):
        factory, env = env, env()
    if isinstance(env, Env):
        given = [env]
        if factory is not None:
            second = factory()
            factory, given = (
                (None, given) if second.unwrapped is env.unwrapped else (factory, [env, second])
            )
        return Single(env, factory, given)
    if isinstance(env, VectorEnv):
        return Vectorised(env)
    raise TypeError(
        "env must be a Gymnasium id, environment or vector environment, or a function that makes "
        f"one, not a {type(env).__name__}"
    )
