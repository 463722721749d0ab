"""Makes independent copies of an environment that the user has built, and perhaps changed.

`copy.deepcopy` alone is not enough. It shares functions, so a copy's lambda would go on reading the
original, and it separates an array from its views.
"""

import contextlib
import copy
import mmap
import pickle
import random
import weakref
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from subprocess import Popen
from types import BuiltinMethodType, CellType, FunctionType
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.utils import EzPickle

from rra.agents.sources.references import (
    Globals,
    closure_of,
    globals_of,
    is_from_library,
    reachable,
)
from rra_envs.base import stepping
from rra_envs.base.limits import every_layer
from rra_envs.base.step_fields import read_fields
from rra_kernels.locks import fork_safe_lock

Memo = dict[int, Any]

_HANDLES = Connection, BaseProcess, Popen, *weakref.ProxyTypes  # which copy wrongly, and silently
_ROLLOUT_STEPS = 8
_lock = fork_safe_lock()


def _deep_copy(env: Any, memo: Memo) -> Any:
    duplicate = copy.deepcopy(env, memo)
    # MuJoCo and Box2D are rebuilt from their first arguments, which would undo later changes.
    for original in (x for x in every_layer(env) if isinstance(x, EzPickle)):
        for name, value in vars(original).items():
            with contextlib.suppress(Exception):  # what lives in the engine stays as rebuilt
                trial = dict(memo)
                memo[id(original)].__dict__[name] = copy.deepcopy(value, trial)
                memo |= trial
    return duplicate


@contextlib.contextmanager
def _functions_from_the_memo() -> Iterator[None]:
    """Makes `deepcopy` look a function up in its memo, which Python 3.14 no longer does.

    This changes private tables of `copy`, and no other result. Should they go, a copy that needs
    it still refers to the original, and is refused.
    """
    tables = vars(copy)
    with _lock:
        atomic = tables.get("_atomic_types", frozenset())
        tables.get("_deepcopy_dispatch", {}).setdefault(FunctionType, lambda x, _: x)
        tables["_atomic_types"] = atomic - {FunctionType}
        try:
            yield
        finally:
            tables["_atomic_types"] = atomic


def _base_array(array: Any) -> Any:
    """Returns the array whose memory this one views, or the array itself."""
    return _base_array(array.base) if isinstance(array.base, np.ndarray) else array


class _Copier:
    """Makes one copy, including every function that refers to the original's objects."""

    def __init__(self, env: Any) -> None:
        if any(issubclass(type(each), _HANDLES) for each in reachable(env)):
            raise ValueError("it holds a connection, a process or a proxy")
        # A trial copy lists the original's objects. The memo keeps them alive, so no id is reused.
        self._trial_memo: Memo = {}
        _deep_copy(env, self._trial_memo)
        self._env, self._memo = env, Memo()

    def _refers_to_original(self, thing: Any) -> bool:
        return any(id(each) in self._trial_memo for each in reachable(thing))

    def _copy_if_needed(self, thing: Any) -> Any:
        return copy.deepcopy(thing, self._memo) if self._refers_to_original(thing) else thing

    def make(self) -> Any:
        things = list(reachable(self._env))
        self._keep_views([x for x in things if type(x) is np.ndarray and id(x) in self._trial_memo])
        functions = [
            x for x in things if isinstance(x, FunctionType) and self._refers_to_original(x)
        ]
        for each in functions:  # empty at first, since they and the environment hold each other
            cells = tuple(CellType() for _ in each.__closure__ or ())
            blank = FunctionType(each.__code__, Globals(each.__globals__), closure=cells)
            self._memo[id(each)] = blank
        with _functions_from_the_memo():
            duplicate = _deep_copy(self._env, self._memo)
            for each in functions:
                self._fill_function(self._memo[id(each)], each)
        if self._still_refers_to_original(duplicate):
            raise ValueError("the copy still refers to the original")
        return duplicate

    def _keep_views(self, arrays: list[Any]) -> None:
        """Makes arrays that share memory in the original share it in the copy too."""
        for view in (x for x in arrays if _base_array(x) is not x and _base_array(x).flags.forc):
            root = _base_array(view)
            if sum(_base_array(each) is root for each in arrays) > 1 and not root.dtype.hasobject:
                memory = copy.deepcopy(root, self._memo).ravel("K")
                offset = view.ctypes.data - root.ctypes.data
                self._memo[id(view)] = np.ndarray(
                    view.shape, view.dtype, memory.data, offset, view.strides
                )

    def _fill_function(self, blank: Any, function: FunctionType) -> None:
        captured, closure = closure_of(function), list(blank.__closure__ or ())
        for name, cell in zip(function.__code__.co_freevars, closure, strict=True):
            if name in captured:
                cell.cell_contents = self._copy_if_needed(captured[name])
        for name, value in ({} if is_from_library(function) else globals_of(function)).items():
            if self._refers_to_original(value):
                blank.__globals__[name] = self._copy_if_needed(value)
        blank.__defaults__ = self._copy_if_needed(function.__defaults__)
        blank.__kwdefaults__ = self._copy_if_needed(function.__kwdefaults__)

    def _still_refers_to_original(self, duplicate: Any) -> bool:
        """Detects what cannot be redirected: methods, weak references and views into an engine."""
        layers = {id(x): x for x in every_layer(self._env)}
        things = list(reachable(duplicate))
        classes = {base for x in things for base in type(x).__mro__ if not is_from_library(base)}
        methods = [list(vars(each).values()) for each in classes]
        return (
            any(id(x) in layers for x in (*things, *reachable(methods)))
            or any(id(x) in self._trial_memo for x in _hidden_owners(things))
            or any(_views_an_engine(x) for each in layers.values() for x in vars(each).values())
        )


def _hidden_owners(things: list[Any]) -> Iterator[Any]:
    for each in things:
        if isinstance(each, weakref.ref) and not is_from_library(type(each())):  # pandas has some
            yield each()
        elif isinstance(each, BuiltinMethodType):
            yield each.__self__


def _views_an_engine(value: Any) -> bool:
    if type(value) is not np.ndarray or not value.flags.writeable:
        return False
    return not isinstance(
        _base_array(value).base, bytes | bytearray | memoryview | mmap.mmap | torch.Tensor | None
    )


def copy_of(env: Any) -> Any | None:
    """Returns an independent copy, or None if there can be none, as when it holds a socket."""
    try:
        return _Copier(env).make()
    except Exception:
        return None


@contextlib.contextmanager
def _global_random_state_kept() -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)


def _random_rollout(env: Any, seed: int) -> Iterator[Any]:
    """Yields the first observation and then the first few steps of an episode of random actions."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    yield stepping.reset(env, seed)
    for _ in range(_ROLLOUT_STEPS):
        yield (step := stepping.step(env, actions.sample(), partial(read_fields, ())))
        if any(step[2:]):
            return


def copies_interfere(env: Any) -> bool:
    """Returns whether a copy's trajectory changes when another copy is stepped alongside it.

    If so, they share state that copying cannot separate: a class attribute, or one simulator behind
    a handle.
    """
    if not isinstance(env, gymnasium.Env) or type(env.unwrapped).__module__.startswith(
        "gymnasium."
    ):
        return False

    def trajectory(concurrent: Iterator[Any]) -> bytes:
        with _global_random_state_kept():
            steps = []
            for step in _random_rollout(copies.pop(), 0):
                steps.append(step)
                with _global_random_state_kept():
                    next(concurrent, None)
        return pickle.dumps(steps)  # never loaded

    copies = [copy_of(env) for _ in range(4)]
    # No copy is closed, since that might end something that the original uses.
    other = _random_rollout(copies.pop(), 1)
    try:
        alone = trajectory(iter(()))
        return trajectory(iter(())) == alone != trajectory(other)
    except Exception:  # training will hit the same error, and report it
        return False
