"""An environment, however it came: as an id, an instance, a factory or a vector environment."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import gymnasium
from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from rra.agents.sampling.vec_envs import SerialVecEnv, SubprocVecEnv, VecEnv, vec_env_of
from rra.agents.sources import wrapper_state
from rra.agents.sources.attributes import Layers, named_layers
from rra.agents.sources.live import Factory, LiveSource
from rra.agents.sources.registration import is_as_registered, saved_arguments, worker_recipe
from rra_envs.base.limits import is_bare, time_limit_of
from rra_envs.base.simulation import Batched, Simulation
from rra_envs.base.stepping import OLD_GYM, Worker

EnvLike = str | Env[Any, Any] | VectorEnv[Any, Any, Any] | Factory

_MOST_BATCHED_COPIES = 256  # for an evaluation
_FEWEST_COPIES_A_PROCESS = 2


class SingleSource(LiveSource):
    """From a single environment: its batched form if it has one, and else several of it."""

    def __init__(self, env: Env[Any, Any], factory: Factory | None, by_id: bool = False) -> None:
        super().__init__(env, env, factory, env.observation_space, env.action_space)
        self._note_initial_state()
        self._recipe, bare = None, is_bare(env)
        inner, spec, limit = env.unwrapped, env.spec, self.time_limit
        ours = type(inner).__module__.startswith("rra_envs.")  # a subclass may override `step`
        self._only_native = bare and ours and isinstance(inner, Simulation)
        if self._only_native:
            assert isinstance(inner, Simulation)
            self.arguments, mode = inner.arguments(), AutoresetMode.DISABLED
            self._native = partial(Batched, inner, max_episode_steps=limit, autoreset_mode=mode)
            return
        if spec and (by_id or (bare and is_as_registered(env))):
            self.arguments = saved_arguments(spec)
            if bare and (by_id or not factory):
                self._recipe = worker_recipe(spec, limit)
            if bare and spec.vector_entry_point and limit and limit == spec.max_episode_steps:
                self._native = partial(gymnasium.make_vec, spec)
        if factory and not by_id and (second := factory()).unwrapped is not inner:
            self._envs.append(second)
        elif not by_id:
            self._use_as_instance()
            self.fixed_size = 1 if self.shared else None

    def _loop(self, size: int) -> SerialVecEnv:
        return SerialVecEnv(self._training(size), self.observations)

    def for_training(self, size: int, cores: int = 1) -> VecEnv:
        self._batch.close()
        if self._native and (size > 1 or self._only_native):
            env = self._batch.enter_context(closing(self._native(size)))
            return vec_env_of(env, self.observations)
        processes = min(cores, size // _FEWEST_COPIES_A_PROCESS)
        if self._recipe and processes > 1:
            each, width = size // processes, len(self.observations.scalings)
            workers = [Worker(self._recipe, each, width) for _ in range(processes - 1)]
            for worker in workers:
                self._batch.callback(worker.close)
            own = self._loop(size - each * len(workers))
            if all(worker.has_the_rules_of(self._envs[0]) for worker in workers):
                return SubprocVecEnv(own, workers)
            self._batch.close()
        return self._loop(size)

    @contextmanager
    def for_evaluation(self, episodes: int, seed: int) -> Iterator[VecEnv | Env[Any, Any]]:
        """One environment, since copies of a user's may repeat or disturb each other's episodes."""
        if self._native:
            with closing(self._native(min(episodes, _MOST_BATCHED_COPIES))) as batched:
                yield vec_env_of(batched, self.observations)
        else:
            with self._fresh(seed) as env:
                yield env


class VectorSource(LiveSource):
    """An `AsyncVectorEnv`'s members are in other processes, so stand-ins mirror them here."""

    def __init__(self, env: VectorEnv[Any, Any, Any], factory: Factory | None) -> None:
        inner, self._stand_ins = env.unwrapped, list[Any]()
        for make in inner.env_fns if isinstance(inner, AsyncVectorEnv) else ():
            self._stand_ins.append(member := make())
            member.close()
            if not wrapper_state.read(named_layers(self._stand_ins[0])):
                break
        single = inner.envs[0] if isinstance(inner, SyncVectorEnv) else [*self._stand_ins, env][0]
        super().__init__(
            env, single, factory, env.single_observation_space, env.single_action_space
        )
        holders = [
            {path[2]: layers[path[:2]] for path in wrapper_state.read(layers)}
            for layers in map(named_layers, self._stand_ins)
        ]
        shared = [name for name in [*holders, {}][0] if all(name in each for each in holders)]
        self._mirrored = {str(name): [each[name] for each in holders] for name in shared}
        """Each attribute that holds numbers in every member, with the wrappers that have it."""
        self._note_initial_state()
        self.fixed_size = env.num_envs
        if not factory:
            self._use_as_instance()

    def _layers(self, env: Any) -> Layers:
        for name, wrappers in {}.items() if env.unwrapped.closed else self._mirrored.items():
            for wrapper, value in zip(wrappers, env.unwrapped.get_attr(name), strict=True):
                setattr(wrapper, name, value)
        return named_layers(env, *self._stand_ins)

    @contextmanager
    def _changing(self, env: Any) -> Iterator[Layers]:
        yield self._layers(env)
        for name, wrappers in self._mirrored.items():
            env.unwrapped.set_attr(name, [getattr(each, name) for each in wrappers])

    def after_training(self) -> None:
        if self._envs:
            self._layers(self._envs[0])  # while they can be asked: the user may close it next

    def for_training(self, size: int, cores: int = 1) -> VecEnv:
        return vec_env_of(self._training(1)[0], self.observations)

    @contextmanager
    def for_evaluation(self, episodes: int, seed: int) -> Iterator[VecEnv | Env[Any, Any]]:
        with self._fresh(seed) as env:
            yield vec_env_of(env, self.observations)


def _limited(make: Factory, limit: int | None) -> Any:
    env = make()
    if limit and isinstance(env, Env) and limit < (time_limit_of(env) or limit + 1):
        return TimeLimit(env, limit)
    return env


def source_of(env: EnvLike, time_limit: int | None = None, by_id: bool = False) -> LiveSource:
    """With its episodes cut at `time_limit`. A factory is `by_id` if it is `gymnasium.make`."""
    if isinstance(env, str):
        env, by_id = partial(gymnasium.make, env), True
    factory = None
    if not isinstance(env, Env | VectorEnv) and callable(env):
        factory = partial(_limited, env, time_limit)
    made = factory() if factory else _limited(lambda: env, time_limit)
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
