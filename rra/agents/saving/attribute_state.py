"""The state of the attributes that a learner sets on itself, such as optimisers and counters.

A state is a number, text, an array or a tensor, or else a dict of its "kind" and its "state".
"""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rra.agents.base.generators import GENERATORS, generator_state, set_generator_state
from rra.agents.sources.references import is_from_library
from rra.storage.nesting import Nest
from rra_kernels.capture import TensorBatch

_PLAIN = bool, int, float, str, type(None), Tensor
_SEQUENCES: dict[str, Callable[..., Any]] = {
    x.__name__: x for x in (list, tuple, set, frozenset, deque)
}
_MAX_DEPTH = 32
_NO_STATE = {"kind": "none", "state": None}


def state_of_attributes(attributes: Mapping[str, Any], *owners: Any) -> Nest:
    """Returns the attributes' states by name. `owners` are the agent and all that holds them."""
    return {name: _state_of(x, owners) for name, x in attributes.items()}


def _state_of(value: Any, owners: tuple[Any, ...]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, _PLAIN) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        return value
    if isinstance(value, type) or any(value is each for each in owners):
        return _NO_STATE
    if len(owners := (*owners, value)) > _MAX_DEPTH:
        raise ValueError(f"an attribute of the agent is nested over {_MAX_DEPTH} deep")
    if isinstance(value, bytes):
        return {"kind": "bytes", "state": value.hex()}
    if isinstance(value, GENERATORS):
        return {"kind": "generator", "state": generator_state(value)}
    if hasattr(value, "state_dict"):
        return {"kind": "module", "state": value.state_dict()}
    if isinstance(value, TensorBatch):
        return {"kind": "batch", "state": list(value), "class": type(value).__name__}
    if isinstance(value, dict):
        return {"kind": "dict", "state": [[_state_of(x, owners) for x in y] for y in value.items()]}
    if kind := next((x.__name__ for x in type(value).__mro__ if x.__name__ in _SEQUENCES), None):
        items = [_state_of(x, owners) for x in value]
        return {"kind": kind, "state": items, "maxlen": getattr(value, "maxlen", None)}
    if getattr(value, "__dict__", None) and _holds_state(value, type(owners[0])):
        return {"kind": "object", "state": state_of_attributes(vars(value), *owners)}
    return _NO_STATE


def _holds_state(value: Any, learner: type) -> bool:
    """Whether the object is of a user's class, or is a library's that holds only numbers."""
    package, learners = (x.__module__.partition(".")[0] for x in (type(value), learner))
    if package in ("rra", "rra_envs", "rra_kernels"):
        return False
    if package == learners or not is_from_library(type(value)):  # a user's may be installed too
        return True
    return all(isinstance(x, (*_PLAIN, np.ndarray, np.generic)) for x in vars(value).values())


def load_attributes(attributes: dict[str, Any], states: Nest, device: torch.device) -> None:
    """Gives the attributes the states that `state_of_attributes` returned, in place if it can."""
    for name, state in states.items():
        if name in attributes or not _has_no_state(state):
            attributes[name] = _loaded(name, attributes.get(name), state, device)


def _has_no_state(saved: Any) -> bool:
    return isinstance(saved, dict) and saved["kind"] == "none"


def _loaded(name: str, held: Any, saved: Any, device: torch.device) -> Any:
    """Returns the value that `saved` stands for. `held` is what `setup` has put in its place."""
    if isinstance(saved, Tensor):
        if isinstance(held, Tensor) and (held.shape, held.dtype) == (saved.shape, saved.dtype):
            held.detach().copy_(saved)
            return held
        return saved.detach().to(getattr(held, "device", device), copy=True)
    if not isinstance(saved, dict):
        return saved.copy() if isinstance(saved, np.ndarray) else saved
    kind, state = saved["kind"], saved["state"]
    if kind == "bytes":
        return bytes.fromhex(state)
    if kind == "batch":
        batch = next(x for x in TensorBatch.__subclasses__() if x.__name__ == saved["class"])
        return batch(*(_loaded(name, None, x, device) for x in state))
    if kind in _SEQUENCES:
        before = dict(enumerate(held)) if isinstance(held, list | tuple | deque) else {}
        items = [_loaded(name, before.get(i), x, device) for i, x in enumerate(state)]
        if kind == "deque":
            return deque(items, saved["maxlen"])
        return getattr(type(held), "_make", _SEQUENCES[kind])(items)
    if kind == "dict":
        return _loaded_dict(name, held if isinstance(held, dict) else {}, state, device)
    if held is None and kind == "none":
        warnings.warn(f"the agent's {name!r} held something that could not be saved", stacklevel=1)
    elif held is None:
        raise ValueError(f"the saved agent has a {kind} in {name!r}: make that in `setup`")
    elif kind == "module":
        held.load_state_dict(state)
    elif kind == "object":
        load_attributes(vars(held), state, device)
    elif kind == "generator":
        set_generator_state(held, state)
    return held


def _loaded_dict(name: str, held: dict[Any, Any], items: list[Any], device: torch.device) -> Any:
    if any(_has_no_state(key) for key, _ in items):  # such as modules, which `setup` makes again
        return held if held else _loaded(name, None, _NO_STATE, device) or held
    loaded = {}
    for saved_key, saved in items:
        key = _loaded(name, None, saved_key, device)
        before = held[key] if isinstance(held, defaultdict) else held.get(key)
        loaded[key] = _loaded(name, before, saved, device)
    held.clear()
    for key, value in loaded.items():  # a Counter's `update` would add
        held[key] = value
    return held
