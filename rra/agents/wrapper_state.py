"""What an environment's wrappers learn in training, such as `NormalizeObservation`'s statistics.

It is every number and array in their attributes that training has changed. Resumed training gets
all of it back. An evaluation gets only what shapes the policy's input, and is otherwise fresh.
"""

import copy
from collections import Counter
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorObservationWrapper, VectorWrapper
from gymnasium.wrappers.utils import RunningMeanStd
from torch import Tensor

from rra.agents.references import closure_of
from rra_envs.limits import every_layer

Path = tuple[str | int, ...]
"""A wrapper's class, how many of that class lie outside it, and then attributes or keys."""
State = dict[Path, Any]

_DEEPEST, _WIDEST = 5, 256
_OPAQUE = gymnasium.Env, VectorEnv, gymnasium.Space, type, ModuleType
_NOT_STATE = "env", "_saved_kwargs", "_cached_spec", "_metadata"
_SHAPE_INPUT = (
    *(gymnasium.ObservationWrapper, VectorObservationWrapper),
    *(wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float | Tensor)


def _parts(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, list | tuple | dict):
        if len(holder) > _WIDEST:
            return {}
        return holder if isinstance(holder, dict) else dict(enumerate(holder))
    if isinstance(holder, FunctionType | MethodType):
        outer = {"self": holder.__self__} if isinstance(holder, MethodType) else closure_of(holder)
        return {name: x for name, x in outer.items() if not _is_numeric(x)}
    return getattr(holder, "__dict__", {})


def numbers_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if _is_numeric(value):
        yield path, value
    elif len(path) <= _DEEPEST and not isinstance(value, _OPAQUE):
        for key, part in _parts(value).items():
            yield from numbers_in(part, (*path, key)) if type(key) in (str, int) else ()


def named_wrappers(env: Any) -> dict[Path, Any]:
    """By the first two entries of a `Path`. Of a vector environment's members, the first one's."""
    found, counts = dict[Path, Any](), Counter[str]()
    for layer in every_layer(env):
        if isinstance(layer, gymnasium.Wrapper | VectorWrapper):
            name = type(layer).__name__
            found[name, counts[name]] = layer
            counts[name] += 1
        elif isinstance(layer, gymnasium.Env):
            break
    return found


def attributes_of(wrapper: Any) -> dict[str, Any]:
    """Those that may learn. The plain numbers of Gymnasium's own wrappers last one episode."""
    own = not type(wrapper).__module__.startswith("gymnasium.")
    attributes = vars(wrapper).items()
    return {k: x for k, x in attributes if k not in _NOT_STATE and (own or not _is_numeric(x))}


def read(named: dict[Path, Any]) -> State:
    """A copy of every number in the wrappers."""
    found = (x for key, each in named.items() for x in numbers_in(attributes_of(each), key))
    return {
        path: x.detach().clone() if isinstance(x, Tensor) else copy.copy(x) for path, x in found
    }


def changed(named: dict[Path, Any], initial: State) -> State:
    """Gymnasium's running statistics always count: they may have been given ready-made."""
    return {
        path: value
        for path, value in read(named).items()
        if isinstance(_holder(named, path), RunningMeanStd)
        or path not in initial
        or not np.array_equal(_array(value), _array(initial[path]), equal_nan=True)
    }


def _array(value: Any) -> Any:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def _holder(named: dict[Path, Any], path: Path) -> Any:
    """None if there is no such place."""
    holder = named.get(path[:2])
    for key in path[2:-1]:
        holder = _parts(holder).get(key)
    return holder


def write(named: dict[Path, Any], state: State) -> None:
    for path, value in state.items():
        holder, key = _holder(named, path), path[-1]
        old = _parts(holder).get(key)
        if isinstance(old, Tensor) and old.shape == np.shape(value):
            old.detach().copy_(torch.as_tensor(value, device=old.device))
        elif isinstance(holder, list):
            holder[int(key) : int(key) + 1] = [copy.deepcopy(value)]
        elif holder is not None and not isinstance(holder, tuple):
            _parts(holder)[key] = copy.deepcopy(value)


class _FixedReset(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        space = copy.deepcopy(self.observation_space)
        space.seed(0)
        return space.sample(), {}


class _FixedVectorReset(VectorWrapper):
    reset: Any = _FixedReset.reset


def _shapes_input(key: Path, wrapper: Any, learned: State) -> bool:
    """Whether it normalises rewards, or changes observations: a copy is tried on a reset."""
    if isinstance(wrapper, _SHAPE_INPUT):
        return True
    try:
        trial, layers = copy.copy(wrapper), {id(x): x for x in every_layer(wrapper)}
        numeric = {path[2] for path in (*learned, *read({key: wrapper}))} & vars(wrapper).keys()
        vars(trial).update(copy.deepcopy({x: vars(wrapper)[x] for x in numeric}, layers))
        write({key: trial}, learned)
        trial.env = (_FixedVectorReset if isinstance(wrapper, VectorEnv) else _FixedReset)(
            trial.env
        )
        return not data_equivalence(trial.env.reset()[0], trial.reset()[0], exact=True)
    except Exception:  # it needs more of a reset than that, as a normaliser would not
        return False


def write_for_evaluation(named: dict[Path, Any], state: State) -> None:
    """Gives fresh wrappers what shapes the policy's input, and stops Gymnasium's from learning."""
    for key, wrapper in named.items():
        learned = {path: x for path, x in state.items() if path[:2] == key}
        if learned and _shapes_input(key, wrapper, learned):
            write(named, learned)
            if hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False


def take_apart(state: State) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
    """A record for JSON, and the tensors."""
    kinds = {Tensor: "tensor", np.ndarray: "array", np.generic: "scalar", object: "number"}
    record = [
        {"path": path, "kind": next(name for x, name in kinds.items() if isinstance(value, x))}
        for path, value in state.items()
    ]
    arrays = (np.array(_array(x), order="C") for x in state.values())
    return record, {f"wrappers.{index}": torch.from_numpy(x) for index, x in enumerate(arrays)}


def put_together(record: list[dict[str, Any]], tensors: dict[str, Tensor]) -> State:
    def value(kind: str, x: Tensor) -> Any:
        forms = {"tensor": x, "array": x.numpy(), "scalar": x.numpy()[()]}
        return forms[kind] if kind in forms else x.item()

    return {
        tuple(each["path"]): value(each["kind"], tensors[f"wrappers.{index}"])
        for index, each in enumerate(record)
    }
