"""Detects values that escape from torch to Python, or enter from NumPy.

A recording would hold such a value as a constant, and be wrong at the next call.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_EXPORTS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "storage", "untyped_storage"}
_EXPORTS |= {"apply_", "map_", "map2_", "__repr__", "__format__", "__reduce_ex__", "__deepcopy__"}
_EXPORTS |= {"item", "__float__", "__int__", "__index__", "__bool__"}
_EXPORTS |= {"__set__", "set_", "resize_", "resize_as_", "backward"}  # these replace memory
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor"}


def _lists_an_array(value: Any) -> bool:
    """Whether a nested list holds an array, which `torch.tensor` would read without dispatching."""
    return isinstance(value, list | tuple) and any(
        isinstance(x, Tensor | np.ndarray) or _lists_an_array(x) for x in value
    )


def _has_python_backward(outputs: Any) -> bool:
    """Whether a custom autograd function made the outputs. No mode sees into its `backward`."""
    pending = [x.grad_fn for x in ([outputs] if isinstance(outputs, Tensor) else outputs)]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [each for each, _ in node.next_functions]
    return any(isinstance(x, torch.autograd.function.BackwardCFunction) for x in seen)


class Escapes(TorchFunctionMode):
    """A context that calls `found(name)` before each torch function that lets a value escape."""

    def __init__(self, found: Callable[[str], None]) -> None:
        self._found = found

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = getattr(func, "__name__", ""), kwargs or {}
        if (
            name in _EXPORTS
            or any(isinstance(x, np.ndarray) for x in (*args, *options.values()))
            or (name in _CONSTRUCTORS and any(map(_lists_an_array, (*args, *options.values()))))
            or (func is torch.autograd.grad and _has_python_backward(args[0]))
        ):
            self._found(name)
        return func(*args, **options)
