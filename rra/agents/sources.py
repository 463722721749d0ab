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
from rra.agents.attributes import Layers, assign, named_layers
from rra.agents.batches import Batch, Loop, Team, batch_of
from rra.agents.copying import copies_interfere, copy_of
from rra.agents.later_changes import LaterChanges
from rra.agents.registration import is_as_registered, saved_arguments, worker_recipe
from rra.agents.seeding import reseed
from rra.agents.spaces import parts_of
from rra.agents.world import World
from rra.agents.wrapper_state import State
from rra_envs.base import Batched, Simulation
from rra_envs.limits import every_layer, is_bare, rules_of, time_limit_of
from rra_envs.stepping import OLD_GYM, Worker

Factory = Callable[[], Any]
EnvLike = str | Env[Any, Any] | VectorEnv[Any, Any, Any] | Factory

_MOST_BATCHED_COPIES = 256  # for an evaluation
_FEWEST_COPIES_A_PROCESS = 2
_TRAINING, _EVALUATION = range(2)  # random streams


class Live(World):
    """Holds the training environments, and makes more: by the factory if there is one."""

    _native: Callable[[int], Any] | None = None
    """Makes the environment's batched form."""
    _changes: LaterChanges | None = None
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
        self._evaluated: list[Any] = []  # copies, whose `close` might end what the original uses

    def __deepcopy__(self, _: Any) -> "Live":
        """A copy has training environments of its own, where they can be made."""
        twin = copy.copy(self)
        twin._learned, twin._evaluated, twin._changes = self.wrapper_state(), [], None
        twin._envs, twin._given = ([], None) if not self.shared else (self._envs[:], self._envs[0])
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_batch": ExitStack(), "_changes": None}

    def _use_as_instance(self) -> None:
        """With no factory, more are copied from the environment as it is now."""
        self._given, self._factory = self._envs[0], None
        self._template = copy_of(self._given)
        if self._template is not None and copies_interfere(self._template):
            self._template = None
        self.shared = self._template is None

    def _make(self, purpose: int, number: int) -> Any:
        if self._factory:
            return self._factory()
        if (env := copy_of(self._template)) is None:
            raise ValueError("the environment can no longer be copied: pass a function to make it")
        reseed(env, self._template, purpose, number, if_unsure=purpose == _TRAINING)
        return env

    def _layers(self, env: Any) -> Layers:
        return named_layers(env)

    @contextmanager
    def _changing(self, env: Any) -> Iterator[Layers]:
        yield self._layers(env)

    def _write(self, env: Any, state: State) -> None:
        if state:
            with self._changing(env) as layers:
                wrapper_state.write(layers, state)

    def _note_initial_state(self) -> None:
        self._initial = wrapper_state.read(self._layers(self._envs[0]))
        self._changes = LaterChanges(self._envs[0])

    def before_users_code(self) -> None:
        if self._changes:
            self._changes.skip()

    def after_users_code(self) -> None:
        for path, value in self._changes.found().items() if self._changes else ():
            if path in self._initial:
                self._initial[path] = copy.copy(value)  # so it is no part of what is learned
            for env in [self._template, *self._envs[1:]] if self._template else ():
                assign(named_layers(env), path, value)

    def wrapper_state(self) -> State:
        if not self._envs or self._lent:
            return self._learned
        self.after_users_code()
        return wrapper_state.changed(self._layers(self._envs[0]), self._initial)

    def load_wrapper_state(self, state: State) -> None:
        if not state:
            return
        layers = self._layers(self._training(1)[0])
        saved, here = (
            {x[:2] for x in each if str(x[0]).startswith("Normalize")} for each in (state, layers)
        )
        if names := sorted(str(name) for name, number in saved - here if not number):
            raise ValueError(
                f"the agent was trained under {names[0]}, which this environment lacks"
            )
        for name, number in here - saved:  # a further member of a vector environment
            firsts = {path: x for path, x in state.items() if path[:2] == (name, 0)}
            state = state | {(name, number, *path[2:]): x for path, x in firsts.items()}
        self._learned = state
        for env in self._envs:
            self._write(env, state)
        self.before_users_code()

    def _training(self, count: int) -> list[Any]:
        """So many training environments. A new one's wrappers start where the first one's are."""
        if self._lent:
            self._write(self._envs[0], self._learned)
            self._lent = False
            self.before_users_code()
        state = self.wrapper_state() if len(self._envs) < count else {}
        while len(self._envs) < count:
            self._envs.append(self._make(_TRAINING, len(self._envs)))
            self._write(self._envs[-1], state)
        self._changes = self._changes or LaterChanges(self._envs[0])
        return self._envs[:count]

    @contextmanager
    def _fresh(self, seed: int) -> Iterator[Any]:
        """Whatever an evaluation does to it, training goes on with its wrappers as they were."""
        first = self._training(1)[0]
        self._learned, before = self.wrapper_state(), wrapper_state.read(self._layers(first))
        env = first if self.shared else self._make(_EVALUATION, seed)
        if not self.shared and not _bases(env).isdisjoint(_bases(first)):
            self._use_as_instance()  # the factory gives the same environment each time
            env = first if self.shared else self._make(_EVALUATION, seed)
        with ExitStack() as stack:
            stack.callback(self.before_users_code)
            if self.shared:
                self._lent = True
                self._write(first, self._initial)
            else:
                stack.callback(self._write, first, before)  # a normaliser may serve them all
                is_harmless = self._factory or not _has_own_close(env)
                stack.callback(env.close) if is_harmless else self._evaluated.append(env)
            with self._changing(env) as layers:
                for each in layers.values():
                    if getattr(each, "update_running_mean", False):
                        stack.callback(setattr, each, "update_running_mean", True)
                wrapper_state.write_for_evaluation(layers, self._learned)
            yield env
            if self.shared:
                self._write(first, before)
                self._lent = False

    def close(self) -> None:
        self._learned, made = self.wrapper_state(), [x for x in self._envs if x is not self._given]
        made, self._evaluated = made + self._evaluated, []
        self._envs = [x for x in self._envs if x is self._given]
        self._changes = self._changes if self._envs else None
        with self._batch:
            for env in made:
                self._batch.callback(env.close)


def _bases(env: Any) -> set[int]:
    return {id(layer.unwrapped) for layer in every_layer(env)}


def _has_own_close(env: Any) -> bool:
    return not all(x.close.__module__.startswith("gymnasium.") for x in every_layer(env))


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
