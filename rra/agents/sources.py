"""An environment, however it came: as an id, an instance, a factory or a vector environment."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import gymnasium
from gymnasium import Env, Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from rra.agents import wrapper_state
from rra.agents.batches import Batch, Loop, Team, batch_of
from rra.agents.copying import copies_interfere, copy_of
from rra.agents.registration import is_as_registered, saved_arguments, worker_recipe
from rra.agents.seeding import generators_of, reseed
from rra.agents.spaces import parts_of
from rra.agents.world import World
from rra.agents.wrapper_state import Path, State, named_wrappers
from rra_envs.base import Batched, Simulation
from rra_envs.limits import every_layer, is_bare, rules_of, time_limit_of
from rra_envs.stepping import OLD_GYM, Worker

Factory = Callable[[], Any]
EnvLike = str | Env[Any, Any] | VectorEnv[Any, Any, Any] | Factory

_MOST_BATCHED_COPIES = 256  # for an evaluation
_FEWEST_COPIES_A_PROCESS = 2


class Live(World):
    """Holds the training environments, and makes more: by the factory if there is one."""

    _native: Callable[[int], Any] | None = None
    """Makes the environment's batched form."""
    _lent = False
    """Whether an evaluation has the training environment, or was cut off while it had."""

    def __init__(self, env: Any, single: Any, factory: Factory | None, *spaces: Space[Any]):
        """`single` is a single environment, or a vector one that has none to show."""
        inner, spec = rules_of(single), single.unwrapped.spec
        name = inner.id if isinstance(inner, Simulation) else spec and spec.id
        observations, actions = (list(parts_of(space)) for space in spaces)
        super().__init__(name, observations, actions, time_limit_of(single))
        self._envs, self._batch, self._factory = [env], ExitStack(), factory
        self._given = None if factory else env  # the user's own, which is never closed
        self._template: Any = None

    def __deepcopy__(self, _: Any) -> "Live":
        """A copy has training environments of its own, where they can be made."""
        twin = copy.copy(self)
        twin._learned, twin._batch = self.wrapper_state(), ExitStack()
        twin._envs, twin._given = ([], None) if not self.shared else (self._envs[:], self._envs[0])
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_batch": ExitStack()}

    def _use_as_instance(self) -> None:
        """With no factory, more are copied from the environment as it is now."""
        self._given, self._factory = self._envs[0], None
        self._template = copy_of(self._given)
        if self._template is not None and copies_interfere(self._template):
            self._template = None
        self.shared = self._template is None

    def _make(self) -> Any:
        env = self._factory() if self._factory else copy_of(self._template)
        if env is None:
            raise ValueError("the environment can no longer be copied: pass a function to make it")
        return env

    def _wrappers(self, env: Any) -> dict[Path, Any]:
        return named_wrappers(env)

    def _write(self, env: Any, state: State) -> None:
        wrapper_state.write(self._wrappers(env), state)

    def _note_initial_state(self) -> None:
        self._initial = wrapper_state.read(self._wrappers(self._envs[0]))

    def wrapper_state(self) -> State:
        if not self._envs or self._lent:
            return self._learned
        return wrapper_state.changed(self._wrappers(self._envs[0]), self._initial)

    def load_wrapper_state(self, state: State) -> None:
        lacking = {path[:2] for path in state} - self._wrappers(self._training(1)[0]).keys()
        if names := sorted(str(x[0]) for x in lacking if str(x[0]).startswith("Normalize")):
            raise ValueError(
                f"the agent was trained under {names[0]}, which this environment lacks"
            )
        self._learned = state
        for env in self._envs:
            self._write(env, state)

    def _training(self, count: int) -> list[Any]:
        """So many training environments. A new one's wrappers start where the first one's are."""
        if self._lent:
            self._write(self._envs[0], self._learned)
            self._lent = False
        state = self.wrapper_state() if len(self._envs) < count else {}
        while len(self._envs) < count:
            self._envs.append(self._make())
            self._write(self._envs[-1], state)
        return self._envs[:count]

    @contextmanager
    def _fresh(self, seed: int) -> Iterator[Any]:
        """Whatever an evaluation does to it, training goes on with its wrappers as they were."""
        first = self._training(1)[0]
        self._learned, before = self.wrapper_state(), wrapper_state.read(self._wrappers(first))
        env = first if self.shared else self._make()
        if not self.shared and not _bases(env).isdisjoint(_bases(first)):
            self._use_as_instance()  # the factory gives the same environment each time
            env = first if self.shared else self._make()
        with ExitStack() as stack:
            if self.shared:
                self._lent = True
                self._write(first, self._initial)
            else:
                stack.callback(env.close)
                stack.callback(self._write, first, before)  # a normaliser may serve them all
                if not self._factory:
                    reseed(env, seed, generators_of(first))
            self._evaluating(env, stack)
            yield env
        if self.shared:
            self._write(first, before)
            self._lent = False

    def _evaluating(self, env: Any, stack: ExitStack) -> None:
        for member in _members(env):
            named = named_wrappers(member)
            for each in (x for x in named.values() if getattr(x, "update_running_mean", False)):
                stack.callback(setattr, each, "update_running_mean", True)
            wrapper_state.write_for_evaluation(named, self._learned)

    def close(self) -> None:
        self._learned, made = self.wrapper_state(), [x for x in self._envs if x is not self._given]
        self._envs = [x for x in self._envs if x is self._given]
        with self._batch:
            for env in made:
                self._batch.callback(env.close)


def _bases(env: Any) -> set[int]:
    return {id(layer.unwrapped) for layer in every_layer(env)}


def _members(env: Any) -> list[Any]:
    """The environment, and those members whose wrappers `named_wrappers` leaves out."""
    return [env, *env.unwrapped.envs[1:]] if isinstance(env.unwrapped, SyncVectorEnv) else [env]


class Single(Live):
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

    def _loop(self, size: int) -> Loop:
        return Loop(self._training(size), self.observations)

    def for_training(self, size: int, cores: int = 1) -> Batch:
        self._batch.close()
        if self._native and (size > 1 or self._only_native):
            env = self._batch.enter_context(closing(self._native(size)))
            return batch_of(env, self.observations)
        processes = min(cores, size // _FEWEST_COPIES_A_PROCESS)
        if self._recipe and processes > 1:
            each, width = size // processes, len(self.observations.scalings)
            workers = [Worker(self._recipe, each, width) for _ in range(processes - 1)]
            for worker in workers:
                self._batch.callback(worker.close)
            own = self._loop(size - each * len(workers))
            if all(worker.has_the_rules_of(self._envs[0]) for worker in workers):
                return Team(own, workers)
            self._batch.close()
        return self._loop(size)

    @contextmanager
    def for_evaluation(self, episodes: int, seed: int) -> Iterator[Batch | Env[Any, Any]]:
        """One environment, since copies of a user's may repeat or disturb each other's episodes."""
        if self._native:
            with closing(self._native(min(episodes, _MOST_BATCHED_COPIES))) as batched:
                yield batch_of(batched, self.observations)
        else:
            with self._fresh(seed) as env:
                yield env


class Vectorised(Live):
    def __init__(self, env: VectorEnv[Any, Any, Any], factory: Factory | None) -> None:
        single: Any
        inner, single, self._stand_in = env.unwrapped, env, None
        if isinstance(inner, SyncVectorEnv):
            single = inner.envs[0]
        elif isinstance(inner, AsyncVectorEnv):  # its members are out of sight, in other processes
            single = self._stand_in = inner.env_fns[0]()
            single.close()
        super().__init__(
            env, single, factory, env.single_observation_space, env.single_action_space
        )
        self._note_initial_state()
        self.fixed_size = env.num_envs
        if not factory:
            self._use_as_instance()

    def _remote_attributes(self) -> list[tuple[Any, str]]:
        """Those of the stand-in's wrappers that hold numbers, and so mirror a member's."""
        wrappers = named_wrappers(self._stand_in).values() if self._stand_in else ()
        found = ((x, *each) for x in wrappers for each in wrapper_state.attributes_of(x).items())
        return [(x, name) for x, name, value in found if any(wrapper_state.numbers_in(value))]

    def _wrappers(self, env: Any) -> dict[Path, Any]:
        for wrapper, name in self._remote_attributes():
            setattr(wrapper, name, env.unwrapped.get_attr(name)[0])
        return (named_wrappers(self._stand_in) if self._stand_in else {}) | named_wrappers(env)

    def _write(self, env: Any, state: State) -> None:
        if state:
            super()._write(env, state)
            for member in _members(env)[1:]:
                wrapper_state.write(named_wrappers(member), state)
            self._send(env)

    def _send(self, env: Any) -> None:
        for wrapper, name in self._remote_attributes():
            env.unwrapped.set_attr(name, [getattr(wrapper, name)] * env.num_envs)

    def _evaluating(self, env: Any, stack: ExitStack) -> None:
        super()._evaluating(env, stack)
        if self._stand_in:
            wrapper_state.write(named_wrappers(self._stand_in), self._initial)
            wrapper_state.write_for_evaluation(named_wrappers(self._stand_in), self._learned)
            self._send(env)

    def for_training(self, size: int, cores: int = 1) -> Batch:
        return batch_of(self._training(1)[0], self.observations)

    @contextmanager
    def for_evaluation(self, episodes: int, seed: int) -> Iterator[Batch | Env[Any, Any]]:
        with self._fresh(seed) as env:
            yield batch_of(env, self.observations)


def _limited(make: Factory, limit: int | None) -> Any:
    env = make()
    wanted = limit and isinstance(env, Env) and limit < (time_limit_of(env) or limit + 1)
    return TimeLimit(env, limit) if limit and wanted else env


def world_of(env: EnvLike, time_limit: int | None = None, by_id: bool = False) -> Live:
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
    world = Single(made, factory, by_id) if isinstance(made, Env) else Vectorised(made, factory)
    if time_limit and (world.time_limit or time_limit) != time_limit:
        raise ValueError(
            f"time_limit is {time_limit}, but the environment has a limit of its own, "
            f"{world.time_limit}: change that one"
        )
    world.time_limit = world.time_limit or time_limit
    return world
