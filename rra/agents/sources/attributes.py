"""Reads and writes, by path, the numeric attributes of an environment and its wrappers.

A layer is the environment itself or one of its wrappers.
"""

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
"""A layer's class name, its index among the layers of that class, and then attributes or keys."""
Layers = dict[Path, Any]
"""The layers of an environment, keyed by the first two entries of a `Path`."""

_MAX_DEPTH, _MAX_ITEMS = 5, 256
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
    """Returns an object's children by key: its items, attributes or captured variables."""
    if isinstance(holder, list | tuple | dict):
        if len(holder) > _MAX_ITEMS:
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
    """Yields the path and value of each number, array, tensor or numeric table within `value`."""
    if is_numeric(value):
        yield path, value
    elif len(path) <= _MAX_DEPTH and not isinstance(value, _OPAQUE) and not is_table(value):
        for key, part in parts_of(value).items():
            yield from numeric_attributes(part, (*path, key)) if type(key) in (str, int) else ()


def as_array(value: Any) -> Any:
    return value.detach().double().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)


def are_equal(one: Any, other: Any) -> bool:
    both = is_numeric(one) and is_numeric(other)
    return both and np.array_equal(as_array(one), as_array(other), equal_nan=True)


def holder_of(layers: Layers, path: Path) -> Any:
    """Returns the object that holds the path's last entry, or None if the path does not exist."""
    holder = layers.get(path[:2])
    for key in path[2:-1]:
        holder = parts_of(holder).get(key)
    return holder


def assign(layers: Layers, path: Path, value: Any) -> None:
    """Sets the path to a copy of the value, unless it does not exist or already has that value."""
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
