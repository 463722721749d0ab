"""A source that holds running environments, and keeps their wrappers' state synchronised."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gymnasium import Space

from rra.agents.sampling.spaces import leaves_of
from rra.agents.sources import wrapper_state
from rra.agents.sources.attributes import Layers, assign, named_layers
from rra.agents.sources.copying import copies_interfere, copy_of
from rra.agents.sources.later_changes import LaterChanges
from rra.agents.sources.seeding import EVALUATION, TRAINING, reseed
from rra.agents.sources.source import EnvSource
from rra.agents.sources.wrapper_state import State
from rra_envs.base.limits import every_layer, innermost_env, time_limit_of
from rra_envs.base.simulation import Simulation

Factory = Callable[[], Any]


class LiveSource(EnvSource):
    """Holds the training environments, and makes more by the factory or by copying."""

    _native_vec_env: Callable[[int], Any] | None = None
    """Makes the environment's native vector form, given the number of environments."""
    _changes: LaterChanges | None = None
    _in_evaluation = False
    """Whether an evaluation is using the training environment, or was interrupted while it was."""

    def __init__(self, env: Any, single: Any, factory: Factory | None, *spaces: Space[Any]):
        """`single` is one of `env`'s sub-environments if it exposes any, or else `env` itself."""
        inner, spec = innermost_env(single), single.unwrapped.spec
        name = inner.id if isinstance(inner, Simulation) else spec and spec.id
        observations, actions = (list(leaves_of(space)) for space in spaces)
        super().__init__(name, observations, actions, time_limit_of(single))
        self._envs, self._batch, self._factory = [env], ExitStack(), factory
        self._given = None if factory else env  # the user's own, which is never closed
        self._template: Any = None
        self._evaluated: list[Any] = []  # copies, whose `close` might end what the original uses

    def __deepcopy__(self, _: Any) -> "LiveSource":
        """A copy has training environments of its own, where they can be made."""
        duplicate = copy.copy(self)
        duplicate._learned, duplicate._evaluated, duplicate._changes = (
            self.wrapper_state(),
            [],
            None,
        )
        duplicate._envs, duplicate._given = (
            ([], None) if not self.shared else (self._envs[:], self._envs[0])
        )
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_batch": ExitStack(), "_changes": None}

    def _use_as_instance(self) -> None:
        """Drops the factory. Further environments are copies of this one, as it is now."""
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
        reseed(env, self._template, purpose, number, if_unsure=purpose == TRAINING)
        return env

    def _layers(self, env: Any) -> Layers:
        return named_layers(env)

    @contextmanager
    def _writable_layers(self, env: Any) -> Iterator[Layers]:
        yield self._layers(env)

    def _write(self, env: Any, state: State) -> None:
        if state:
            with self._writable_layers(env) as layers:
                wrapper_state.write(layers, state)

    def _record_initial_state(self) -> None:
        self._initial = wrapper_state.read(self._layers(self._envs[0]))
        self._changes = LaterChanges(self._envs[0])

    def ignore_env_changes(self) -> None:
        if self._changes:
            self._changes.ignore_changes()

    def apply_user_changes(self) -> None:
        for path, value in self._changes.new_changes().items() if self._changes else ():
            if path in self._initial:
                self._initial[path] = copy.copy(value)  # so it does not count as learned
            for env in [self._template, *self._envs[1:]] if self._template else ():
                assign(named_layers(env), path, value)

    def wrapper_state(self) -> State:
        if not self._envs or self._in_evaluation:
            return self._learned
        self.apply_user_changes()
        return wrapper_state.changed(self._layers(self._envs[0]), self._initial)

    def load_wrapper_state(self, state: State) -> None:
        if not state:
            return
        layers = self._layers(self._training_envs(1)[0])
        saved, here = (
            {x[:2] for x in each if str(x[0]).startswith("Normalize")} for each in (state, layers)
        )
        if names := sorted(str(name) for name, number in saved - here if not number):
            raise ValueError(
                f"the agent was trained under {names[0]}, which this environment lacks"
            )
        for name, number in here - saved:  # a further sub-environment of a vector one
            first_state = {path: x for path, x in state.items() if path[:2] == (name, 0)}
            state = state | {(name, number, *path[2:]): x for path, x in first_state.items()}
        self._learned = state
        for env in self._envs:
            self._write(env, state)
        self.ignore_env_changes()

    def _training_envs(self, count: int) -> list[Any]:
        """Returns `count` training environments. New ones get the first one's wrapper state."""
        if self._in_evaluation:
            self._write(self._envs[0], self._learned)
            self._in_evaluation = False
            self.ignore_env_changes()
        state = self.wrapper_state() if len(self._envs) < count else {}
        while len(self._envs) < count:
            self._envs.append(self._make(TRAINING, len(self._envs)))
            self._write(self._envs[-1], state)
        self._changes = self._changes or LaterChanges(self._envs[0])
        return self._envs[:count]

    @contextmanager
    def _evaluation_env(self, seed: int) -> Iterator[Any]:
        """Yields an environment to evaluate on, and leaves the training wrappers as they were."""
        first = self._training_envs(1)[0]
        self._learned, before = self.wrapper_state(), wrapper_state.read(self._layers(first))
        env = first if self.shared else self._make(EVALUATION, seed)
        if not self.shared and not _bases(env).isdisjoint(_bases(first)):
            self._use_as_instance()  # the factory gives the same environment each time
            env = first if self.shared else self._make(EVALUATION, seed)
        with ExitStack() as stack:
            stack.callback(self.ignore_env_changes)
            if self.shared:
                self._in_evaluation = True
                self._write(first, self._initial)
            else:
                stack.callback(self._write, first, before)  # a normaliser may serve them all
                is_harmless = self._factory or not _has_own_close(env)
                stack.callback(env.close) if is_harmless else self._evaluated.append(env)
            with self._writable_layers(env) as layers:
                for each in layers.values():
                    if getattr(each, "update_running_mean", False):
                        stack.callback(setattr, each, "update_running_mean", True)
                wrapper_state.write_for_evaluation(layers, self._learned)
            yield env
            if self.shared:
                self._write(first, before)
                self._in_evaluation = False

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
