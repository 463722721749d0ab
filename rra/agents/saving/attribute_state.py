"""The state of the attributes that a learner sets on itself, such as optimisers and counters."""

from collections import deque
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rra.agents.sources.references import is_from_library
from rra.storage.nesting import Nest

_PLAIN = bool, int, float, str, type(None)
_SEQUENCES: dict[str, Callable[..., Any]] = {x.__name__: x for x in (list, tuple, set, deque)}
_MAX_DEPTH = 32
_NO_STATE = {"kind": "none", "state": None}


def state_of_attributes(attributes: Mapping[Any, Any], *owners: Any) -> Nest:
    """Returns the attributes' states by name. `owners` are the agent and all that holds them.

    Numbers, text, arrays, tensors, random generators and whatever has a `state_dict` have a state.
    So do containers of those, and objects of the user's own classes. Functions and files do not.
    """
    if len(owners) > _MAX_DEPTH:
        raise ValueError(f"an attribute of the agent is nested over {_MAX_DEPTH} deep")
    return {key: _state_of(x, owners) for key, x in attributes.items() if _is_storable_key(key)}


def _is_storable_key(key: Any) -> bool:
    return all(map(_is_storable_key, key)) if isinstance(key, tuple) else isinstance(key, _PLAIN)


def _state_of(value: Any, owners: tuple[Any, ...]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, (*_PLAIN, Tensor)):
        return value
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "biuf" else _NO_STATE
    if isinstance(value, type) or any(value is each for each in owners):
        return _NO_STATE
    if hasattr(value, "state_dict"):
        return {"kind": "module", "state": value.state_dict()}
    if isinstance(value, np.random.Generator):
        return {"kind": "generator", "state": value.bit_generator.state}
    if isinstance(value, torch.Generator):
        return {"kind": "generator", "state": value.get_state()}
    if isinstance(value, dict):
        return {"kind": "dict", "state": state_of_attributes(value, *owners, value)}
    if kind := next((x.__name__ for x in type(value).__mro__ if x.__name__ in _SEQUENCES), None):
        items = state_of_attributes(dict(enumerate(value)), *owners, value).values()
        return {"kind": kind, "state": list(items), "maxlen": getattr(value, "maxlen", None)}
    if hasattr(value, "__dict__") and _is_users(type(value), type(owners[0])):
        return {"kind": "object", "state": state_of_attributes(vars(value), *owners, value)}
    return _NO_STATE


def _is_users(kind: type, learner: type) -> bool:
    """The user's classes may be installed too, and are then in the learner's package."""
    package, learners = (x.__module__.partition(".")[0] for x in (kind, learner))
    if package in ("rra", "rra_envs", "rra_kernels"):
        return False
    return kind is SimpleNamespace or package == learners or not is_from_library(kind)


def load_attributes(attributes: dict[Any, Any], states: Nest, device: torch.device) -> None:
    """Gives the attributes the states that `state_of_attributes` returned, in place if it can."""
    for key, state in states.items():
        if key in attributes or not (isinstance(state, dict) and state["kind"] == "none"):
            attributes[key] = _loaded(key, attributes.get(key), state, device)


def _loaded(name: Any, held: Any, saved: Any, device: torch.device) -> Any:
    if isinstance(saved, Tensor):
        if isinstance(held, Tensor) and (held.shape, held.dtype) == (saved.shape, saved.dtype):
            held.detach().copy_(saved)
            return held
        return saved.detach().to(getattr(held, "device", device), copy=True)
    if not isinstance(saved, dict):
        return saved.copy() if isinstance(saved, np.ndarray) else saved
    kind, state = saved["kind"], saved["state"]
    if kind in _SEQUENCES:
        before = dict(enumerate(held)) if isinstance(held, list | tuple | deque) else {}
        items = [_loaded(name, before.get(i), x, device) for i, x in enumerate(state)]
        if kind == "deque":
            return deque(items, saved["maxlen"])
        return getattr(type(held), "_make", _SEQUENCES[kind])(items)
    if kind == "dict":
        held = held if isinstance(held, dict) else {}
        for stale in [x for x in held if _is_storable_key(x) and x not in state]:
            del held[stale]
        load_attributes(held, state, device)
    elif held is None and kind != "none":
        raise ValueError(f"the saved agent has a {kind} in {name!r}: make that in `setup`")
    elif kind == "module":
        held.load_state_dict(state)
    elif kind == "object":
        load_attributes(vars(held), state, device)
    elif isinstance(held, np.random.Generator):
        held.bit_generator.state = state
    elif isinstance(held, torch.Generator):
        held.set_state(state)
    return held
