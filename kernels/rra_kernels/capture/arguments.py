"""The arguments and results of a captured method: arrays, numbers, tensors and named batches."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

_ARRAYS = np.ndarray, np.generic, Tensor


@dataclass(frozen=True, eq=False)
class TensorBatch:
    """The base of a dataclass of tensors. A captured method can take or return one."""

    is_persistent: bool = field(default=False, init=False, repr=False)
    """Whether its tensors are only changed in place, so that a recording need not copy them."""

    def __iter__(self) -> Iterator[Tensor]:
        return (getattr(self, each.name) for each in fields(self) if each.init)

    def persistent(self) -> Self:
        """Marks it as persistent, and returns it."""
        object.__setattr__(self, "is_persistent", True)
        return self


def signature(argument: Any) -> Hashable:
    """Returns what a recording assumes of an argument: another signature needs a new recording."""
    if isinstance(argument, _ARRAYS):
        return argument.shape, argument.dtype
    if isinstance(argument, TensorBatch):
        return argument if argument.is_persistent else (type(argument), *map(signature, argument))
    return type(argument)  # type: ignore[return-value]


def as_tensors(argument: Any, device: torch.device) -> Any:
    """Returns the argument as the method sees it: a tensor on the device, or a batch of them."""
    if isinstance(argument, Tensor | TensorBatch):
        return argument
    with torch.inference_mode(False):
        return torch.from_numpy(np.array(argument, order="C")).to(device)


class Input:
    """The memory from which a recording reads an argument. `input[...] = argument` fills it."""

    def __init__(self, example: Any, device: torch.device) -> None:
        self.value = as_tensors(example, device)
        with torch.inference_mode(False):
            if isinstance(example, Tensor):
                self.value = example.detach().clone()
            elif isinstance(example, TensorBatch) and not example.is_persistent:
                self.value = type(example)(*(x.detach().clone() for x in example))

    def __setitem__(self, _: Any, argument: Any) -> None:
        if argument is self.value:
            return
        if isinstance(argument, TensorBatch):
            for held, given in zip(self.value, argument, strict=True):
                held.copy_(given.detach())
        else:
            given = as_tensors(argument, torch.device("cpu"))
            self.value.copy_(given.detach(), non_blocking=True)


def as_results(results: Any) -> Any:
    """Returns what the caller gets: each tensor as a NumPy array, and a batch as it is."""
    if isinstance(results, tuple):
        return tuple(map(as_results, results))
    return results.numpy(force=True) if isinstance(results, Tensor) else results
