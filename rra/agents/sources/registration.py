"""Whether an environment can be built again from its Gymnasium id, and with what arguments."""

import copy
import json
import os
import pickle
import sys
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

_PHYSICS = "gymnasium.envs.box2d", "gymnasium.envs.mujoco"  # whose steps repay a message


def is_as_registered(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether `gymnasium.make(env.spec)` would give this environment again."""
    spec = env.spec
    if spec is None or spec.additional_wrappers or spec.id not in gymnasium.registry:
        return False
    with gymnasium.make(spec) as fresh:
        ours, theirs = dict(vars(env.unwrapped)), dict(vars(fresh.unwrapped))
    names = ours.keys() - {"spec", "_np_random", "_np_random_seed"}
    return names <= theirs.keys() and all(_is_same_attribute(ours[x], theirs[x]) for x in names)


def _is_same_argument(ours: Any, theirs: Any) -> bool:
    """Of values of any kind, such as arrays and tables. False if they cannot be compared."""
    try:
        return bool(ours is theirs or _pickled(ours) == _pickled(theirs))
    except Exception:
        return False


def _pickled(value: Any) -> bytes:
    return pickle.dumps(copy.deepcopy(value))  # never loaded; a copy has no quirks of layout


def _is_same_attribute(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, gymnasium.Space):
        return bool(ours == theirs)
    try:
        return bool(ours is theirs or pickle.dumps(ours) == pickle.dumps(theirs))  # never loaded
    except Exception:  # a handle into a physics engine, or a function put in a method's place
        return type(ours) is type(theirs) and not callable(ours)


def worker_recipe(spec: EnvSpec, limit: int | None) -> dict[str, Any] | None:
    """The `EnvSpec` for another process, if the environment is Gymnasium's own physics."""
    if os.name != "posix" or not sys.executable or getattr(sys, "frozen", False):
        return None
    plain = _fits_json(spec.kwargs) and not spec.kwargs.get("render_mode")
    if not plain or not str(spec.entry_point).startswith(_PHYSICS):
        return None
    return {
        "id": spec.id,
        "entry_point": spec.entry_point,
        "kwargs": spec.kwargs,
        "max_episode_steps": limit,
    }


def _fits_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError):
        return False


def saved_arguments(spec: EnvSpec) -> dict[str, Any] | None:
    """Those that JSON can hold. None unless all the others come with the id's registration."""
    registered = getattr(gymnasium.registry.get(spec.id), "kwargs", {})
    kept = {name: x for name, x in spec.kwargs.items() if _fits_json(x)}
    others = spec.kwargs.keys() - kept.keys()
    known = all(
        x in registered and _is_same_argument(spec.kwargs[x], registered[x]) for x in others
    )
    return kept if known else None
