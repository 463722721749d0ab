"""Makes an environment by its Gymnasium id, or by the path of a user's class or function."""

import inspect
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium

from rra.experiments.user_files import own_code
from rra.settings.checks import advice
from rra_envs.base import registry

_LIMIT = "max_episode_steps"


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Blocks SIGINT, so that processes started meanwhile survive Ctrl-C while the run is saved."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _own(path: str, arguments: dict[str, Any]) -> Any:
    maker = own_code.imported(path)
    limit = -1 if _LIMIT in inspect.signature(maker).parameters else arguments.pop(_LIMIT, -1)
    with _ctrl_c_held_back():
        env = maker(**arguments)
    return gymnasium.wrappers.TimeLimit(env, limit) if limit > 0 else env


def make(path: str, /, **arguments: Any) -> Any:
    name = own_code.name_in(path)
    if name != path:
        own_code.module_of(path)  # which may register the id
        if name.isidentifier() and name not in gymnasium.registry:
            return _own(path, arguments)
    if name.endswith(".py"):
        raise ValueError(f"name the environment in that file, as in {name}:Maze")
    try:
        return registry.make(name, **arguments)
    except gymnasium.error.UnregisteredEnv:
        raise ValueError(
            f"unknown environment {name!r}; {advice(name, gymnasium.registry)}"
        ) from None
