"""Builds the source for an id, an environment, a vector environment or a factory function."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import gymnasium
from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from rra.agents.sampling.quantities import QuantityReader
from rra.agents.sampling.vec_envs import SerialVecEnv, SubprocVecEnv, VecEnv, vec_env_of
from rra.agents.sources import wrapper_state
from rra.agents.sources.attributes import Layers, named_layers
from rra.agents.sources.live import Factory, LiveSource
from rra.agents.sources.registration import is_as_registered, saved_arguments, worker_recipe
from rra_envs.base import registry
from rra_envs.base.limits import is_bare, time_limit_of
from rra_envs.base.simulation import Batched, Simulation
from rra_envs.base.stepping import OLD_GYM, Worker

EnvLike = str | Env[Any, Any] | VectorEnv[Any, Any, Any] | Factory

_MAX_EVALUATION_ENVS = 256
_MIN_ENVS_PER_PROCESS = 2


class SingleSource(LiveSource):
    """The source for a single environment: its native vector form, or else several instances."""

    def __init__(self, env: Env[Any, Any], factory: Factory | None, by_id: bool = False) -> None:
        super().__init__(env, env, factory, env.observation_space, env.action_space)
        self._record_initial_state()
        self._recipe, bare = None, is_bare(env)
        inner, spec, limit = env.unwrapped, env.spec, self.time_limit
        ours = type(inner).__module__.startswith("rra_envs.")  # a subclass may override `step`
        self._only_native = bare and ours and isinstance(inner, Simulation)
        if self._only_native:
            assert isinstance(inner, Simulation)
            self.arguments, mode = inner.arguments(), AutoresetMode.DISABLED
            self._native_vec_env = partial(
                Batched, inner, max_episode_steps=limit, autoreset_mode=mode
            )
            return
        if spec and (by_id or (bare and is_as_registered(env))):
            self.arguments = saved_arguments(spec)
            if bare and (by_id or not factory):
                self._recipe = worker_recipe(spec, limit)
            if bare and spec.vector_entry_point and limit and limit == spec.max_episode_steps:
                self._native_vec_env = partial(gymnasium.make_vec, spec)
        if factory and not by_id and (second := factory()).unwrapped is not inner:
            self._envs.append(second)
        elif not by_id:
            self._use_as_instance()
            self.fixed_size = 1 if self.shared else None

    def gives_masks(self) -> bool:
        if self._only_native or not self.actions.discrete:
            return False
        with self._evaluation_env(0) as env:
            return SerialVecEnv([env], self._format(QuantityReader(()))).gives_masks()

    def use_action_masks(self) -> None:
        super().use_action_masks()
        self._native_vec_env = self._recipe = None  # which may give none

    def _serial_vec_env(self, size: int, reader: QuantityReader) -> SerialVecEnv:
        return SerialVecEnv(self._training_envs(size), self._format(reader))

    def training_envs(self, size: int, reader: QuantityReader, cores: int = 1) -> VecEnv:
        self._batch.close()
        if self._native_vec_env and (size > 1 or self._only_native):
            env = self._batch.enter_context(closing(self._native_vec_env(size)))
            return vec_env_of(env, self._format(reader))
        processes = min(cores, size // _MIN_ENVS_PER_PROCESS)
        if self._recipe and processes > 1:
            each, width = size // processes, len(self.observations.scalings)
            workers = [
                Worker(self._recipe, each, width, reader.fields) for _ in range(processes - 1)
            ]
            for worker in workers:
                self._batch.callback(worker.close)
            own = self._serial_vec_env(size - each * len(workers), reader)
            if all(worker.has_same_code_as(self._envs[0]) for worker in workers):
                return SubprocVecEnv(own, workers)
            self._batch.close()
        return self._serial_vec_env(size, reader)

    @contextmanager
    def evaluation_envs(self, episodes: int, seed: int, reader: QuantityReader) -> Iterator[VecEnv]:
        """Yields the native vector form, or else one environment.

        Several copies of a user's environment might repeat or disturb each other's episodes.
        """
        if self._native_vec_env:
            with closing(self._native_vec_env(min(episodes, _MAX_EVALUATION_ENVS))) as batched:
                yield vec_env_of(batched, self._format(reader))
        else:
            with self._evaluation_env(seed) as env:
                yield SerialVecEnv([env], self._format(reader))


class VectorSource(LiveSource):
    """The source for a vector environment.

    The sub-environments of an `AsyncVectorEnv` are in other processes, so local proxies mirror
    their wrappers' state.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], factory: Factory | None) -> None:
        inner, self._proxies = env.unwrapped, list[Any]()
        for make in inner.env_fns if isinstance(inner, AsyncVectorEnv) else ():
            self._proxies.append(sub_env := make())
            sub_env.close()
            if not wrapper_state.read(named_layers(self._proxies[0])):
                break
        single = inner.envs[0] if isinstance(inner, SyncVectorEnv) else [*self._proxies, env][0]
        super().__init__(
            env, single, factory, env.single_observation_space, env.single_action_space
        )
        holders = [
            {path[2]: layers[path[:2]] for path in wrapper_state.read(layers)}
            for layers in map(named_layers, self._proxies)
        ]
        shared = [name for name in [*holders, {}][0] if all(name in each for each in holders)]
        self._mirrored = {str(name): [each[name] for each in holders] for name in shared}
        """Each numeric attribute that all sub-environments have, with the proxies' wrappers."""
        self._record_initial_state()
        self.fixed_size = env.num_envs
        if not factory:
            self._use_as_instance()

    def _layers(self, env: Any) -> Layers:
        for name, wrappers in {}.items() if env.unwrapped.closed else self._mirrored.items():
            for wrapper, value in zip(wrappers, env.unwrapped.get_attr(name), strict=True):
                setattr(wrapper, name, value)
        return named_layers(env, *self._proxies)

    @contextmanager
    def _writable_layers(self, env: Any) -> Iterator[Layers]:
        yield self._layers(env)
        for name, wrappers in self._mirrored.items():
            env.unwrapped.set_attr(name, [getattr(each, name) for each in wrappers])

    def after_training(self) -> None:
        if self._envs:
            self._layers(self._envs[0])  # syncs the proxies before the user can close it

    def training_envs(self, size: int, reader: QuantityReader, cores: int = 1) -> VecEnv:
        return vec_env_of(self._training_envs(1)[0], self._format(reader))

    @contextmanager
    def evaluation_envs(self, episodes: int, seed: int, reader: QuantityReader) -> Iterator[VecEnv]:
        with self._evaluation_env(seed) as env:
            yield vec_env_of(env, self._format(reader))


def _make_with_time_limit(make: Factory, limit: int | None) -> Any:
    env = make()
    if limit and isinstance(env, Env) and limit < (time_limit_of(env) or limit + 1):
        return TimeLimit(env, limit)
    return env


def source_of(env: EnvLike, time_limit: int | None = None, by_id: bool = False) -> LiveSource:
    """Returns the source for `env`, with episodes truncated at `time_limit`.

    `by_id` says that a factory is only a call of `gymnasium.make`.
    """
    if isinstance(env, str):
        env, by_id = partial(registry.make, env), True
    factory = None
    if not isinstance(env, Env | VectorEnv) and callable(env):
        factory = partial(_make_with_time_limit, env, time_limit)
    made = factory() if factory else _make_with_time_limit(lambda: env, time_limit)
    if not isinstance(made, Env | VectorEnv):
        old = any(x.__module__.startswith("gym.") for x in type(made).__mro__)
        raise TypeError(
            "env must be a Gymnasium id, environment or vector environment, or a function that "
            f"makes one, not a {type(made).__name__}{f': {OLD_GYM}' * old}"
        )
    source = (
        SingleSource(made, factory, by_id) if isinstance(made, Env) else VectorSource(made, factory)
    )
    if time_limit and (source.time_limit or time_limit) != time_limit:
        raise ValueError(
            f"time_limit is {time_limit}, but the environment has a limit of its own, "
            f"{source.time_limit}: change that one"
        )
    source.time_limit = source.time_limit or time_limit
    return source
