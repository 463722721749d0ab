"""Faithful copies of an environment that the user has built, and perhaps changed."""

import contextlib
import copy
import pickle
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle


def copy_of(env: Any) -> Any | None:
    """None if the environment holds something that cannot be copied, such as a socket."""
    try:
        duplicate = copy.deepcopy(env)
    except Exception:
        return None
    for pair in zip(*(getattr(x.unwrapped, "envs", [x]) for x in (env, duplicate)), strict=True):
        if isinstance(pair[0].unwrapped, EzPickle):
            _carry_over(pair[0].unwrapped, pair[1].unwrapped)
    return duplicate


def _carry_over(original: Any, rebuilt: Any) -> None:
    """MuJoCo and Box2D are rebuilt from their first arguments, which would undo later changes."""
    memo = {id(original): rebuilt}
    for name, value in vars(original).items():
        with contextlib.suppress(Exception):  # what lives in the engine stays as rebuilt
            trial = dict(memo)
            vars(rebuilt)[name] = copy.deepcopy(value, trial)
            memo = trial


def is_as_registered(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether `gymnasium.make(env.spec)` would give this environment again."""
    spec = env.spec
    if spec is None or spec.additional_wrappers or spec.id not in gymnasium.registry:
        return False
    with gymnasium.make(spec) as fresh:
        ours, theirs = vars(env.unwrapped), vars(fresh.unwrapped)
    names = ours.keys() - {"spec", "_np_random", "_np_random_seed"}
    return names <= theirs.keys() and all(_alike(ours[x], theirs[x]) for x in names)


def _alike(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, gymnasium.Space):
        return bool(ours == theirs)
    try:
        return bool(ours is theirs or pickle.dumps(ours) == pickle.dumps(theirs))  # never loaded
    except Exception:  # a handle into a physics engine, or a function put in a method's place
        return type(ours) is type(theirs) and not callable(ours)
