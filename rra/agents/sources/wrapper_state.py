"""The state that wrappers learn in training, such as `NormalizeObservation`'s statistics.

It is every number and array in their attributes that training has changed. Resumed training gets
all of it back. An evaluation gets only what affects the policy's input, and is otherwise fresh.
"""

import copy
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorObservationWrapper, VectorWrapper
from gymnasium.wrappers.utils import RunningMeanStd
from torch import Tensor

from rra.agents.sources.attributes import (
    Layers,
    Path,
    are_equal,
    assign,
    holder_of,
    is_numeric,
    is_table,
    numeric_attributes,
)
from rra_envs.base.limits import every_layer

State = dict[Path, Any]

_NOT_STATE = "env", "_saved_kwargs", "_cached_spec", "_metadata"
_AFFECT_POLICY_INPUT = (
    *(gymnasium.ObservationWrapper, VectorObservationWrapper),
    *(wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
)


def _state_attributes(layer: Any) -> dict[str, Any]:
    """Returns the attributes of a wrapper that may hold learned state.

    The plain numbers in Gymnasium's own wrappers last only one episode, and are left out.
    """
    own = not type(layer).__module__.startswith("gymnasium.")
    attributes = vars(layer).items() if isinstance(layer, gymnasium.Wrapper | VectorWrapper) else ()
    return {k: x for k, x in attributes if k not in _NOT_STATE and (own or not is_numeric(x))}


def read(layers: Layers) -> State:
    """Returns a copy of every numeric attribute of the wrappers, by path."""
    found = (
        x for key, each in layers.items() for x in numeric_attributes(_state_attributes(each), key)
    )
    return {
        path: x.detach().clone() if isinstance(x, Tensor) else copy.copy(x) for path, x in found
    }


def changed(layers: Layers, initial: State) -> State:
    """Returns the values that differ from `initial`.

    Gymnasium's running statistics are always included, since the user may have preset them.
    """
    return {
        path: value
        for path, value in read(layers).items()
        if isinstance(holder_of(layers, path), RunningMeanStd)
        or not are_equal(value, initial.get(path))
    }


def write(layers: Layers, state: State) -> None:
    for path, value in state.items():
        assign(layers, path, value)


class _FixedReset(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        space = copy.deepcopy(self.observation_space)
        space.seed(0)
        return space.sample(), {}


class _FixedVectorReset(VectorWrapper):
    reset: Any = _FixedReset.reset


def _affects_policy_input(key: Path, wrapper: Any, learned: State) -> bool:
    """Returns whether the wrapper normalises rewards or changes observations.

    For a wrapper of an unknown type, a copy of it is tested on a fixed reset.
    """
    if isinstance(wrapper, _AFFECT_POLICY_INPUT):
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


def write_for_evaluation(named: Layers, state: State) -> None:
    """Gives fresh wrappers the state that affects the policy's input, and freezes Gymnasium's."""
    for key, wrapper in named.items():
        learned = {path: x for path, x in state.items() if path[:2] == key}
        if learned and _affects_policy_input(key, wrapper, learned):
            write(named, learned)
            if hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False


def _described(path: Path, value: Any) -> dict[str, Any]:
    if is_table(value):
        labels = [[x if isinstance(x, int) else str(x) for x in axis] for axis in value.axes]
        return {"path": path, "kind": "table", "labels": labels}
    kinds = {Tensor: "tensor", np.ndarray: "array", np.generic: "scalar", object: "number"}
    return {"path": path, "kind": next(name for x, name in kinds.items() if isinstance(value, x))}


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, order="C"))


def serialize(state: State) -> list[dict[str, Any]]:
    """Returns each entry as its path, its kind, and its value in a tensor."""
    return [_described(path, x) | {"value": _as_tensor(x)} for path, x in state.items()]


def _value(about: dict[str, Any], tensor: Tensor) -> Any:
    if (kind := about["kind"]) == "table":
        import pandas as pd

        make: Any = pd.Series if tensor.ndim == 1 else pd.DataFrame
        return make(tensor.numpy(), *about["labels"])
    if kind in ("array", "scalar"):
        return tensor.numpy() if kind == "array" else tensor.numpy()[()]
    return tensor if kind == "tensor" else tensor.item()


def deserialize(entries: list[dict[str, Any]]) -> State:
    """Returns the state that `serialize` was given."""
    return {tuple(x["path"]): _value(x, x["value"].clone()) for x in entries}
