"""Decides whether an environment can be rebuilt from its Gymnasium id, and with what arguments."""

import copy
import json
import os
import pickle
import sys
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

# Only these take long enough over a step to repay the messages to a worker process.
_PHYSICS = "gymnasium.envs.box2d", "gymnasium.envs.mujoco"


def is_as_registered(env: gymnasium.Env[Any, Any]) -> bool:
    """Returns whether `gymnasium.make(env.spec)` would give this environment again."""
    spec = env.spec
    if spec is None or spec.additional_wrappers or spec.id not in gymnasium.registry:
        return False
    with gymnasium.make(spec) as fresh:
        actual, expected = dict(vars(env.unwrapped)), dict(vars(fresh.unwrapped))
    names = actual.keys() - {"spec", "_np_random", "_np_random_seed"}
    return names <= expected.keys() and all(
        _is_same_attribute(actual[x], expected[x]) for x in names
    )


def _is_same_argument(actual: Any, expected: Any) -> bool:
    """Compares arguments of any type, even arrays. If pickling fails, they count as different."""
    try:
        return bool(actual is expected or _pickled(actual) == _pickled(expected))
    except Exception:
        return False


def _pickled(value: Any) -> bytes:
    return pickle.dumps(copy.deepcopy(value))  # never loaded; copying normalises the layout


def _is_same_attribute(actual: Any, expected: Any) -> bool:
    """Compares the attributes of two instances.

    Two engine handles of one type cannot be pickled or compared, and count as the same.
    """
    if isinstance(actual, gymnasium.Space):
        return bool(actual == expected)
    try:
        return actual is expected or pickle.dumps(actual) == pickle.dumps(expected)  # never loaded
    except Exception:  # a handle into a physics engine, or a function put in a method's place
        return type(actual) is type(expected) and not callable(actual)


def worker_recipe(spec: EnvSpec, limit: int | None) -> dict[str, Any] | None:
    """Returns the `EnvSpec` fields for a worker process, for Box2D or MuJoCo, or else None."""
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
    """Returns the arguments that JSON can hold, or None unless the rest are the id's defaults."""
    registered = getattr(gymnasium.registry.get(spec.id), "kwargs", {})
    kept = {name: x for name, x in spec.kwargs.items() if _fits_json(x)}
    others = spec.kwargs.keys() - kept.keys()
    known = all(
        x in registered and _is_same_argument(spec.kwargs[x], registered[x]) for x in others
    )
    return kept if known else None
