"""Reads and writes the numbers that an environment's layers hold, at any depth, by their paths."""

import copy
import sys
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from torch import Tensor

from rra.agents.sources.references import closure_of
from rra_envs.base.limits import every_layer

Path = tuple[str | int, ...]
"""A layer's class, how many of that class come before it, and then attributes or keys."""
Layers = dict[Path, Any]
"""By the first two entries of a path."""

_DEEPEST, _WIDEST = 5, 256
_OPAQUE = gymnasium.Env, VectorEnv, gymnasium.Space, type, ModuleType, Enum


def named_layers(*envs: Any) -> Layers:
    found, counts = Layers(), Counter[str]()
    for layer in (x for env in envs for x in every_layer(env)):
        name = type(layer).__name__
        found[name, counts[name]] = layer
        counts[name] += 1
    return found


def is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def is_numeric(value: Any) -> bool:
    if isinstance(value, Tensor) or is_table(value):
        return isinstance(value, Tensor) or value.to_numpy().dtype.kind in "biuf"
    is_plain = isinstance(value, np.ndarray | np.generic | int | float)
    return is_plain and not isinstance(value, Enum) and np.asarray(value).dtype.kind in "biuf"


def parts_of(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, list | tuple | dict):
        if len(holder) > _WIDEST:
            return {}
        return holder if isinstance(holder, dict) else dict(enumerate(holder))
    if isinstance(holder, FunctionType | MethodType):
        outer = {"self": holder.__self__} if isinstance(holder, MethodType) else closure_of(holder)
        return {name: x for name, x in outer.items() if not is_numeric(x)}
    if hasattr(holder, "__dict__"):
        return cast(dict[Any, Any], vars(holder))
    members = (x for each in type(holder).__mro__ for x in vars(each).items())
    slots = [name for name, x in members if isinstance(x, MemberDescriptorType)]
    is_own = hasattr(holder, "__slots__")
    return {name: getattr(holder, name) for name in slots if is_own and hasattr(holder, name)}


def numeric_attributes(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if is_numeric(value):
        yield path, value
    elif len(path) <= _DEEPEST and not isinstance(value, _OPAQUE) and not is_table(value):
        for key, part in parts_of(value).items():
            yield from numeric_attributes(part, (*path, key)) if type(key) in (str, int) else ()


def as_array(value: Any) -> Any:
    return value.detach().double().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)


def are_equal(ours: Any, theirs: Any) -> bool:
    both = is_numeric(ours) and is_numeric(theirs)
    return both and np.array_equal(as_array(ours), as_array(theirs), equal_nan=True)


def holder_of(layers: Layers, path: Path) -> Any:
    """What holds the path's last entry. None if there is no such place."""
    holder = layers.get(path[:2])
    for key in path[2:-1]:
        holder = parts_of(holder).get(key)
    return holder


def assign(layers: Layers, path: Path, value: Any) -> None:
    """A copy of the value, if there is such a place and it holds something else."""
    holder, key = holder_of(layers, path), path[-1]
    if holder is None or are_equal(old := parts_of(holder).get(key), value):
        return
    if isinstance(old, Tensor) and isinstance(value, Tensor) and old.shape == value.shape:
        old.detach().copy_(value)
    elif isinstance(holder, list):
        holder[int(key) : int(key) + 1] = [copy.deepcopy(value)]
    elif isinstance(holder, dict):
        holder[key] = copy.deepcopy(value)
    elif not isinstance(holder, tuple | FunctionType | MethodType):
        object.__setattr__(holder, str(key), copy.deepcopy(value))
